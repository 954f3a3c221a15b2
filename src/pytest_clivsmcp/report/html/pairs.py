"""Choose the pairs whose transcripts and files are embedded in the page, within its limits."""

import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._util.text import shorten
from ...agents.hooks import Hooks
from ...analysis.results import grouped
from ...analysis.summary import Summary
from ...records.result import JudgedCall, Result
from ...records.transcript import Tokens, ToolCall, Transcript
from ...run.loading import LoadedRun
from ...run.stored_plugins import hooks_for_reading
from ...store.kept import files_in
from ...store.run_folder import Slot
from ...store.transcripts import Lines

# In one page: the most pairs, and roughly the most characters for them all.
PAIR_LIMIT = 60
SIZE_LIMIT = 12 * 2**20
# In one trial: the most turns, and the most files.
TURN_LIMIT = 100
FILE_LIMIT = 8
# The most characters of one text, and the most bytes of one picture.
TEXT_LIMIT = 1500
PICTURE_LIMIT = 2**20

# The bytes that each type of picture starts with. SVG is left out, as it can hold a script.
_PICTURE_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


@dataclass(frozen=True)
class Step:
    """A tool call, with its reply and whether it stayed in the arm's surface."""

    name: str
    request: str
    reply: str | None
    judged: JudgedCall | None


@dataclass(frozen=True)
class ShownTurn:
    """What the model said in one turn, and the tools that it called."""

    tokens: Tokens
    text: str
    steps: list[Step]


@dataclass(frozen=True)
class KeptFile:
    """A file that a trial left. `picture` is a data URL. Other binary files have no content."""

    name: str
    size: int
    text: str = ""
    picture: str = ""


@dataclass
class Side:
    """One arm's trial, as a column beside the other arms'."""

    result: Result
    prompt: str = ""
    turns: list[ShownTurn] = field(default_factory=list)
    turns_left_out: int = 0
    files: list[KeptFile] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    """Every arm's trial with one task and number. `anchor` is its id in the page."""

    task: str
    number: int
    anchor: str
    sides: list[Side]


def embedded_pairs(run: LoadedRun, summary: Summary) -> tuple[list[Pair], int]:
    """Return the pairs to embed, in order of task and number, and how many did not fit.

    Pairs in which something went wrong get the room first, and then those that findings link to.
    """
    groups = list(grouped(summary.results, lambda result: (result.task, result.trial)).values())
    cited = {(finding.trial.task, finding.trial.number) for finding in summary.findings}
    groups.sort(key=lambda group: _priority(group, cited))
    hooks = hooks_for_reading(run.folder, run.settings)

    pairs: list[Pair] = []
    room = SIZE_LIMIT
    for group in groups[:PAIR_LIMIT]:
        working_arms_first = sorted(group, key=lambda result: result.expect == "fail")
        sides = [_side(result, run.folder.slot(result.key), hooks) for result in working_arms_first]
        size = len(repr(sides))  # close enough to their size in HTML
        if size <= room:
            room -= size
            pairs.append(Pair(group[0].task, group[0].trial, f"pair-{len(pairs)}", sides))

    tasks = dict.fromkeys(result.task for result in summary.results)
    task_ranks = {task: rank for rank, task in enumerate(tasks)}
    pairs.sort(key=lambda pair: (task_ranks[pair.task], pair.number))
    return pairs, len(groups) - len(pairs)


def _priority(group: list[Result], cited: set[tuple[str, int]]) -> tuple[bool, bool, int]:
    """Return a sort key: pairs with a surprise, then the `cited`, then low trial numbers."""
    went_as_expected = not any(map(_is_surprise, group))
    first = group[0]
    return went_as_expected, (first.task, first.trial) not in cited, first.trial


def _is_surprise(result: Result) -> bool:
    """Say whether a working arm's trial was not clean, or another arm's did not fail."""
    if result.expect == "pass":
        return result.outcome != "clean"
    return result.passed is not False


def _side(result: Result, slot: Slot, hooks: Hooks) -> Side:
    """Read what is shown of one trial from the run's folder."""
    prompt = shorten(slot.read_prompt(), TEXT_LIMIT)
    names = itertools.islice(_file_names(slot.files), FILE_LIMIT)
    side = Side(result, prompt, files=[_read_file(slot.files, name) for name in names])
    if slot.transcript.is_file():
        transcript = hooks.parse(Lines(slot.transcript))
        side.turns = _shown_turns(transcript, result)
        side.turns_left_out = len(transcript.turns) - len(side.turns)
    return side


def _shown_turns(transcript: Transcript, result: Result) -> list[ShownTurn]:
    """Return a trial's first turns, each with its tool calls."""
    turns = []
    for turn in transcript.turns[:TURN_LIMIT]:
        turns.append(ShownTurn(turn.tokens, shorten(turn.text, TEXT_LIMIT), steps=[]))
    judged_calls = {call.number: call for call in result.tool_calls}
    for number, call in enumerate(transcript.tool_calls, 1):
        if call.turn < len(turns):
            turns[call.turn].steps.append(_step(call, judged_calls.get(number)))
    return turns


def _step(call: ToolCall, judged: JudgedCall | None) -> Step:
    """Return a tool call with its texts cut to size."""
    reply = None if call.result is None else shorten(call.result, TEXT_LIMIT)
    return Step(call.name, shorten(call.request, TEXT_LIMIT), reply, judged)


def _file_names(folder: Path) -> Iterator[Path]:
    """Yield the ordinary files that a trial left, relative to their folder."""
    for file in files_in(folder):
        if file.is_symlink():
            continue
        name = file.relative_to(folder)
        if name.parts[0].startswith("."):  # dot folders hold the tools' own logs
            continue
        if file.is_file():
            yield name


def _read_file(folder: Path, name: Path) -> KeptFile:
    """Read a file as a picture or as text. Of any other file, keep only the name and size."""
    size = (folder / name).stat().st_size
    with (folder / name).open("rb") as file:
        content = file.read(PICTURE_LIMIT)
    picture_type = _picture_type(content)
    if picture_type and size <= PICTURE_LIMIT:
        encoded = base64.b64encode(content).decode()
        return KeptFile(str(name), size, picture=f"data:image/{picture_type};base64,{encoded}")
    if picture_type or b"\0" in content:
        return KeptFile(str(name), size)
    text = shorten(content.decode(errors="replace"), TEXT_LIMIT)
    return KeptFile(str(name), size, text=text)


def _picture_type(content: bytes) -> str | None:
    """Return the type of picture that these bytes start, or None if they are not one."""
    for first_bytes, picture_type in _PICTURE_TYPES.items():
        if content.startswith(first_bytes):
            return picture_type
    return None
