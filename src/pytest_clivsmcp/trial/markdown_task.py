"""Running a task that is written in Markdown, and playing its rehearsal."""

import json
import re
import shutil
from collections.abc import Generator
from functools import partial
from pathlib import Path

from .._util.text import one_line
from ..agents.commands import run_setup_command
from ..agents.rehearsal.actions import Action, ArmName, Call, Reply, Script, Shell, Write
from ..config.arm import Arm
from ..config.placeholders import Values, fill, fill_command, fill_data
from ..config.task_file import TaskFile
from ..config.task_keys import Step, group_names
from ..records.base import SetupError
from ..records.claim import CLAIM_RULE, claim_in, without_markers
from .markdown_checks import QUOTE_LIMIT, run_check
from .trial import Trial, attempt_of


def run_task(task: TaskFile, trial: Trial) -> None:
    """Do what a Python task's function does: prepare the folder, run the agent, check its work."""
    __tracebackhide__ = True
    values = {name: value.draw(trial.rng) for name, value in task.values.items()}
    values["workdir"] = str(trial.workdir)
    if trial.size is not None:
        values["size"] = trial.size
    attempt = attempt_of(trial)
    for name, source in task.copies.items():
        _copy(source, trial.workdir / name, values)
        attempt.resources.folder.copies[source] = trial.workdir / name
    prompt = f"{fill(task.prompt, values)}\n\n{CLAIM_RULE}"
    script = _rehearsal_script(task, attempt.spec.prepared_arm.arm, values)

    # Only the set-up and the checks are told where the experiment is.
    own_values = values | {"experiment": str(attempt.spec.prepared_arm.experiment.folder)}
    if task.setup:
        run_setup_command(
            attempt.resources.launch(), fill_command(task.setup, own_values), task.name
        )
    answer = trial.run(prompt, rehearsal=script).answer
    for check in task.checks:
        run_check(check, trial, without_markers(answer), own_values)
    if not task.checks:
        trial.check("the final answer says TASK_COMPLETE", claim_in(answer) == "success")


def _copy(source: Path, target: Path, values: Values) -> None:
    """Copy a file with its placeholders filled in, or make a folder or a link like the source."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() and not source.is_file():
        target.unlink(missing_ok=True)  # the workspace may have one of that name
        target.symlink_to(source.readlink())
        return
    if source.is_dir():
        target.mkdir(exist_ok=True)
        return
    # surrogateescape leaves every other byte as it was, in binary files too.
    text = source.read_bytes().decode(errors="surrogateescape")
    target.write_bytes(fill(text, values).encode(errors="surrogateescape"))
    shutil.copymode(source, target)
    target.chmod(target.stat().st_mode | 0o600)  # the agent may read and write it


def _rehearsal_script(task: TaskFile, arm: Arm, values: Values) -> Script | None:
    """Return the script that plays this arm's steps, or None if the task has none for it."""
    names = [arm.name, *arm.lineage, arm.kind]
    if arm.kind == "both":  # it can do the task either way
        names += ["cli", "mcp"]
    for name in names:
        if name in task.rehearsal:
            return partial(_play, task.rehearsal[name], values)
    if task.rehearsal and arm.kind == "baseline":  # it takes part without steps of its own
        return partial(_play, [], values)
    return None


def _play(
    steps: list[Step], task_values: Values, prompt: str, arm: ArmName
) -> Generator[Action, Reply, str]:
    """Yield the action of each step, and return the final answer."""
    values = {**task_values, "reply": ""}
    answer = "{{reply}}"
    for number, step in enumerate(steps, 1):
        if step.answer is not None:
            answer = step.answer
            break
        if step.each is None:
            values |= yield from _take(step, number, values)
        else:
            values |= yield from _repeat(step, number, values)
    answer = fill(answer, values)
    if claim_in(answer):
        return answer
    return f"{answer}\nTASK_COMPLETE"


def _take(step: Step, number: int, values: Values) -> Generator[Action, Reply, Values]:
    """Take a step once, and return the values that it sets.

    It sets none if it is repeated and its `find` has no match, which leaves that item out.
    """
    reply = yield _action_of(step, number, values)
    if reply.is_error:
        raise SetupError(f"step {number} was answered: {_quote(reply.text)}")
    if step.find is None:
        return {"reply": reply.text.strip()} if step.write is None else {}
    found = re.search(fill(step.find, values, re.escape), reply.text, re.M)
    if found:
        return _groups(found, "reply")
    if step.each is None:
        raise SetupError(f"step {number} found nothing in: {_quote(reply.text)}")
    return {}


def _repeat(step: Step, number: int, values: Values) -> Generator[Action, Reply, Values]:
    """Take a step for each item in the last reply. Each value that it sets has a line for each."""
    items = list(re.finditer(fill(step.each or "", values, re.escape), values["reply"], re.M))
    if not items:
        raise SetupError(f"`each` of step {number} found nothing in: {_quote(values['reply'])}")
    lines: dict[str, list[str]] = {name: [] for name in group_names(step.find)}
    if step.write is None:
        lines["reply"] = []
    for item in items:
        found = yield from _take(step, number, {**values, **_groups(item, "item")})
        for name, text in found.items():
            lines.setdefault(name, []).append(text)
    return {name: "\n".join(texts) for name, texts in lines.items()}


def _action_of(step: Step, number: int, values: Values) -> Action:
    """Return the command, call or file that a step asks for, with its placeholders filled in."""
    if step.shell is not None:
        return Shell(fill_command(step.shell, values))
    if step.call is None:
        return Write(fill(step.write or "", values), fill(step.content, values))
    if isinstance(step.arguments, dict):
        return Call(step.call, fill_data(step.arguments, values))
    text = fill(step.arguments, values, lambda value: json.dumps(value)[1:-1])
    try:
        return Call(step.call, json.loads(text))
    except ValueError:
        raise SetupError(f"the `arguments` of step {number} are not JSON: {_quote(text)}") from None


def _groups(found: re.Match[str], name: str) -> dict[str, str]:
    """Return a match's named groups, and under `name` its first group or else all of it."""
    first = found.groups("")[0] if found.re.groups else found[0]
    return {name: first} | found.groupdict("")


def _quote(reply: str) -> str:
    """Return both ends of a reply, since a traceback has its cause at the end."""
    if len(reply) <= 2 * QUOTE_LIMIT:
        return one_line(reply, 4 * QUOTE_LIMIT)
    return f"{one_line(reply, QUOTE_LIMIT)} {one_line(reply[-QUOTE_LIMIT:], 2 * QUOTE_LIMIT)}"
