"""Running a task that is written in Markdown: its files, its checks and its rehearsal."""

import dataclasses
import json
import re
import shutil
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._util.text import one_line
from ..agents.commands import run_own_command, run_setup_command
from ..config.arm import Arm
from ..config.placeholders import ANSWER, PLACEHOLDER, Values, fill, fill_command, fill_data
from ..config.task_file import Check, Step, TaskFile, group_names
from ..model.script import Action, ArmName, Call, Reply, Script, Shell, Write
from ..records.base import SetupError
from ..records.result import CLAIM_RULE, claim_in, without_markers
from .trial import Trial, attempt_of

# The most characters of a command or an output that a message quotes.
_QUOTE_LIMIT = 200

# Linux allows a variable 128 kB.
_MOST_ANSWER_BYTES = 100_000
_NOT_JSON = object()
_NUMBER_WITH_COMMAS = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d]|,\d)")
# Not after a digit, a decimal point or a minus sign. The hyphen in fix-42 is not a minus sign.
_START_OF_NUMBER = r"(?<!\d)(?<!\d[.])(?<!(?<!\w)[-\u2212])"
_END_OF_NUMBER = r"(?![.]?\d)"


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
        _run_check(check, trial, without_markers(answer), own_values)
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


@dataclass(frozen=True)
class _Subject:
    """What a check looks at: a file, the output of a command, or the final answer.

    Attributes:
        name: What messages call it.
        fault: Why the check fails whatever the text is, such as that the file is missing.
    """

    name: str
    text: str
    fault: str | None = None


def _run_check(check: Check, trial: Trial, answer: str, values: Values) -> None:
    """Record on the trial whether a check is met, under a name that says what was found."""
    # A task's own value of that name comes first.
    command_values = {"answer": ANSWER, **values}
    uses_answer = "answer" not in values and _names_the_answer(check)
    values = {"answer": answer.strip(), **values}
    if uses_answer and not answer.strip():  # any text would contain it
        subject = _Subject("the answer", "", fault="the answer is empty")
    elif check.file is not None:
        subject = _read_file(fill(check.file, values), check, trial)
    elif check.command is not None:
        subject = _run_command(fill_command(check.command, command_values), check, trial, answer)
    else:
        subject = _Subject("the answer", answer)
    text = subject.text.replace("\r\n", "\n").strip()
    conditions = _test_conditions(check, text, values)
    if check.in_answer:
        conditions["be in the answer"] = _is_in_answer(text, answer)
    unmet = [condition for condition, is_met in conditions.items() if not is_met]

    if subject.fault is not None:
        trial.check(subject.fault, False)
    elif unmet:
        quote = one_line(text, _QUOTE_LIMIT)
        trial.check(f"{subject.name} should {unmet[0]}, and is {quote!r}", False)
    elif conditions:
        trial.check(f"{subject.name} does {' and '.join(conditions)}", True)
    elif check.file:
        trial.check(f"{subject.name} does exist", True)
    else:
        trial.check(f"{subject.name} does end as it should", True)


def _names_the_answer(check: Check) -> bool:
    """Whether {{answer}} stands anywhere in the check."""
    return "answer" in PLACEHOLDER.findall(repr(check))


def _read_file(name: str, check: Check, trial: Trial) -> _Subject:
    """Read a file that the agent left. If it only has to exist, it need not be text."""
    try:
        if check.has_only_a_subject:
            trial.read_bytes(name)
            return _Subject(name, "")
        return _Subject(name, trial.read_text(name))
    except AssertionError as error:
        return _Subject(name, "", fault=str(error))
    except (OSError, ValueError):
        if not _names_the_answer(check):
            raise
        return _Subject(name, "", fault="the answer is not the name of a file")


