"""Ask a model for one change to a tool's text, check its proposal, and describe its test."""

import difflib
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field

from .._util.text import plural
from ..agents.hooks import Hooks
from ..analysis.findings import findings_in
from ..analysis.improvement import Conclusion, Plan
from ..analysis.results import by_task
from ..config.arm import Arm
from ..records.base import Record, read_user_file
from ..records.result import Result
from ..records.run import RunSettings, Sentence
from ..records.tools import Definition
from ..run.loading import LoadedRun
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.skills import resolve_shipped, split_skill_text, without_commands
from ..store.run_folder import RunFolder
from . import figures
from .answer import decision
from .asking import Data, as_evidence, chosen_trials, evidence, prompt_of, read_answer
from .document import Report

_MOST_FINDINGS = 8
_SETTING = """\
A coding agent did some tasks with a tool. Propose one small change to what it is told about that
tool, so that it is right more often, or as often with fewer tokens. Each turn costs the whole
context again, so a saved turn is worth more than a saved sentence. The change will be tested on
other tasks of the same tool: do not write these tasks' answers or values into it, and do not take
away what another task may need.
"""
_REQUEST = """\
Answer with one JSON object and nothing else. It has "why", one sentence on what the change will
save, and exactly one of these:

{forms}

Propose something other than the "earlier_proposals"."""
_FORMS = {
    "edit": '"edit": {"file": "a name in files", "old": "text that occurs once in it, or an '
    'empty string to add at its end", "new": "the text to put in its place"}',
    "describe": '"describe": {"a name in tools": "its new description"}',
    "hide": '"hide": ["a name in tools, which the agent is then not shown"]',
    "server_instructions": '"server_instructions": "the text in place of the present ones"',
}

Small = Annotated[str, Field(max_length=4000)]


class Edit(Record):
    """`file` is the arm's key that leads to the file: "skill" or "instructions"."""

    file: str
    old: str = ""
    new: Small


class Change(Record):
    """A proposal. Exactly one field is set beside `why`."""

    model_config = ConfigDict(extra="forbid")

    why: Sentence
    edit: Edit | None = None
    describe: dict[str, Small] | None = None
    hide: list[str] | None = None
    server_instructions: Small | None = None

    @property
    def keys(self) -> dict[str, Any]:
        return self.model_dump(exclude={"why"}, exclude_none=True)


@dataclass(frozen=True)
class ToolText:
    """All that can be changed of what an arm tells the model.

    Attributes:
        files: Its SKILL.md and its instructions, by the arm's key for each.
        server_instructions: None unless the arm has exactly one server.
    """

    arm: Arm
    files: Mapping[str, Path]
    tools: Mapping[str, Definition]
    server_instructions: str | None

    @classmethod
    def of(cls, prepared_arm: PreparedArm, definitions: Iterable[Definition]) -> Self:
        arm = prepared_arm.arm
        files = {}
        if prepared_arm.skill_folder:
            files["skill"] = prepared_arm.skill_folder / "SKILL.md"
        if arm.instructions:
            files["instructions"] = resolve_shipped(arm.instructions, arm, prepared_arm.experiment)
        told = {each.name: each for each in definitions}
        tools = {name: each for name, each in told.items() if each.kind == "mcp"}
        instructions = None
        match prepared_arm.surface.servers:
            case [server] if tools:
                own = told.get(f"the instructions of {server}")
                instructions = own.description if own else ""
        return cls(arm, files, tools, instructions)

    @property
    def content(self) -> Data:
        return {
            "files": {key: read_user_file(file) for key, file in self.files.items()},
            "tools": {
                name: {"description": tool.description, "arguments": tool.arguments}
                for name, tool in self.tools.items()
            },
            "server_instructions": self.server_instructions,
        }

    @property
    def kinds_of_change(self) -> list[str]:
        is_possible = {
            "edit": self.files,
            "describe": self.tools,
            "hide": len(self.tools) > 1,
            "server_instructions": self.server_instructions is not None,
        }
        return [kind for kind in _FORMS if is_possible[kind]]

    def prompt(self, use: Data, earlier: Sequence[Change], room: int) -> str:
        """Word the request in about `room` characters, by leaving the last trials out."""
        data = self.content | {
            "earlier_proposals": [change.keys for change in earlier],
            "findings": use["findings"],
            "trials": [],
        }
        room -= len(json.dumps(data))
        trials = []
        for trial in use["trials"]:
            size = len(json.dumps(trial))
            if size <= room:
                trials.append(trial)
                room -= size
        forms = "\n".join(_FORMS[kind] for kind in self.kinds_of_change)
        quoted = as_evidence(data | {"trials": trials})
        return f"{_SETTING}\n{quoted}\n\n{_REQUEST.format(forms=forms)}"

    def read(self, answer: str) -> Change:
        """Read a proposal. Raise `ValueError` unless it is one change that can be made."""
        change = read_answer(answer, Change)
        if len(change.keys) != 1 or not change.keys.keys() <= set(self.kinds_of_change):
            raise ValueError(f"it must have exactly one of {', '.join(self.kinds_of_change)}")
        for name in [*(change.describe or {}), *(change.hide or [])]:
            if name not in self.tools:
                raise ValueError(f"there is no tool {name!r}")
        if change.hide and set(change.hide) == set(self.tools):
            raise ValueError("it hides every tool")
        if not self.diff(change):
            raise ValueError("it changes nothing")
        return change

    def _edited(self, edit: Edit) -> str:
        """Return the file's new text, with its own line endings and byte-order mark."""
        if edit.file not in self.files:
            raise ValueError(f"there is no file {edit.file!r}")
        text = read_user_file(self.files[edit.file])
        if edit.old and text.count(edit.old) != 1:
            raise ValueError(f"its old text occurs {text.count(edit.old)} times, and not once")
        new = text.replace(edit.old, edit.new) if edit.old else f"{text.rstrip()}\n\n{edit.new}\n"
        if not new.strip():
            raise ValueError("it leaves the file empty")
        # A transcript may have talked the model into this, and the user's agent would obey it.
        if _more_than_words(new) != _more_than_words(text):
            raise ValueError("it changes the front matter's keys, or a command that a skill runs")
        stored = self.files[edit.file].read_bytes().decode()
        if "\r\n" in stored:
            new = new.replace("\n", "\r\n")
        return "\ufeff" + new if stored.startswith("\ufeff") else new

    def diff(self, change: Change) -> str:
        """Show the change. For a file, this is a patch that applies in the current folder."""
        texts = {}
        if change.edit:
            new = self._edited(change.edit)
            file = self.files[change.edit.file]
            texts[os.path.relpath(file)] = (file.read_bytes().decode(), new)
        for name, description in (change.describe or {}).items():
            texts[name] = (f"{self.tools[name].description}\n", f"{description}\n")
        for name in change.hide or []:
            texts[name] = (f"{self.tools[name].description}\n", "")
        if change.server_instructions is not None:
            old = self.server_instructions
            texts["server_instructions"] = (f"{old}\n", f"{change.server_instructions}\n")
        lines = []
        for name, versions in texts.items():
            before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in versions)
            for line in difflib.unified_diff(before, after, f"a/{name}", f"b/{name}"):
                lines.append(
                    line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n"
                )
        return "".join(lines)

    def variant(self, change: Change, folder: Path) -> dict[str, Any]:
        """Return the table of an arm that has the change. An edited file is copied to `folder`."""
        table = {"like": self.arm.name}
        if change.edit is None:
            return table | change.keys
        file = self.files[change.edit.file]
        copy = target = folder / file.name
        if change.edit.file == "skill":
            target = folder / file.parent.name  # a skill may go by its folder's name
            copy = target / file.name
            if target.exists():  # it may be unfinished, or lack a later edit to the other files
                shutil.rmtree(target)
            shutil.copytree(file.parent, target, ignore=shutil.ignore_patterns(".git", ".env"))
            for each, _, _ in os.walk(target):
                Path(each).chmod(0o755)
        folder.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)  # it may be read-only
        copy.write_bytes(self._edited(change.edit).encode())
        return table | {change.edit.file: str(target)}


