"""Choose the pairs whose transcripts and files are embedded in the page, within its limits."""

import base64
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..._util.text import shorten
from ...agents.hooks import Hooks
from ...analysis.results import grouped
from ...analysis.summary import Summary
from ...records.result import JudgedCall, Result, TrialKey
from ...records.tools import Cost
from ...records.transcript import Tokens, Transcript
from ...run.loading import LoadedRun, hooks_for_reading
from ...scoring.tool_names import has_failed
from ...scoring.turns import Cuts, TokenTable
from ...store.kept import files_in
from ...store.run_folder import Slot
from ...store.transcripts import Lines
from ..tools import listed_findings

# The most files of one trial whose content is shown, and the most bytes of one picture.
_FILE_LIMIT = 8
_PICTURE_LIMIT = 2**20

# In one page: the most pairs, and roughly the most characters for them all.
PAIR_LIMIT = 60
_SIZE_LIMIT = 12 * 2**20
# After this many turns, a trial shows only its last turn and those that we flag.
_TURN_LIMIT = 100
# The most characters of one text, unless it is a call that we flag.
_TEXT_LIMIT = 1500

# The bytes that each type of picture starts with. SVG is left out, as it can hold a script.
_PICTURE_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


@dataclass(frozen=True)
class KeptFile:
    """A file that a trial left. `picture` is a data URL. Other binary files have no content."""

    name: str
    size: int
    text: str = ""
    picture: str = ""


@dataclass(frozen=True)
class Step:
    """A tool call, with its reply and whether it stayed in the arm's surface.

    Attributes:
        number: Its place among the trial's calls, from 1.
        is_cited: Whether a finding links to it.
        reply_tokens: The size of its reply, if that is known.
        reply_cost: What the reply cost, over all the turns that carried it.
    """

    number: int
    name: str
    request: str
    reply: str | None
    has_failed: bool
    is_cited: bool
    judged: JudgedCall | None
    reply_tokens: float | None
    reply_cost: Cost | None


@dataclass(frozen=True)
class ShownTurn:
    """What the model said in one turn, and the tools that it called."""

    tokens: Tokens
    text: str
    steps: list[Step]


@dataclass
class Side:
    """One arm's trial, as a column beside the other arms'.

    Attributes:
        turns: The turns that are shown, by their number from 1.
        other_files: The names of the files whose content is not shown.
        unplaced: The flagged calls that no stored turn holds.
    """

    result: Result
    prompt: str
    files: list[KeptFile]
    other_files: list[str]
    turns: dict[int, ShownTurn] = field(default_factory=dict)
    turns_left_out: int = 0
    unplaced: list[JudgedCall] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    """Every arm's trial with one task and number."""

    task: str
    number: int
    sides: list[Side]

    @property
    def turn_numbers(self) -> list[int]:
        """The turns that any side shows. Each has a row, so that the sides line up."""
        return sorted({number for side in self.sides for number in side.turns})


def embedded_pairs(run: LoadedRun, summary: Summary) -> tuple[list[Pair], list[Result]]:
    """Return the pairs to embed, in order of task and number, and the trials that did not fit.

    The pairs that the listed findings cite are always embedded. Those in which something went
    wrong get the room that is left first.
    """
    cited_calls: dict[TrialKey, set[int]] = defaultdict(set)
    for finding in listed_findings(summary):
        cited_calls[finding.trial].add(finding.call or 0)
    groups = list(grouped(summary.results, lambda result: (result.task, result.trial)).values())
    groups.sort(key=lambda group: _priority(group, cited_calls))
    hooks = hooks_for_reading(run.folder, run.settings)

    pairs: list[Pair] = []
    room = _SIZE_LIMIT
    for rank, group in enumerate(groups):
        is_cited = any(result.key in cited_calls for result in group)
        if rank >= PAIR_LIMIT and not is_cited:
            break
        sides = []
        for result in sorted(group, key=lambda result: result.expect == "fail"):
            slot = run.folder.slot(result.key)
            sides.append(_side(result, slot, hooks, cited_calls.get(result.key, ())))
        size = len(repr(sides))  # close enough to their size in HTML
        if size <= room or is_cited:
            room -= size
            pairs.append(Pair(group[0].task, group[0].trial, sides))

    tasks = dict.fromkeys(result.task for result in summary.results)
    task_ranks = {task: rank for rank, task in enumerate(tasks)}
    pairs.sort(key=lambda pair: (task_ranks[pair.task], pair.number))
    embedded = {(pair.task, pair.number) for pair in pairs}
    others = [result for result in summary.results if (result.task, result.trial) not in embedded]
    return pairs, others


