"""Running the `checks` of a Markdown task."""

import dataclasses
import json
import re
from dataclasses import dataclass

from .._util.text import one_line
from ..agents.commands import run_own_command
from ..config.placeholders import ANSWER, PLACEHOLDER, Values, fill, fill_command, fill_data
from ..config.task_keys import Check
from ..records.base import SetupError
from .trial import Trial, attempt_of

# The most characters of a command or an output that a message quotes.
QUOTE_LIMIT = 200

# Linux allows a variable 128 kB.
_MOST_ANSWER_BYTES = 100_000
_NOT_JSON = object()
_NUMBER_WITH_COMMAS = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d]|,\d)")
# Not after a digit, a decimal point or a minus sign. The hyphen in fix-42 is not a minus sign.
_START_OF_NUMBER = r"(?<!\d)(?<!\d[.])(?<!(?<!\w)[-\u2212])"
_END_OF_NUMBER = r"(?![.]?\d)"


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


def run_check(check: Check, trial: Trial, answer: str, values: Values) -> None:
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
        quote = one_line(text, QUOTE_LIMIT)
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
    name = f"`{one_line(command, QUOTE_LIMIT)}`"
    launch = attempt_of(trial).resources.launch()
    variables = {**launch.trial_env, ANSWER.name: _fit_for_a_variable(answer)}
    done = run_own_command(dataclasses.replace(launch, trial_env=variables), command)
    fault = None
    if done.timed_out:
        fault = f"{name} did not end in time"
    elif done.code != check.exit:
        fault = f"{name} exited with {done.code}, not {check.exit}"
        stderr = done.stderr.strip()
        if stderr:
            fault += f": {one_line(stderr, QUOTE_LIMIT)}{done.advice}"
    return _Subject(name, done.stdout, fault)


def _fit_for_a_variable(answer: str) -> str:
    """Return the answer without what would keep a program from starting."""
    data = answer.strip().replace("\0", "").encode(errors="replace")
    return data[-_MOST_ANSWER_BYTES:].decode(errors="ignore")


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
    """Turn each number such as 1,420 into 1420."""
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
        raise SetupError(f"a check's `json` is not JSON: {one_line(check.json_, QUOTE_LIMIT)}")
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
        if found.keys() != wanted.keys():
            return False
        return all(_is_same_json(found[key], wanted[key]) for key in wanted)
    if isinstance(found, list) and isinstance(wanted, list):
        if len(found) != len(wanted):
            return False
        return all(map(_is_same_json, found, wanted))
    if isinstance(found, bool) != isinstance(wanted, bool):
        return False
    return found == wanted
