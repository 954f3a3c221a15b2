"""What the readers of agents' streams have in common, and the events that we add to a stream.

Ours are of the type "clivsmcp". They hold what a transcript needs and an agent tells only
elsewhere, so that a stored stream can be read by itself.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from .._util.text import one_line
from ..records.transcript import AvailableTools, ToolCall, Transcript
from ..store.transcripts import Event, decode_event

# About how many characters of context a picture stands for.
PICTURE_SIZE = 5000

_NO_BROWSER = re.compile(r"distribution '[\w-]+' is not found|[Ee]xecutable doesn't exist at")
_SERVER_GONE = re.compile(
    r"(?:MCP error -32000: )?Connection closed|MCP server .* is not connected"
    r"|tool call error: [^\n]*\s+Caused by:\s+Transport closed"
)
_NO_MONEY = re.compile(
    r"credit balance is too low|API usage limits|insufficient_quota|[Qq]uota exceeded"
)


def own_event(subtype: str, **fields: object) -> str:
    return json.dumps({"type": "clivsmcp", "subtype": subtype, **fields})


def tool_fault(call: ToolCall) -> str | None:
    """A failure of the call that was not the agent's doing."""
    if not call.is_error or call.refused:
        return None
    if call.name.startswith("mcp__") and _SERVER_GONE.fullmatch((call.result or "").strip()):
        return f"the MCP server died during {call.name}"
    if _NO_BROWSER.search(call.result or "") and not re.search(
        "--(?:browser|config)", call.request
    ):
        return (
            "the tool found no browser: set `browser = true` in experiment.toml "
            "and run `clivsmcp setup`"
        )
    return None


def api_failure(agent: str, status: int | None, said: str) -> dict[str, Any]:
    """The fields of a transcript that ends so."""
    source = f"the API answered {status}" if status else agent
    fatal = status in (401, 402, 403, 404) or bool(_NO_MONEY.search(said))
    return {"ending": "error", "error": f"{source}: {one_line(said, 300)}", "fatal": fatal}


def answered(call: ToolCall, text: str, *, failed: bool, pictures: int = 0) -> ToolCall:
    size = len(text) + pictures * PICTURE_SIZE
    return call.model_copy(update={"result": text, "result_size": size, "is_error": failed})


class StreamReader(ABC):
    """Reads a stream if it is this agent's. `start` is the event that our runner begins with."""

    agent: str

    def __init__(self) -> None:
        self.recognised = self.misread = False
        self.start: Event = {}
        self.offer: AvailableTools | None = None
        self.stopped_at_limit = False

    @classmethod
    def read(cls, lines: Iterable[str]) -> Transcript | None:
        reader = cls()
        for event in filter(None, map(decode_event, lines)):
            try:
                match event:
                    case {"type": "clivsmcp", "subtype": "start"}:
                        if event.get("agent") != cls.agent:
                            return None
                        reader.start, reader.recognised = event, True
                    case {"type": "clivsmcp", "subtype": "offer"}:
                        reader.offer = AvailableTools.model_validate(event)
                    case {"type": "clivsmcp", "subtype": "limit"}:
                        reader.stopped_at_limit = True
                    case _:
                        reader.take(event)
            except (AttributeError, KeyError, TypeError, ValueError):
                reader.misread = True
        return reader.transcript() if reader.recognised else None

    @abstractmethod
    def take(self, event: Event) -> None: ...

    @abstractmethod
    def transcript(self) -> Transcript: ...
