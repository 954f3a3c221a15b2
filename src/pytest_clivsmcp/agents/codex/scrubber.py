"""Removing the parts of Codex's stream that are never stored."""

import json

from ...records.surface import Surface
from ...records.transcript import ToolCall
from ...store.transcripts import Event
from ..outside_reads import WITHHELD, OutsideReadDetector
from .calls import read_item


class StreamScrubber:
    """Withholds the output of calls that read outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._detector = OutsideReadDetector(surface)

    def __call__(self, event: Event) -> Event:
        """Return the event as it may be stored."""
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                self._detector.start_in(cwd)
            case {"item": {"type": "command_execution" | "mcp_tool_call"} as item}:
                if self._reads_outside(item):
                    _withhold_output(item)
        return event

    def _reads_outside(self, item: Event) -> bool:
        """Say whether an item is a call that names a file outside the trial's folders."""
        try:
            call = read_item(item)
        except (AttributeError, TypeError, ValueError):
            # A malformed item can still be searched for file:// URLs.
            call = ToolCall(name="", input={"item": json.dumps(item)})
        return call is not None and self._detector.reads_outside(call)


def _withhold_output(item: Event) -> None:
    """Replace a command's output, or an MCP call's result, with a note."""
    if item.get("aggregated_output"):
        item["aggregated_output"] = WITHHELD
    if item.get("result"):
        item["result"] = {"content": [{"type": "text", "text": WITHHELD}]}
