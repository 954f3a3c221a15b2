"""The pairs whose transcripts and files are embedded, within the page's limits."""

import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._util.text import shorten
from ...agents.hooks import Hooks
from ...analysis.pairs import grouped
from ...analysis.summary import Summary
from ...records.base import SetupError
from ...records.result import JudgedCall, Result
from ...records.transcript import Tokens, ToolCall
from ...run.abandoned import stored_hooks
from ...run.loading import LoadedRun
from ...store.kept import files_in
from ...store.run_folder import Slot
from ...store.transcripts import Lines

PAIR_LIMIT = 60
SIZE_LIMIT = 12 * 2**20
TEXT_LIMIT = 1500
TURN_LIMIT = 100
FILE_LIMIT = 8
PICTURE_LIMIT = 2**20

# No SVG: it can hold a script.
_PICTURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


@dataclass(frozen=True)
class Step:
    name: str
    request: str
    reply: str | None
    judged: JudgedCall | None


@dataclass(frozen=True)
class ShownTurn:
    tokens: Tokens
    text: str
    steps: list[Step]


@dataclass(frozen=True)
class KeptFile:
    name: str
    size: int
    text: str = ""
    picture: str = ""


@dataclass
class Side:
    result: Result
    prompt: str = ""
    turns: list[ShownTurn] = field(default_factory=list)
    turns_left_out: int = 0
    files: list[KeptFile] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    task: str
    number: int
    anchor: str
    sides: list[Side]


def embedded_pairs(run: LoadedRun, summary: Summary) -> tuple[list[Pair], int]:
    """Those that went wrong come first in the limits. Returns how many did not fit, too."""
    groups = list(grouped(summary.results, lambda result: (result.task, result.trial)).values())
    order = {task: rank for rank, task in enumerate(dict.fromkeys(g[0].task for g in groups))}
    groups.sort(key=lambda group: (not any(map(_is_surprise, group)), group[0].trial))
    try:
        hooks = stored_hooks(run.folder, run.settings)
    except SetupError:  # the run was moved away from its experiment's plugins
        hooks = Hooks()
    pairs: list[Pair] = []
    size = 0
    for group in groups[:PAIR_LIMIT]:
        ordered = sorted(group, key=lambda result: result.expect == "fail")
        sides = [_side(result, run.folder.slot(result.key), hooks) for result in ordered]
        if size + (more := len(repr(sides))) <= SIZE_LIMIT:
            size += more
            pairs.append(Pair(group[0].task, group[0].trial, f"pair-{len(pairs)}", sides))
    return sorted(pairs, key=lambda p: (order[p.task], p.number)), len(groups) - len(pairs)


def _is_surprise(result: Result) -> bool:
    return result.outcome != "clean" if result.expect == "pass" else result.passed is not False


def _side(result: Result, slot: Slot, hooks: Hooks) -> Side:
    side = Side(result, shorten(slot.read_prompt(), TEXT_LIMIT), files=list(_files(slot.files)))
    if slot.transcript.is_file():
        transcript = hooks.parse(Lines(slot.transcript))
        judged = {call.number: call for call in result.tool_calls}
        side.turns = [
            ShownTurn(turn.tokens, shorten(turn.text, TEXT_LIMIT), [])
            for turn in transcript.turns[:TURN_LIMIT]
        ]
        side.turns_left_out = len(transcript.turns) - len(side.turns)
        for number, call in enumerate(transcript.tool_calls, 1):
            if call.turn < len(side.turns):
                side.turns[call.turn].steps.append(_step(call, judged.get(number)))
    return side


def _step(call: ToolCall, judged: JudgedCall | None) -> Step:
    reply = None if call.result is None else shorten(call.result, TEXT_LIMIT)
    return Step(call.name, shorten(call.request, TEXT_LIMIT), reply, judged)


def _files(folder: Path) -> Iterator[KeptFile]:
    """Dot folders hold the tools' own logs."""
    names = (file.relative_to(folder) for file in files_in(folder) if not file.is_symlink())
    shown = (n for n in names if not n.parts[0].startswith(".") and (folder / n).is_file())
    for name in itertools.islice(shown, FILE_LIMIT):
        size = (folder / name).stat().st_size
        with (folder / name).open("rb") as file:
            content = file.read(PICTURE_LIMIT)
        kind = next((kind for magic, kind in _PICTURES.items() if content.startswith(magic)), None)
        if kind and size <= PICTURE_LIMIT:
            encoded = base64.b64encode(content).decode()
            yield KeptFile(str(name), size, picture=f"data:image/{kind};base64,{encoded}")
        else:
            text = "" if kind or b"\0" in content else content.decode(errors="replace")
            yield KeptFile(str(name), size, text=shorten(text, TEXT_LIMIT))
