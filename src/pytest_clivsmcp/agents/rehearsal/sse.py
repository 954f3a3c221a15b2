"""Server-sent events, the form in which models' APIs stream a reply."""

import json

from .usage import Json

MEDIA_TYPE = "text/event-stream"


def named_event(name: str, **fields: object) -> str:
    """Return an event that has its name both in its header and as the `type` of its data."""
    return f"event: {name}\n" + data_event({"type": name, **fields})


def data_event(data: Json) -> str:
    """Return an event that has no name."""
    return f"data: {json.dumps(data)}\n\n"
