"""The parts of Claude Code's stream that are never stored."""

from ...records.surface import Surface
from ...store.transcripts import Event
from ..outside_reads import WITHHELD, OutsideReadDetector
from .stream import REFUSAL, content_blocks, read_call, result_text


class StreamScrubber:
    """Drops content deltas, since a secret split across two escapes redaction, and withholds
    the output of calls that read outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._bounds = OutsideReadDetector(surface)
        self._outside: set[str] = set()

    def __call__(self, event: Event) -> Event | None:
        match event:
            case {"type": "stream_event", "event": {"type": "content_block_delta"}}:
                return None
            case {"type": "system", "subtype": "init", "cwd": str(cwd)}:
                self._bounds.start_in(cwd)
            case {"type": "assistant", "message": message}:
                for block in content_blocks(message):
                    if self._bounds.is_left_by(read_call(block)):
                        self._outside.add(str(block.get("id")))
            case {"type": "user", "message": message}:
                for block in content_blocks(message):
                    refused = block.get("is_error") and REFUSAL.match(result_text(block))
                    if str(block.get("tool_use_id")) in self._outside and not refused:
                        block["content"] = WITHHELD
                        event.pop("tool_use_result", None)
        return event
