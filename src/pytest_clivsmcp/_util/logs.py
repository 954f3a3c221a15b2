"""Where our log records go: standard error, as text or as one JSON object a line."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import TextIO

trial_log = logging.getLogger("pytest_clivsmcp.trial")
# Installing takes a while, so this one speaks even when the rest are quiet.
setup_log = logging.getLogger("pytest_clivsmcp.setup")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {
                "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": record.getMessage(),
                **getattr(record, "fields", {}),
            }
        )


def attach_handler(stream: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    if os.environ.get("LOG_FORMAT", "").lower() == "json":
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(logging.Formatter("clivsmcp: %(message)s"))
        handler.addFilter(lambda r: r.name == setup_log.name or r.levelno >= logging.WARNING)
    package_log = logging.getLogger("pytest_clivsmcp")
    package_log.setLevel(logging.INFO)
    package_log.addHandler(handler)
    return handler


def detach_handler(handler: logging.Handler) -> None:
    logging.getLogger("pytest_clivsmcp").removeHandler(handler)
