"""Removing the parts of OpenCode's stream that are never stored."""

from ...records.surface import Surface
from ...store.transcripts import Event
from ..outside_reads import WITHHELD, OutsideReadDetector
from .calls import exit_code, read_call


class StreamScrubber:
    """Withholds the output of calls that read outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._detector = OutsideReadDetector(surface)

    def __call__(self, event: Event) -> Event:
        """Return the event as it may be stored."""
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                self._detector.start_in(cwd)
            case {
                "type": "tool_use",
                "part": {"tool": _, "state": {"status": "completed"}} as part,
            }:
                if self._detector.reads_outside(read_call(part)):
                    _withhold_output(part["state"])
        return event


def _withhold_output(state: Event) -> None:
    """Replace a call's output with a note, and drop its attachments."""
    # The metadata repeats the output. Only the exit code is kept, to tell whether the call failed.
    metadata = {"exit": exit_code(state)}
    state.update(output=WITHHELD, metadata=metadata, attachments=[])
