"""Setting today's plays of a trial against its recording, and accepting what has changed.

What is compared is a snapshot of all that the model saw and the files that it left. Both sides are
made from what is stored, so both are redacted and tidied alike.
"""

import getpass
import hashlib
import json
import mimetypes
import os
import re
import socket
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from .._util.text import one_line
from ..agents.streams import WITHHELD
from ..records.base import SetupError, read_user_file
from ..records.result import Difference, Result
from ..records.tools import Definition
from ..records.transcript import ToolCall
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.toolcache import cache_folder
from ..scoring.tool_names import mcp_tool_name
from ..scoring.tool_use import schemas_loaded_by
from ..store.files import write_atomically
from ..store.kept import files_in, names_in
from ..store.run_folder import Slot
from ..store.transcripts import describe_picture
from .ids import TRIAL_FOLDER
from .noise import Machine, Seen, lines_of, unexplained
from .playback import Playback, are_measured, is_playable

# The lines of each text, by a name such as "call 3".
_Snapshot = dict[str, list[str]]

# The replies of these tools are the agent's own words. Only whether they failed is compared.
_AGENTS_OWN = {"Write", "Edit", "NotebookEdit"}
_WRAPPING = re.compile(
    r"\s*<system-reminder>.*?</system-reminder>|</?tool_use_error>|^\(.* no output\)$", re.DOTALL
)
# With line numbers left in, one new line would change all the lines after it.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|: )", re.MULTILINE)
_SAVED_OUTPUT = re.compile(r"<trial>/\S*/tool-(?:results|output)/[\w.-]*\w")
# The system hands these out to servers that ask for any.
_ANY_PORT = re.compile(r"(localhost|127\.0\.0\.1):[3-6]\d{4}\b")

_USUAL_PLAYS = 4
# A short duration, or the order of two things, agrees among a few plays by chance.
MOST_PLAYS = 8

_ABSENT = ["[not there]"]
_HEADER = re.compile(r"# (.*), accepted at (\S+)")
_MOST_DIFF_LINES = 8
_LINE_LIMIT = 160
# How much of a long line is shown before the place where it differs.
_LEAD_IN = 40


@dataclass(frozen=True)
class Play:
    """One of today's plays, as it is stored. `calls` are by the index of the recorded call.

    `handles` has the recorded id for each of this play's that is only passed back to the tool.
    """

    slot: Slot
    result: Result
    calls: Mapping[int, ToolCall]
    definitions: Sequence[Definition]
    handles: Mapping[str, str] = field(default_factory=dict)


