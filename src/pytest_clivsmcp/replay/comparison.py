"""Setting today's plays of a trial against its recording, and accepting what has changed."""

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
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple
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
from .ids import MOMENT, TRIAL_FOLDER, Span, changed_spans, lines_of, outline, pair_lines, tokens_in
from .playback import Playback, are_measured, is_playable

# Taking down all that a trial's model saw, and the files that it left, from what is stored.
#
# Both sides of a comparison are made here, so both are redacted and tidied alike.

# The lines of each text, by a name such as "call 3".
Snapshot = dict[str, list[str]]

# Their replies are the agent's own words. Only whether they failed is compared.
_AGENTS_OWN = {"Write", "Edit", "NotebookEdit"}
_WRAPPING = re.compile(
    r"\s*<system-reminder>.*?</system-reminder>|</?tool_use_error>|^\(.* no output\)$", re.DOTALL
)
# With them, one new line would change all the lines after it.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|: )", re.MULTILINE)
_SAVED_OUTPUT = re.compile(r"<trial>/\S*/tool-(?:results|output)/[\w.-]*\w")
# The system hands these out to servers that ask for any.
_ANY_PORT = re.compile(r"(localhost|127\.0\.0\.1):[3-6]\d{4}\b")


def of_prompt(prompt: str) -> Snapshot:
    return {"the prompt": _tidy(prompt)}


def of_calls(calls: Mapping[int, ToolCall]) -> Snapshot:
    """Take down the replies. `calls` are by the index of the recorded call."""
    snapshot = {}
    for index, call in calls.items():
        text = "" if call.name in _AGENTS_OWN else _WRAPPING.sub("", call.result or "")
        if call.name == "Read":
            text = _LINE_NUMBER.sub("", text)
        marks = ["[failed]"] * call.is_error + [f"[{picture}]" for picture in call.pictures]
        snapshot[f"call {index + 1}"] = marks + _tidy(text)
    return snapshot


def of_definitions(
    definitions: Sequence[Definition], loaded: Collection[str] | None, *, skill_used: bool
) -> Snapshot:
    """Take down what the model was told. `loaded` names the schemas that it got, if not all."""
    snapshot = {}
    for each in definitions:
        if each.kind == "skill":
            snapshot["the skill's description"] = _tidy(each.description)
            snapshot |= {"the skill": _tidy(each.text)} if skill_used else {}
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


def of_files(folder: Path, removed: Sequence[str], passed_over: Collection[str]) -> Snapshot:
    """Take down the kept files. Those whose names differ only in their numbers are one text."""
    snapshot: Snapshot = defaultdict(list)
    for file in files_in(folder):
        name = str(file.relative_to(folder))
        if file_key(name) not in passed_over and not file.is_symlink():
            snapshot[file_key(name)] += _tidy(f"[{name}]") + _tidy(_content_of(file))
    for name in removed:
        snapshot[file_key(name)] += _tidy(f"[{name} is removed]")
    return dict(snapshot)


def file_key(name: str) -> str:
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


# Telling a change from what differs on every run.
#
# What differs among today's plays is noise. They agree on the date and on this machine's names, so
# those are recognised by their values.

_CLOCK_SLACK = timedelta(seconds=90)
# A recorded trial took longer than its replay, so a moment in it lies further from its start.
_LONGEST_TRIAL = timedelta(minutes=10)
_WIDEST_ZONE_GAP = timedelta(hours=26)
# A word or a unit that stands by itself within a token, as in "order-8f3a" or "31ms".
_WORD = re.compile(r"(?<![A-Za-z0-9])[\d.]*([A-Za-z]+)(?![A-Za-z0-9])")
_SEPARATOR = re.compile(r"(?<=.)[-_]")


class Seen(NamedTuple):
    """A text that a model would have seen, and when its trial began."""

    lines: list[str]
    at: datetime


@dataclass(frozen=True)
class Machine:
    """What today's plays share, and the recording may not.

    Attributes:
        names: Its host name, its user, and the folders of the project and its programs.
        zones: The time zones in which a tool may tell the time.
    """

    names: Sequence[str] = ()
    zones: Sequence[tzinfo] = (UTC,)


def unexplained(expected: Seen, plays: Sequence[Seen], machine: Machine) -> list[str]:
    """Return the lines of a diff from the expected text to today's, less all that is noise."""
    diffs = []
    for play in plays:
        others = [other.lines for other in plays if other.lines != play.lines]
        diffs.append(_diff(expected, play, others, machine))
        if not (diffs[-1] and others):
            break
    return min(diffs, key=len)


