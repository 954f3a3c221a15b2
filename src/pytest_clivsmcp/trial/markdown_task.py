"""Running a task that is written in Markdown: its set-up, its rehearsal and its checks."""

import json
import re
import shutil
from collections.abc import Generator, Iterator
from functools import partial

from .._util.text import one_line
from ..agents.commands import run_own_command, set_up
from ..agents.rehearsal.actions import Action, ArmName, Call, Reply, Script, Shell, Write
from ..config.placeholders import Values, fill, fill_command, fill_data
from ..config.task_file import Check, Step, TaskFile
from ..records.base import SetupError
from ..records.claim import CLAIM_RULE, claim_in, without_markers
from .trial import Trial, attempt_of

_QUOTED = 200
_NOT_JSON = object()
_THOUSANDS = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d]|,\d)")


def run_task(task: TaskFile, trial: Trial) -> None:
    __tracebackhide__ = True
    values = {name: value.draw(trial.rng) for name, value in task.values.items()}
    values["workdir"] = str(trial.workdir)
    _copy_files(task, trial, values)
    prompt = f"{fill(task.prompt, values)}\n\n{CLAIM_RULE}"
    script = _script(task, trial.arm, dict(values))
    values["experiment"] = str(attempt_of(trial).spec.prepared_arm.experiment.folder)
    if task.setup:
        set_up(attempt_of(trial).resources.launch(), fill_command(task.setup, values), task.name)
    answer = trial.run(prompt, rehearsal=script).answer
    for check in task.checks:
        _check(check, trial, without_markers(answer), values)
    if not task.checks:
        trial.check("the final answer says TASK_COMPLETE", claim_in(answer) == "success")


def _copy_files(task: TaskFile, trial: Trial, values: Values) -> None:
    for name, source in task.copies.items():
        target = trial.workdir / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and not source.is_file():
            target.symlink_to(source.readlink())
            continue
        if source.is_dir():
            target.mkdir(exist_ok=True)
            continue
        # This leaves every other byte as it was, in binary files too.
        text = source.read_bytes().decode(errors="surrogateescape")
        target.write_bytes(fill(text, values).encode(errors="surrogateescape"))
        shutil.copymode(source, target)
        target.chmod(target.stat().st_mode | 0o600)


def _script(task: TaskFile, arm: ArmName, values: Values) -> Script | None:
    players = [arm, arm.kind]
    if arm.kind == "both":  # which can take either way
        players += ["cli", "mcp"]
    steps = next((task.rehearsal[name] for name in players if name in task.rehearsal), None)
    if steps is None and not (task.rehearsal and arm.kind == "baseline"):
        return None
    return partial(_play, steps or [], values)


def _play(
    steps: list[Step], known: Values, prompt: str, arm: ArmName
) -> Generator[Action, Reply, str]:
    values, answer = {**known, "reply": ""}, "{{reply}}"
    for number, step in enumerate(steps, 1):
        if step.answer is not None:
            answer = step.answer
            break
        if step.shell is not None:
            reply = yield Shell(fill_command(step.shell, values))
        elif step.call is not None:
            reply = yield Call(step.call, fill_data(step.arguments, values))
        else:
            reply = yield Write(fill(step.write or "", values), fill(step.content, values))
        if reply.is_error:
            raise SetupError(f"step {number} was answered: {one_line(reply.text, _QUOTED)}")
        if step.write is None:
            values["reply"] = reply.text.strip()
        if step.find is not None:
            if not (found := re.search(fill(step.find, values, re.escape), reply.text, re.M)):
                raise SetupError(f"step {number} found nothing in: {one_line(reply.text, _QUOTED)}")
            values["reply"] = found[min(1, found.re.groups)]
    answer = fill(answer, values)
    return answer if claim_in(answer) else f"{answer}\nTASK_COMPLETE"


def _check(check: Check, trial: Trial, answer: str, values: Values) -> None:
    subject, text, fault = "the answer", answer, None
    if check.file is not None:
        subject = fill(check.file, values)
        reads_text = len(check.model_fields_set) > 1
        try:
            text = (
                trial.read_text(subject) if reads_text else trial.read_bytes(subject)[:0].decode()
            )
        except AssertionError as error:
            fault = str(error)
    elif check.command is not None:
        command = fill_command(check.command, values)
        subject, done = (
            f"`{one_line(command, _QUOTED)}`",
            run_own_command(attempt_of(trial).resources.launch(), command),
        )
        text = done.stdout
        if done.timed_out:
            fault = f"{subject} did not end in time"
        elif done.code != check.exit:
            fault = f"{subject} exited with {done.code}, not {check.exit}"
            fault += f": {one_line(said, _QUOTED)}" if (said := done.stderr.strip()) else ""
    text = text.replace("\r\n", "\n").strip()
    tests = dict(_tests(check, text, values))
    if unmet := [wanted for wanted, ok in tests.items() if not ok]:
        fault = fault or f"{subject} should {unmet[0]}, and is {one_line(text, _QUOTED)!r}"
    met = f"{subject} does {' and '.join(tests) or ('exist' if check.file else 'end as it should')}"
    trial.check(fault or met, fault is None)


def _tests(check: Check, text: str, values: Values) -> Iterator[tuple[str, bool]]:
    if check.equals is not None:
        wanted = fill(check.equals, values).strip()
        yield f"equal {wanted!r}", text == wanted
    for part in (fill(part, values) for part in check.contains):
        yield f"contain {part!r}", _contains(text, part)
    if check.matches is not None:
        pattern = fill(check.matches, values, re.escape)
        yield f"match {pattern!r}", bool(re.search(pattern, text, re.M))
    if "json_" in check.model_fields_set:
        data = fill_data(check.json_, values)
        if isinstance(data, str) and data.lstrip().startswith(("{", "[")):  # JSON within quotes
            data = _parsed(data)
            if data is _NOT_JSON:
                raise SetupError(f"a check's `json` is not JSON: {one_line(check.json_, _QUOTED)}")
        yield f"be the JSON {json.dumps(data, ensure_ascii=False)}", _same(_parsed(text), data)


def _contains(text: str, part: str) -> bool:
    """A number must stand whole: 42 is not in 142, 42.5 or -42, and 1420 is in 1,420."""
    before = r"(?<!\d)(?<!\d[.])(?<!(?<!\w)[-\u2212])" * part[:1].isdigit()
    after = r"(?![.]?\d)" * part[-1:].isdigit()
    text, part = (_THOUSANDS.sub(lambda m: m[0].replace(",", ""), each) for each in (text, part))
    return bool(re.search(before + re.escape(part) + after, text))


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _same(found: object, wanted: object) -> bool:
    """To Python, true equals 1."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return found.keys() == wanted.keys() and all(_same(found[k], wanted[k]) for k in wanted)
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(_same, found, wanted))
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)