class Comparison:
    """Gathers plays of one trial until it is known what has changed.

    Attributes:
        not_compared: What the recording lacks.
    """

    def __init__(self, playback: Playback, prepared_arm: PreparedArm, first: Play) -> None:
        trial = playback.trial
        recorded = trial.result
        calls = playback.recorded.tool_calls
        self._playback = playback
        self._ignored = [re.compile(pattern) for pattern in prepared_arm.experiment.replay_ignore]
        self._machine = _this_machine(prepared_arm)
        self._arms_folder = trial.slot.accepted.parent.parent.with_name(prepared_arm.label)
        self._loaded = None
        if recorded.tool_search:
            self._loaded = {mcp_tool_name(call.name, prepared_arm.surface) for call in calls}
            for call in calls:
                self._loaded.update(schemas_loaded_by(call, prepared_arm.surface))

        self.not_compared = [
            f"call {index + 1}, whose output is withheld"
            for index, call in enumerate(calls)
            if call.result == WITHHELD
        ]
        self._has_definitions = are_measured(trial.definitions) and are_measured(first.definitions)
        if not self._has_definitions:
            self.not_compared.append("the descriptions and the skill")
        lacked = _files_lacked(trial.slot, recorded, first.result)
        self.not_compared += [f"the file {name}" for name in lacked + recorded.files_left_out]
        self._files_skipped = set(map(_file_key, lacked))

        playable = {index: call for index, call in enumerate(calls) if is_playable(call)}
        self._expected = self._texts_of(Play(trial.slot, recorded, playable, trial.definitions))
        self._plays = [self._texts_of(first)]
        self._definition_names = {*self._told(trial.definitions), *self._told(first.definitions)}
        for name, seen in _read_accepted(self._arms_folder).items():
            if name in self._definition_names:
                self._expected[name] = seen
        self._expected |= _read_accepted(trial.slot.accepted)
        self._diffs = self._unexplained({*self._expected, *self._plays[0]})

    def add(self, play: Play) -> None:
        self._plays.append(self._texts_of(play))
        self._diffs = self._unexplained(set(self._diffs))

    def needs_more_than(self, count: int) -> bool:
        """Say whether a further play could show that what is left is noise."""
        diffs = [diff for name, diff in self._diffs.items() if name not in self._definition_names]
        if count < _USUAL_PLAYS:
            return bool(diffs)
        return bool(diffs) and count < MOST_PLAYS and all(map(_may_be_chance, diffs))

    def differences(self, *, stopped_early: bool = False) -> list[Difference]:
        """Describe each change. A play that stopped early has no later calls to compare."""
        rate = self._playback.trial.result.agent.bytes_per_token
        differences = []
        for name, diff in self._diffs.items():
            if stopped_early and name not in self._plays[0]:
                continue
            growth = sum(
                {"+": 1, "-": -1}.get(line[0], 0) * len(line[1:].encode()) for line in diff
            )
            is_a_file = name.startswith("the file ")
            if name.startswith("call "):
                name = self._playback.name_of(int(name.removeprefix("call ")) - 1)
            tokens = None if is_a_file else round(growth / rate)
            differences.append(Difference(name=name, diff=_shortened(diff), tokens=tokens))
        return differences

    def accept(self) -> None:
        """Store today's version of each text that has changed, beside the recording."""
        for name in self._diffs:
            is_the_arms = name in self._definition_names
            folder = self._arms_folder if is_the_arms else self._playback.trial.slot.accepted
            seen = self._seen(self._plays[0], name)
            text = "\n".join(
                [f"# {name}, accepted at {seen.at:%Y-%m-%dT%H:%M:%SZ}", *seen.lines, ""]
            )
            stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).removeprefix("the-")[:80]
            if not name.startswith("call "):  # two such names can have one stem
                stem += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
            write_atomically(folder / f"{stem}.txt", [text.encode()])

    def _told(self, definitions: Sequence[Definition]) -> _Snapshot:
        if not self._has_definitions:
            return {}
        skill_used = bool(self._playback.trial.result.skill_used)
        return _snapshot_of_definitions(definitions, self._loaded, skill_used=skill_used)

    def _texts_of(self, play: Play) -> dict[str, Seen]:
        is_older = self._playback.trial.result.files is None  # it does not tell what was removed
        removed = [] if is_older else play.result.files_removed
        texts = {"the prompt": _tidy(play.slot.read_prompt())} | self._told(play.definitions)
        texts |= _snapshot_of_calls(play.calls)
        texts |= _snapshot_of_files(play.slot.files, removed, self._files_skipped)
        for new, old in play.handles.items():
            texts = {name: [line.replace(new, old) for line in texts[name]] for name in texts}
        at = play.result.started_at or datetime.now(UTC)
        return {name: Seen(lines, at) for name, lines in texts.items()}

    def _seen(self, texts: Mapping[str, Seen], name: str) -> Seen:
        return texts.get(name) or Seen(_ABSENT, datetime.now(UTC))

    def _unexplained(self, names: set[str]) -> dict[str, list[str]]:
        diffs = {}
        for name in dict.fromkeys([*self._expected, *self._plays[0]]):
            if name not in names:
                continue
            expected, *plays = (
                self._less_ignored(self._seen(each, name))
                for each in (self._expected, *self._plays)
            )
            if all(play.lines != expected.lines for play in plays):
                present = [play for play in plays if play.lines != _ABSENT] or plays
                diffs[name] = unexplained(expected, present, self._machine)
        return {name: diff for name, diff in diffs.items() if diff}

    def _less_ignored(self, seen: Seen) -> Seen:
        lines = seen.lines
        for pattern in self._ignored:
            kept = (line for line in lines if not (line and pattern.fullmatch(line)))
            lines = [pattern.sub("", line) for line in kept]
        return seen._replace(lines=lines)


def _snapshot_of_calls(calls: Mapping[int, ToolCall]) -> _Snapshot:
    """`calls` are by the index of the recorded call."""
    snapshot = {}
    for index, call in calls.items():
        text = "" if call.name in _AGENTS_OWN else _WRAPPING.sub("", call.result or "")
        if call.name == "Read":
            text = _LINE_NUMBER.sub("", text)
        marks = ["[failed]"] * call.is_error + [f"[{picture}]" for picture in call.pictures]
        snapshot[f"call {index + 1}"] = marks + _tidy(text)
    return snapshot


def _snapshot_of_definitions(
    definitions: Sequence[Definition], loaded: Collection[str] | None, *, skill_used: bool
) -> _Snapshot:
    """`loaded` names the schemas that the model got, or is None if it got them all."""
    snapshot = {}
    for each in definitions:
        if each.kind == "skill":
            snapshot["the skill's description"] = _tidy(each.description)
            if skill_used:
                snapshot["the skill"] = _tidy(each.text)
        elif each.kind == "text":
            snapshot[each.name] = _tidy(each.text or each.description)
        elif each.kind == "mcp":
            snapshot["the list of tools"] = sorted(
                [*snapshot.get("the list of tools", []), each.name]
            )
            if loaded is None or each.name in loaded:
                arguments = _tidy(json.dumps(each.arguments))
                snapshot[f"the tool {each.name}"] = _tidy(each.description) + arguments
    return snapshot