def _diff(expected: Seen, today: Seen, others: list[list[str]], machine: Machine) -> list[str]:
    variants: list[set[str]] = [set() for _ in today.lines]
    passing_lines = set()  # the outlines of those that only some plays have
    order_varies = False
    for other in others:
        pairs = pair_lines(today.lines, other)
        for index, other_index in pairs.items():
            variants[index].add(other[other_index])
        passing_lines |= {outline(line) for i, line in enumerate(today.lines) if i not in pairs}
        passing_lines |= {outline(other[i]) for i in set(range(len(other))) - set(pairs.values())}
        order_varies |= list(pairs.values()) != sorted(pairs.values())

    pairs = pair_lines(today.lines, expected.lines)
    gone = sorted(set(range(len(expected.lines))) - set(pairs.values()))
    entries = [(i, f"- {expected.lines[i]}") for i in gone]
    entries = [entry for entry in entries if outline(entry[1][2:]) not in passing_lines]
    place = 0
    for index, line in enumerate(today.lines):
        place = pairs.get(index, place)
        if index not in pairs:
            entries += [(place + 1, f"+ {line}")] if outline(line) not in passing_lines else []
            continue
        old = expected.lines[place]
        pattern = _Pattern(machine, expected.at, today.at)
        if old != line and not pattern.fits(old, line, variants[index] - {line}):
            entries += [(place, f"- {old}"), (place, f"+ {line}")]
    diff = [text for _, text in sorted(entries, key=lambda entry: entry[0])]
    if not order_varies:
        in_old_order = sorted(pairs, key=pairs.__getitem__)
        moved = [index for index, usual in zip(pairs, in_old_order, strict=True) if index != usual]
        diff += [f"moved: {today.lines[index]}" for index in moved]
    return diff


class _Pattern:
    """One of today's lines as a regular expression, with a group for each span that varies."""

    def __init__(self, machine: Machine, then: datetime, now: datetime) -> None:
        self._machine = machine
        self._then = then
        self._now = now
        # For each group: what today's plays have there. A moment that they agree on is alone.
        self._groups: list[set[str]] = []

    def fits(self, old: str, line: str, variants: set[str]) -> bool:
        """Say whether the old line differs from this one only as its variants do."""
        tokens = tokens_in(line)
        spans = []
        for variant in map(tokens_in, variants):
            if sorted(variant) != sorted(tokens):
                spans += changed_spans(tokens, variant)
            elif sorted(tokens_in(old)) == sorted(tokens):  # its items come in any order
                return True
        source = ""
        position = 0
        holes = _merged(spans, tokens)
        for number, (start, end, texts) in enumerate(holes):
            source += self._fixed("".join(tokens[position:start]))
            self._groups.append(texts)
            source += f"({_like(texts)})"
            position = end
            # Without this, a line with many holes could take for ever to refuse.
            if number % 3 == 2 and number + 1 < len(holes):
                position = holes[number + 1][0]
                source = f"(?>{source}{self._fixed(''.join(tokens[end:position]))})"
        match = re.fullmatch(source + self._fixed("".join(tokens[position:])), old, re.DOTALL)
        return match is not None and all(map(self._is_alike, match.groups(), self._groups))

    def _fixed(self, text: str) -> str:
        """Return the pattern for text on which today's plays agree."""
        names = [re.escape(name) for name in sorted(self._machine.names, key=len, reverse=True)]
        special = rf"(?<![\w-])(?P<name>{'|'.join(names) or '(?!)'})(?![\w-])|(?<!\d){MOMENT}(?!\d)"
        source = ""
        position = 0
        for found in re.finditer(special, text):
            source += re.escape(text[position : found.start()])
            if found["name"]:
                source += r"[~/].*?" if "/" in found["name"] else r"[\w.-]+"
            else:
                self._groups.append({found[0]})
                source += f"({MOMENT})"
            position = found.end()
        return source + re.escape(text[position:])

    def _is_alike(self, old: str, texts: set[str]) -> bool:
        if len(texts) == 1:
            return old in texts or self._moved_with_the_clock(old, *texts)
        if _are_moments(texts):
            return _form_of(old) in map(_form_of, texts)
        shared_words = set.intersection(*(set(_WORD.findall(text)) for text in texts))
        separators = {len(_SEPARATOR.findall(text)) for text in texts}
        has_set_parts = len(separators) == 1 and not _has_both_cases(texts)
        if has_set_parts and len(_SEPARATOR.findall(old)) not in separators:
            return False
        return shared_words <= set(_WORD.findall(old))

    def _moved_with_the_clock(self, old_text: str, new_text: str) -> bool:
        """Say whether each of two moments is its own trial's time, or lies as far from it."""
        if _form_of(old_text) != _form_of(new_text):
            return False
        for zone in self._machine.zones:
            then, now, end = (
                each.astimezone(zone).replace(tzinfo=None)
                for each in (self._then, self._now, datetime.now(UTC))
            )
            old, new = _read(old_text, then), _read(new_text, now)
            if old is None or new is None:
                return False
            if re.search(r"\d:\d|[T_]\d", new_text):
                is_now = now - _CLOCK_SLACK <= new <= end + _CLOCK_SLACK
                keeps_pace = new > old and abs((new - old) - (now - then)) <= _LONGEST_TRIAL
            else:
                is_now = new.date() in (now.date(), end.date())
                keeps_pace = new.date() - old.date() == now.date() - then.date()
            # An older recording does not tell its time zone.
            if keeps_pace or (is_now and abs(old - then) <= _WIDEST_ZONE_GAP):
                return True
        return False


