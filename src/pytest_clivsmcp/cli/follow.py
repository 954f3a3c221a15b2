"""clivsmcp audit --follow: a trial's calls and results, as they arrive."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from ..agents.hooks import Hooks
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.surface import Surface
from ..records.transcript import ToolCall, Transcript
from ..report.terminal import wrap
from ..store.run_folder import RunFolder, Slot
from ..store.transcripts import Lines

POLL = 0.1
# How long a file that no program holds open must rest, to count as finished.
PATIENCE = 3.0
SHOWN_LINES = 40


def slot_of(file: Path) -> Slot | None:
    """If the file is where a run keeps a trial's transcript."""
    run, place = file.parents[3:4], file.parts[-4:-1]
    if (
        run
        and place[0] == "transcripts"
        and file.stem.isdecimal()
        and (run[0] / "run.json").exists()
    ):
        return Slot(run[0], TrialKey(place[1], place[2], int(file.stem)))
    return None


def next_transcript(run: RunFolder) -> Path:
    """That of the newest trial under way, or else the newest of all."""
    under_way = [slot.transcript for slot in run.pending() if _is_under_way(slot)]
    started = [file for file in under_way if file.exists()]
    stored = [] if under_way else list(run.path.glob("transcripts/*/*/*.jsonl"))
    if files := started or stored:
        return max(files, key=lambda file: file.stat().st_mtime_ns)
    if under_way:
        return under_way[0]
    raise SetupError(f"{run.path} has no transcript, and no trial is under way")


def wait_for(file: Path) -> None:
    """For a trial that the run has planned, while that run is busy."""
    if file.exists() or (slot := slot_of(file)) is None:
        return
    run, busy_at = RunFolder(slot.run), time.monotonic()
    if slot.key.number <= run.settings().planned.get(slot.key.arm, {}).get(slot.key.task, 0):
        print(f"waiting for {slot.key} to start", file=sys.stderr, flush=True)
        while not file.exists() and time.monotonic() - busy_at < 10 * PATIENCE:
            busy_at = time.monotonic() if any(map(_is_under_way, run.pending())) else busy_at
            time.sleep(POLL)


def follow(file: Path, surface: Surface, hooks: Hooks) -> None:
    slot, shown, size = slot_of(file), set(), -1
    transcript = Transcript()
    while True:
        # Asked first, so that the last reading comes after the last line.
        going = _is_under_way(slot) if slot else not transcript.ending and _is_being_written(file)
        if size != (size := file.stat().st_size) or not going:
            transcript = hooks.parse(Lines(file))
            for key, lines in _events(transcript, surface, hooks, ended=not going):
                if key not in shown:
                    shown.add(key)
                    print(*lines, sep="\n", flush=True)
        if not going:
            return
        time.sleep(POLL)


def _is_under_way(slot: Slot) -> bool:
    if not slot.pending.exists():
        return False
    with slot.lock(wait=False) as is_abandoned:
        return not is_abandoned


def _is_being_written(file: Path) -> bool:
    if time.time() - file.stat().st_mtime < PATIENCE:
        return True
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            opened = (each for each in process.open_files() if each.path == str(file))
            if any(getattr(each, "mode", "w") != "r" for each in opened):
                return True
    return False


def _events(
    transcript: Transcript, surface: Surface, hooks: Hooks, *, ended: bool
) -> Iterator[tuple[object, Iterator[str]]]:
    """Each with a key that stays the same as the transcript grows."""
    texts = {number: turn.text for number, turn in enumerate(transcript.turns) if turn.text}
    for number, call in enumerate(transcript.tool_calls, 1):
        for turn in [turn for turn in texts if turn <= call.turn]:
            yield ("said", turn), _quoted(texts.pop(turn), "     ")
        yield ("call", number), _quoted(f"{number:>3}  {call.name}  {call.request}", "")
        if call.result is not None or ended:
            yield ("result", number), _result(number, call, surface, hooks)
    # The last turn may yet say more.
    for turn in (turn for turn in texts if ended or turn < len(transcript.turns) - 1):
        yield ("said", turn), _quoted(texts[turn], "     ")


def _result(number: int, call: ToolCall, surface: Surface, hooks: Hooks) -> Iterator[str]:
    judgement = hooks.classify(call, surface)
    ending = "no result" if call.result is None else "failed" if call.is_error else "result"
    yield from wrap(f"{number:>3}  {ending} ({judgement.verdict}: {judgement.reason})")
    yield from _quoted(call.result or "", "     | ")


def _quoted(text: str, indent: str) -> Iterator[str]:
    parts = text.replace("\r\n", "\n").rstrip().split("\n")
    lines = [line for part in parts for line in wrap(part, indent=indent)]
    yield from lines[:SHOWN_LINES]
    if len(lines) > SHOWN_LINES:
        yield f"{indent}... and {len(lines) - SHOWN_LINES:,} more lines"