def _snapshot_of_files(folder: Path, removed: Sequence[str], skipped: Collection[str]) -> _Snapshot:
    """Files whose names differ only in their numbers are one text."""
    snapshot: _Snapshot = defaultdict(list)
    for file in files_in(folder):
        name = str(file.relative_to(folder))
        if _file_key(name) not in skipped and not file.is_symlink():
            snapshot[_file_key(name)] += _tidy(f"[{name}]") + _tidy(_content_of(file))
    for name in removed:
        snapshot[_file_key(name)] += _tidy(f"[{name} is removed]")
    return dict(snapshot)


def _file_key(name: str) -> str:
    return "the file " + re.sub(r"[A-Za-z0-9]*\d[A-Za-z0-9]*", "#", name)


def _content_of(file: Path) -> str:
    content = file.read_bytes()
    if b"\0" not in content:
        return content.decode(errors="replace")
    media_type = mimetypes.guess_type(file.name)[0] or ""
    if media_type.startswith("image/"):
        return describe_picture(media_type, content)
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.resolve().as_uri()}?immutable=1", uri=True)) as database,
    ):
        return "\n".join(database.iterdump())
    return f"binary, with the hash {hashlib.sha256(content).hexdigest()[:16]}"


def _tidy(text: str) -> list[str]:
    """Split a text into lines, without what we ourselves choose anew for each attempt."""
    text = text.encode(errors="replace").decode()
    for trial_id in set(TRIAL_FOLDER.findall(text)) if "cvm-" in text else ():
        text = TRIAL_FOLDER.sub("<trial>", text).replace(trial_id, "<id>")
    text = _SAVED_OUTPUT.sub("<saved>", text)
    return lines_of(_ANY_PORT.sub(r"\1:<port>", text))


def _files_lacked(slot: Slot, recorded: Result, today: Result) -> list[str]:
    """Name the files that are missing from the recording, such as one that git ignores."""
    present = {_file_key(name) for name in names_in(slot.files)}
    names = today.files or [] if recorded.files is None else recorded.files
    return [name for name in names if _file_key(name) not in present]


def _read_accepted(folder: Path) -> dict[str, Seen]:
    accepted = {}
    for file in sorted(folder.glob("*.txt")):
        header, *lines = read_user_file(file).removesuffix("\n").split("\n")
        found = _HEADER.fullmatch(header.strip())
        try:
            if not found:
                raise ValueError
            accepted[found[1]] = Seen(lines, datetime.fromisoformat(found[2]))
        except ValueError:
            raise SetupError(
                f"{file} has lost its first line: remove it, and accept again"
            ) from None
    return accepted


def _this_machine(prepared_arm: PreparedArm) -> Machine:
    experiment = prepared_arm.experiment.folder
    projects = [path for path in prepared_arm.hidden if experiment.is_relative_to(path)]
    folders = {
        experiment,
        *projects,
        cache_folder("npm").parent,
        Path(sys.prefix),
        Path(sys.base_prefix),
    }
    # Redaction writes the home folder as ~.
    names = [str(folder).replace(str(Path.home()), "~") for folder in folders]
    names = [name for name in names if name.count("/") > 1 or name.startswith("~/")]
    with suppress(OSError, KeyError):
        names += [socket.gethostname(), getpass.getuser()]
    zones: list[tzinfo] = [UTC, datetime.now().astimezone().tzinfo or UTC]
    with suppress(LookupError, ValueError, OSError):
        zones.append(ZoneInfo(prepared_arm.arm.env.get("TZ") or os.environ["TZ"]))
    return Machine(names, zones)


def _may_be_chance(diff: list[str]) -> bool:
    """Say whether a diff has nothing but other numbers, or another order."""
    old, new = (
        sorted(re.findall(r"[^\W\d]+", "\n".join(line[2:] for line in diff if line[0] == sign)))
        for sign in "-+"
    )
    return old == new


def _shortened(diff: list[str]) -> str:
    """Keep the first lines. Of a long pair of lines, show where they begin to differ."""
    lines = diff[:_MOST_DIFF_LINES]
    for index in range(len(lines) - 1):
        old, new = lines[index : index + 2]
        agreed = len(os.path.commonprefix([old[2:], new[2:]]))  # noqa: RUF071 - they are no paths
        if (old[0], new[0]) == ("-", "+") and agreed > _LINE_LIMIT - _LEAD_IN:
            lines[index : index + 2] = [
                f"{x[:2]}...{x[2 + agreed - _LEAD_IN :]}" for x in (old, new)
            ]
    lines = [line if len(line) <= _LINE_LIMIT else one_line(line, _LINE_LIMIT) for line in lines]
    if len(diff) > _MOST_DIFF_LINES:
        lines.append(f"and {len(diff) - _MOST_DIFF_LINES} more lines")
    return "\n".join(lines)