def _merged(spans: list[Span], tokens: list[str]) -> list[tuple[int, int, set[str]]]:
    """Join the spans that touch. Each comes with the texts that the plays have in it."""
    holes: list[tuple[int, int, set[str]]] = []
    for start, end, other in sorted(spans):
        texts = {other}
        if holes and start <= holes[-1][1]:
            start, earlier_end, earlier_texts = holes.pop()
            end = max(end, earlier_end)
            texts |= earlier_texts
        holes.append((start, end, texts))
    return [(start, end, {"".join(tokens[start:end]), *texts}) for start, end, texts in holes]


def _like(texts: set[str]) -> str:
    """Return a pattern for further texts of this kind."""
    if _are_moments(texts):
        return MOMENT
    joined = "".join(texts)
    characters = re.escape("".join(set(joined)))
    if joined.strip():
        characters += r"\w.-" if not joined.isascii() else "A-Za-z0-9_.-"
    if _has_both_cases(texts):  # as base64 has
        characters = "+/=" + characters
    return f"[{characters}]{'*' if '' in texts else '+'}?"


def _are_moments(texts: set[str]) -> bool:
    return all(re.fullmatch(MOMENT, text) and not text.isdecimal() for text in texts)


def _has_both_cases(texts: set[str]) -> bool:
    return any(text not in (text.lower(), text.upper()) for text in texts)


def _form_of(moment: str) -> str:
    """Return what is left of a moment if its numbers, names and zone do not count."""
    moment = re.sub(r"\.\d+| ?[+-]\d\d:?\d\d$|Z$", "", moment)
    return re.sub(r" +", " ", re.sub(r"[A-Za-z]{2,}", "a", re.sub(r"\d+", "0", moment)))


def _read(moment: str, default: datetime) -> datetime | None:
    """Read a moment as a clock shows it. What it leaves out is taken from `default`."""
    from dateutil import parser  # slow to import

    with_colons = re.sub(r"[T_](\d\d)-(\d\d)-(\d\d)(-\d+)?", r"T\1:\2:\3", moment)
    is_day_first = bool(re.match(r"\d\d?\.", moment))
    try:
        read = parser.parse(with_colons, default=default, ignoretz=True, dayfirst=is_day_first)
        if re.search(r"\d{4}", moment):
            return read
        return read.replace(year=read.year - round((read - default).days / 365))
    except (ValueError, OverflowError):
        return None


USUAL_PLAYS = 4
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
        self._files_passed_over = set(map(file_key, lacked))

        playable = {index: call for index, call in enumerate(calls) if is_playable(call)}
        self._expected = self._take(Play(trial.slot, recorded, playable, trial.definitions))
        self._plays = [self._take(first)]
        self._definition_names = {*self._told(trial.definitions), *self._told(first.definitions)}
        for name, seen in _read_accepted(self._arms_folder).items():
            if name in self._definition_names:
                self._expected[name] = seen
        self._expected |= _read_accepted(trial.slot.accepted)
        self._diffs = self._unexplained({*self._expected, *self._plays[0]})

    def add(self, play: Play) -> None:
        self._plays.append(self._take(play))
        self._diffs = self._unexplained(set(self._diffs))

    def needs_more_than(self, count: int) -> bool:
        """Say whether a further play could show that what is left is noise."""
        diffs = [diff for name, diff in self._diffs.items() if name not in self._definition_names]
        if count < USUAL_PLAYS:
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

    def _told(self, definitions: Sequence[Definition]) -> Snapshot:
        if not self._has_definitions:
            return {}
        skill_used = bool(self._playback.trial.result.skill_used)
        return of_definitions(definitions, self._loaded, skill_used=skill_used)

    def _take(self, play: Play) -> dict[str, Seen]:
        is_older = self._playback.trial.result.files is None  # it does not tell what was removed
        removed = [] if is_older else play.result.files_removed
        texts = of_prompt(play.slot.read_prompt()) | self._told(play.definitions)
        texts |= of_calls(play.calls)
        texts |= of_files(play.slot.files, removed, self._files_passed_over)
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


def _files_lacked(slot: Slot, recorded: Result, today: Result) -> list[str]:
    """Name the files that the recording may have had, as one that git ignores, and has not."""
    present = {file_key(name) for name in names_in(slot.files)}
    names = today.files or [] if recorded.files is None else recorded.files
    return [name for name in names if file_key(name) not in present]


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
    """Keep the first lines, and of a long pair of them the part where they part."""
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