def _priority(group: list[Result], cited: Collection[TrialKey]) -> tuple[bool, bool, int]:
    """Return a sort key: the `cited` pairs, then those with a surprise, then low trial numbers."""
    went_as_expected = not any(map(_is_surprise, group))
    is_cited = any(result.key in cited for result in group)
    return not is_cited, went_as_expected, group[0].trial


def _is_surprise(result: Result) -> bool:
    """Say whether a working arm's trial was not clean, or another arm's did not fail."""
    if result.expect == "pass":
        return result.outcome != "clean"
    return result.passed is not False


def _side(result: Result, slot: Slot, hooks: Hooks, cited_calls: Collection[int]) -> Side:
    side = Side(result, shorten(slot.read_prompt(), _TEXT_LIMIT), *_kept_files(slot.files))
    flagged = {call.number: call for call in result.tool_calls if call.verdict != "in"}
    if slot.transcript.is_file():
        transcript = hooks.parse(Lines(slot.transcript))
        side.turns = _shown_turns(transcript, {*flagged, *cited_calls})
        side.turns_left_out = len(transcript.turns) - len(side.turns)
        _add_steps(side, transcript, flagged, cited_calls)
    placed = {step.number for turn in side.turns.values() for step in turn.steps}
    side.unplaced = [call for call in result.escapes if call.number not in placed]
    return side


def _shown_turns(transcript: Transcript, wanted_calls: Collection[int]) -> dict[int, ShownTurn]:
    """Return a trial's first turns, its last, and those that made the calls with these numbers."""
    wanted = {*range(_TURN_LIMIT), len(transcript.turns) - 1}
    for number, call in enumerate(transcript.tool_calls, 1):
        if number in wanted_calls:
            wanted.add(call.turn)
    turns = {}
    for index, turn in enumerate(transcript.turns):
        if index in wanted:
            turns[index + 1] = ShownTurn(turn.tokens, shorten(turn.text, _TEXT_LIMIT), steps=[])
    return turns


def _add_steps(
    side: Side, transcript: Transcript, flagged: dict[int, JudgedCall], cited: Collection[int]
) -> None:
    """Put each call in its turn, if that is shown."""
    result = side.result
    table = TokenTable(transcript, result.agent, result.cost_usd)
    for index, call in enumerate(transcript.tool_calls):
        turn = side.turns.get(call.turn + 1)
        if turn is None:
            continue
        judged = flagged.get(index + 1)
        size = table.reply_tokens.get(index)
        cost = None
        # A replay's own turns are not the ones that its tokens count.
        if size is not None and result.mode != "replay":
            cost = table.saving(Cuts(replies={index: size}))
        step = Step(
            number=index + 1,
            name=call.name,
            request=call.request if judged else shorten(call.request, _TEXT_LIMIT),
            reply=None if call.result is None else shorten(call.result, _TEXT_LIMIT),
            has_failed=has_failed(call),
            is_cited=index + 1 in cited,
            judged=judged,
            reply_tokens=size,
            reply_cost=cost,
        )
        turn.steps.append(step)


def _kept_files(folder: Path) -> tuple[list[KeptFile], list[str]]:
    """Return a trial's first files with their content, and the names of all the others."""
    shown: list[KeptFile] = []
    others = []
    for file in files_in(folder):
        if file.is_symlink() or not file.is_file():
            continue
        name = file.relative_to(folder)
        is_a_tools_own = name.parts[0].startswith(".")  # dot folders hold the tools' logs
        if len(shown) < _FILE_LIMIT and not is_a_tools_own:
            shown.append(_read_file(folder, name))
        else:
            others.append(str(name))
    return shown, others


def _read_file(folder: Path, name: Path) -> KeptFile:
    """Read a file as a picture or as text. Of any other file, keep only the name and size."""
    size = (folder / name).stat().st_size
    with (folder / name).open("rb") as file:
        content = file.read(_PICTURE_LIMIT)
    types = (kind for start, kind in _PICTURE_TYPES.items() if content.startswith(start))
    picture_type = next(types, None)
    if picture_type and size <= _PICTURE_LIMIT:
        encoded = base64.b64encode(content).decode()
        return KeptFile(str(name), size, picture=f"data:image/{picture_type};base64,{encoded}")
    if picture_type or b"\0" in content:
        return KeptFile(str(name), size)
    return KeptFile(str(name), size, text=shorten(content.decode(errors="replace"), _TEXT_LIMIT))
