"""Our loggers, and the handler that prints their records as text or as one JSON object a line."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import TextIO

_PACKAGE_LOGGER = "pytest_clivsmcp"

trial_log = logging.getLogger("pytest_clivsmcp.run")
# Installing takes a while, so this logger's progress messages are always shown.
setup_log = logging.getLogger("pytest_clivsmcp.setup")


class _JsonFormatter(logging.Formatter):
    """Formats a record as JSON, with any values that were logged as `extra={"fields": ...}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry.update(getattr(record, "fields", {}))
        return json.dumps(entry)


def attach_handler(stream: TextIO) -> logging.Handler:
    """Start printing our log records to a stream, and return the handler that does it.

    With LOG_FORMAT=json, every record from INFO up is printed. Otherwise only warnings, errors and
    the progress of installs are.
    """
    handler = logging.StreamHandler(stream)
    if os.environ.get("LOG_FORMAT", "").lower() == "json":
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(logging.Formatter("clivsmcp: %(message)s"))
        handler.addFilter(_is_shown_as_text)
    package_log = logging.getLogger(_PACKAGE_LOGGER)
    package_log.setLevel(logging.INFO)
    package_log.addHandler(handler)
    return handler


def detach_handler(handler: logging.Handler) -> None:
    logging.getLogger(_PACKAGE_LOGGER).removeHandler(handler)


def _is_shown_as_text(record: logging.LogRecord) -> bool:
    return record.name == setup_log.name or record.levelno >= logging.WARNING