def _more_than_words(text: str) -> list[str]:
    """Return the lines of a file by which an agent would run something, or allow it."""
    _, body = split_skill_text(text)
    front_matter = re.sub(r"(?m)^description:.*(\n[ \t].*)*", "", text.removesuffix(body))
    commands = [line for line in body.splitlines() if without_commands(line) != line]
    return [front_matter, *commands, *re.findall(r"(?s)```!.*?```", body)]


def observed_use(
    run: RunFolder, settings: RunSettings, hooks: Hooks, results: Sequence[Result]
) -> Data:
    """Return the findings and transcripts of these trials, with no word of any check.

    The tasks take turns in the list of trials, so that its start has some of each.
    """
    results = [result.model_copy(update={"detail": None, "checks": []}) for result in results]
    ranked = []
    for trials in by_task(results).values():
        chosen = sorted(chosen_trials(trials), key=lambda result: result.got_it_right)
        for place, result in enumerate(chosen):
            slot = run.slot(result.key)
            shown = {
                "task": result.task,
                "prompt": prompt_of(slot),
                **evidence(result, slot, hooks),
            }
            ranked.append((place, shown))
    findings = findings_in(settings, results)[:_MOST_FINDINGS]
    return {
        "findings": [f"{finding.advice} {finding.evidence}" for finding in findings],
        "trials": [shown for _, shown in sorted(ranked, key=lambda entry: entry[0])],
    }


def describe_test(conclusion: Conclusion, test: LoadedRun, plan: Plan) -> str:
    gain, success = conclusion.gain, conclusion.success
    sentences = []
    if gain.ratio and gain.low and gain.high:
        what = "rate of passing" if gain.metric == "success" else gain.metric
        sentences.append(
            f"With the change, the {what} came to {gain.ratio:.2f} times the original's "
            f"({gain.low:.2f} to {gain.high:.2f}, at {figures.level(success.level)})."
        )
    if gain.metric == "tokens" and conclusion.dollars:
        sentences.append(f"The dollars came to {conclusion.dollars:.2f} times.")
    changed, original = (rate.count for rate in success.passed)
    sentences.append(f"It passed {changed} of {success.pairs} trials, and the original {original}.")
    if conclusion.wins or conclusion.losses:
        sentences.append(
            f"It alone passed {plural(conclusion.wins, 'pair')}, and the original alone "
            f"{conclusion.losses}."
        )
    if errors := errors_in(test):
        sentences.append(f"That leaves out {plural(len(errors), 'trial')} with an error.")
    if success.low is not None and success.low < 0:
        points = math.ceil(-100 * success.low)
        sentences.append(f"These trials could hide a loss of up to {points} passes in 100.")
    if conclusion.lost_tasks:
        sentences.append(f"It never passed {figures.some(conclusion.lost_tasks, 4)}.")
    elif not conclusion.is_proved and conclusion.losses <= conclusion.wins:
        summary = Report(test).summary
        sentences.append(decision(summary.answer, summary).headline)
    if not plan.held_back:
        sentences.append("No task was held back, so this holds for these tasks alone.")
    return " ".join(sentences)


def errors_in(run: LoadedRun) -> list[str]:
    return [result.error or "" for result in run.results if result.outcome == "error"]