def _run_command(command: str, check: Check, trial: Trial, answer: str) -> _Subject:
    """Run a check's command in the working folder. Its standard output is the text."""
    name = f"`{one_line(command, _QUOTE_LIMIT)}`"
    launch = attempt_of(trial).resources.launch()
    # A NUL or too long a value would keep the command from starting.
    data = answer.strip().replace("\0", "").encode(errors="replace")[-_MOST_ANSWER_BYTES:]
    variables = {**launch.trial_env, ANSWER.name: data.decode(errors="ignore")}
    done = run_own_command(dataclasses.replace(launch, trial_env=variables), command)
    fault = None
    if done.timed_out:
        fault = f"{name} did not end in time"
    elif done.code != check.exit:
        fault = f"{name} exited with {done.code}, not {check.exit}"
        stderr = done.stderr.strip()
        if stderr:
            fault += f": {one_line(stderr, _QUOTE_LIMIT)}{done.advice}"
    return _Subject(name, done.stdout, fault)


def _test_conditions(check: Check, text: str, values: Values) -> dict[str, bool]:
    """Return whether the text meets each condition. The keys are words to follow "should"."""
    conditions = {}
    if check.equals is not None:
        wanted = fill(check.equals, values).strip()
        conditions[f"equal {wanted!r}"] = text == wanted
    for template in check.contains:
        part = fill(template, values)
        conditions[f"contain {part!r}"] = _contains(text, part)
    if check.matches is not None:
        pattern = fill(check.matches, values, re.escape)
        conditions[f"match {pattern!r}"] = bool(re.search(pattern, text, re.M))
    if "json_" in check.model_fields_set:
        data = _wanted_json(check, values)
        shown = json.dumps(data, ensure_ascii=False)
        conditions[f"be the JSON {shown}"] = _is_same_json(_parse_json(text), data)
    return conditions


def _is_in_answer(text: str, answer: str) -> bool:
    """Whether the answer holds each line of the text. A text with no lines proves nothing."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return bool(lines) and all(_contains(answer, line) for line in lines)


def _contains(text: str, part: str) -> bool:
    """Whether the text holds `part`.

    A number must stand whole: 42 is not in 142, 42.5 or -42, and 1420 is in 1,420.
    """
    pattern = re.escape(_without_thousands_commas(part))
    if part[:1].isdigit():
        pattern = _START_OF_NUMBER + pattern
    if part[-1:].isdigit():
        pattern += _END_OF_NUMBER
    return bool(re.search(pattern, _without_thousands_commas(text)))


def _without_thousands_commas(text: str) -> str:
    return _NUMBER_WITH_COMMAS.sub(lambda number: number[0].replace(",", ""), text)


def _wanted_json(check: Check, values: Values) -> object:
    """Return the value of a check's `json`. An object or a list may be written within quotes."""
    data = fill_data(check.json_, values)
    is_within_quotes = isinstance(data, str) and data.lstrip().startswith(("{", "["))
    if not is_within_quotes:
        return data
    parsed = _parse_json(data)
    if parsed is _NOT_JSON and _names_the_answer(check):  # the agent's mistake, not the task's
        return data
    if parsed is _NOT_JSON:
        raise SetupError(f"a check's `json` is not JSON: {one_line(check.json_, _QUOTE_LIMIT)}")
    return parsed


def _parse_json(text: str) -> object:
    """Return the JSON value in the text, or `_NOT_JSON`. None would stand for null."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _is_same_json(found: object, wanted: object) -> bool:
    """Whether two JSON values are equal. Plain == will not do, as it takes true for 1."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        same_keys = found.keys() == wanted.keys()
        return same_keys and all(_is_same_json(found[key], wanted[key]) for key in wanted)
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(_is_same_json, found, wanted))
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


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
    return answer if claim_in(answer) else f"{answer}\nTASK_COMPLETE"


def _take(step: Step, number: int, values: Values) -> Generator[Action, Reply, Values]:
    """Take a step once, and return the values that it sets.

    If the step has `each`, an item in whose reply `find` has no match sets no values.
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
    """Take a step for each item in the last reply. The values that it sets have a line per item."""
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
    if len(reply) <= 2 * _QUOTE_LIMIT:
        return one_line(reply, 4 * _QUOTE_LIMIT)
    return f"{one_line(reply, _QUOTE_LIMIT)} {one_line(reply[-_QUOTE_LIMIT:], 2 * _QUOTE_LIMIT)}"
