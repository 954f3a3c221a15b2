"""`clivsmcp audit --follow`: show a trial's calls and results as they arrive."""

import contextlib
import sys
import time
from pathlib import Path

import psutil

from ..agents.hooks import Hooks
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.surface import Surface
from ..records.transcript import ToolCall, Transcript
from ..report.blocks import wrap
from ..store.run_folder import RunFolder, Slot
from ..store.transcripts import Lines

_POLL_SECONDS = 0.1
# A file that no program holds open counts as finished once it has not changed for this long.
_QUIET_FILE_SECONDS = 3.0
# We stop waiting for a trial to start once its run has had none under way for this long.
_IDLE_RUN_SECONDS = 30.0
# The most lines that are shown of one message, call or result.
_MOST_LINES = 40


def transcript_to_follow(run: RunFolder) -> Path:
    """Return the transcript of the newest trial under way, or else the run's newest of all.

    The file does not exist yet if that trial's agent has still to start.
    """
    files = [slot.transcript for slot in run.pending() if _is_under_way(slot)]
    files = files or list(run.path.glob("transcripts/*/*/*.jsonl"))
    if not files:
        raise SetupError(f"{run.path} has no transcript, and no trial is under way")
    started = filter(Path.exists, files)
    return max(started, key=lambda file: file.stat().st_mtime_ns, default=files[0])


def wait_for_transcript(file: Path) -> None:
    """Wait for a missing transcript, if its run has planned that trial and is still busy."""
    slot = _slot_of(file)
    if slot is None or file.exists():
        return
    run = RunFolder(slot.run)
    last_busy = time.monotonic()
    planned_trials = run.settings().planned.get(slot.key.arm, {}).get(slot.key.task, 0)
    if slot.key.number > planned_trials:
        return
    print(f"waiting for {slot.key} to start", file=sys.stderr, flush=True)
    while not file.exists() and time.monotonic() - last_busy < _IDLE_RUN_SECONDS:
        if any(_is_under_way(pending) for pending in run.pending()):
            last_busy = time.monotonic()
        time.sleep(_POLL_SECONDS)


def follow(file: Path, surface: Surface, hooks: Hooks) -> None:
    """Print what the agent says and does as its transcript grows, until the trial ends."""
    slot = _slot_of(file)
    printer = _TranscriptPrinter(surface, hooks)
    transcript = Transcript()
    last_size = None
    while True:
        # Ask this before reading, so that the last reading comes after the last line is written.
        if slot is not None:
            has_ended = not _is_under_way(slot)
        else:
            has_ended = bool(transcript.ending) or not _is_being_written(file)
        size = file.stat().st_size
        if size != last_size or has_ended:
            last_size = size
            transcript = hooks.parse(Lines(file))
            printer.print_new_parts(transcript, has_ended=has_ended)
        if has_ended:
            return
        time.sleep(_POLL_SECONDS)


def _slot_of(file: Path) -> Slot | None:
    """Return the trial's place in its run, if the file is RUN/transcripts/ARM/TASK/NUMBER.jsonl."""
    match file.parent.parts:
        case (*run, "transcripts", arm, task) if file.stem.isdecimal():
            if Path(*run, "run.json").exists():
                return Slot(Path(*run), TrialKey(arm, task, int(file.stem)))
    return None


def _is_under_way(slot: Slot) -> bool:
    """Whether the trial has begun, and the process that runs it still holds its lock."""
    if not slot.pending.exists():
        return False
    with slot.lock(wait=False) as lock_was_free:
        return not lock_was_free


def _is_being_written(file: Path) -> bool:
    """Whether the file has changed lately, or some process has it open for writing."""
    if time.time() - file.stat().st_mtime < _QUIET_FILE_SECONDS:
        return True
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            for open_file in process.open_files():
                mode = getattr(open_file, "mode", "w")  # psutil knows the mode only on Linux
                if open_file.path == str(file) and mode != "r":
                    return True
    return False


class _TranscriptPrinter:
    """Prints each message, call and result once, however often the transcript is read again."""

    def __init__(self, surface: Surface, hooks: Hooks) -> None:
        self._surface = surface
        self._hooks = hooks
        self._printed_turns: set[int] = set()
        self._printed_calls: set[int] = set()
        self._printed_results: set[int] = set()

    def print_new_parts(self, transcript: Transcript, *, has_ended: bool) -> None:
        """Print whatever has been added, with each turn's text before that turn's calls."""
        for number, call in enumerate(transcript.tool_calls, 1):
            self._print_texts(transcript, last_turn=call.turn)
            if number not in self._printed_calls:
                self._printed_calls.add(number)
                _print_lines(_excerpt(f"{number:>3}  {call.name}  {call.request}", indent=""))
            if call.result is not None or has_ended:
                self._print_result(number, call)
        last_complete_turn = len(transcript.turns) - 1
        if not has_ended:
            last_complete_turn -= 1  # the newest turn may yet say more
        self._print_texts(transcript, last_turn=last_complete_turn)

    def _print_texts(self, transcript: Transcript, last_turn: int) -> None:
        for index, turn in enumerate(transcript.turns):
            if index <= last_turn and turn.text and index not in self._printed_turns:
                self._printed_turns.add(index)
                _print_lines(_excerpt(turn.text, indent="     "))

    def _print_result(self, number: int, call: ToolCall) -> None:
        if number in self._printed_results:
            return
        self._printed_results.add(number)
        judgement = self._hooks.classify(call, self._surface)
        if call.result is None:
            status = "no result"
        elif call.is_error:
            status = "failed"
        else:
            status = "result"
        heading = wrap(f"{number:>3}  {status} ({judgement.verdict}: {judgement.reason})")
        _print_lines(heading + _excerpt(call.result or "", indent="     | "))


def _excerpt(text: str, indent: str) -> list[str]:
    """Wrap and indent the text. If it is long, keep the start and say how much is left out."""
    lines = []
    for paragraph in text.replace("\r\n", "\n").rstrip().split("\n"):
        lines += wrap(paragraph, indent=indent)
    left_out = len(lines) - _MOST_LINES
    if left_out <= 0:
        return lines
    return [*lines[:_MOST_LINES], f"{indent}... and {left_out:,} more lines"]


def _print_lines(lines: list[str]) -> None:
    print("\n".join(lines), flush=True)
