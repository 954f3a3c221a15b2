"""Removing the parts of Claude Code's stream that are never stored."""

from ...records.surface import Surface
from ...store.transcripts import Event
from ..outside_reads import WITHHELD, OutsideReadDetector
from .events import REFUSAL, content_blocks, read_call, result_text


class StreamScrubber:
    """Withholds the output of calls that read outside the trial's folders.

    It also drops content deltas, since a secret that is split across two would escape redaction.
    """

    def __init__(self, surface: Surface) -> None:
        self._detector = OutsideReadDetector(surface)
        self._outside_call_ids: set[str] = set()

    def __call__(self, event: Event) -> Event | None:
        """Return the event as it may be stored, or None if it may not."""
        match event:
            case {"type": "stream_event", "event": {"type": "content_block_delta"}}:
                return None
            case {"type": "system", "subtype": "init", "cwd": str(cwd)}:
                self._detector.start_in(cwd)
            case {"type": "assistant", "message": message}:
                for block in content_blocks(message):
                    if self._detector.reads_outside(read_call(block)):
                        self._outside_call_ids.add(str(block.get("id")))
            case {"type": "user", "message": message}:
                for block in content_blocks(message):
                    if self._must_withhold(block):
                        block["content"] = WITHHELD
                        event.pop("tool_use_result", None)  # a second copy of the output
        return event

    def _must_withhold(self, tool_result: Event) -> bool:
        """Say whether a result holds the output of a call that read outside the trial."""
        if str(tool_result.get("tool_use_id")) not in self._outside_call_ids:
            return False
        # A call that was refused has read nothing.
        was_refused = tool_result.get("is_error") and REFUSAL.match(result_text(tool_result))
        return not was_refused
