"""Deciding a trial's outcome, and filling in its `Result`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._util.text import one_line
from ..records.result import Check, Outcome, Result
from ..records.transcript import Transcript
from ..sandbox.process import AgentExit
from .measures import CallVerdicts, Usage, count_turns

# An agent that prints nothing for this long before its time limit has stalled.
_STALL_SECONDS = 60
INTERRUPTED = "the run was interrupted"
_RAISE_THE_LIMIT = "raise the limit with --clivsmcp-timeout or `timeout`"


@dataclass(frozen=True)
class OutcomeDetails:
    """An outcome with its score. `error` explains an error, and `detail` a failure or timeout."""

    outcome: Outcome
    passed: bool | None = None
    score: float | None = None
    error: str | None = None
    detail: str | None = None
    stalled: bool = False


@dataclass(frozen=True)
class Evidence:
    """Everything that decides the outcome of a trial whose agent started.

    Attributes:
        time_limit: The trial's limit, in seconds.
        cost_limit: Says that the agent was stopped at its limit in dollars, if it was.
        error: A fault that was neither the agent's doing nor its tool's.
        ended_by: What failed the trial before its checks: a request that outgrew the model's
            context, or a call that fails a replay.
        failure: The message of what the task raised, such as a failed assertion.
        failure_notes: Gives hints to add to a failed check. They are slow to work out.
        hosts_lacked: The hosts that the network refused to the arm's own tool, with advice.
    """

    transcript: Transcript
    ending: AgentExit
    time_limit: float
    error: str | None
    ended_by: str | None
    in_surface: bool
    checks: Sequence[Check]
    failure: str | None
    failure_notes: Callable[[], list[str]]
    cost_limit: str | None = None
    hosts_lacked: str = ""


def fill_in(
    result: Result, *parts: OutcomeDetails | Usage | CallVerdicts, **fields: object
) -> Result:
    """Return a copy of a result with these fields, and those of the parts.

    A new field that holds free text must also be named in `Redactor.result`.
    """
    for part in parts:
        fields = vars(part) | fields
    assert fields.keys() <= Result.model_fields.keys()
    return result.model_copy(update=fields)


def decide_outcome(evidence: Evidence) -> OutcomeDetails:
    """Decide the outcome. A fault of the set-up comes first, then limits, then the checks."""
    if evidence.error:
        return error_outcome(evidence.error)
    outcome = _outcome_of_the_work(evidence)
    if evidence.hosts_lacked and not outcome.passed:
        return error_outcome(f"the arm's tool could not reach {evidence.hosts_lacked}")
    return outcome


def _outcome_of_the_work(evidence: Evidence) -> OutcomeDetails:
    if evidence.cost_limit:  # "timeout" stands for either limit, of time or of dollars
        return OutcomeDetails("timeout", passed=False, score=0.0, detail=evidence.cost_limit)
    if evidence.ending.timed_out:
        return _timeout(evidence)
    if evidence.transcript.ending == "limit":
        detail = "the agent reached its limit of turns or context"
        turns = count_turns(evidence.transcript)
        if turns:
            detail += f" after {turns} turns"
        return _failed(detail)
    if evidence.transcript.ending == "refused":
        return refusal_outcome()
    if evidence.ended_by:
        return _failed(evidence.ended_by)
    return _outcome_of_checks(evidence)


def error_outcome(message: str) -> OutcomeDetails:
    """Return the outcome of a trial that says nothing about its arm, as something else broke."""
    return OutcomeDetails("error", error=message)


def refusal_outcome() -> OutcomeDetails:
    """Return the outcome of a refusal. It is a failure, as an arm's tools can bring one about."""
    return _failed("the model refused to go on")


def outcome_of_a_pass(*, in_surface: bool) -> Outcome:
    return "clean" if in_surface else "escaped"


def _failed(detail: str, score: float = 0.0) -> OutcomeDetails:
    return OutcomeDetails("failed", passed=False, score=score, detail=detail)


def _outcome_of_checks(evidence: Evidence) -> OutcomeDetails:
    problems = [f"check not met: {check.name}" for check in evidence.checks if not check.ok]
    checks_met = len(evidence.checks) - len(problems)
    if evidence.failure:
        problems.append(evidence.failure)
    if not problems:
        outcome = outcome_of_a_pass(in_surface=evidence.in_surface)
        return OutcomeDetails(outcome, passed=True, score=1.0)
    detail = "\n".join(problems + evidence.failure_notes())
    return _failed(detail, score=checks_met / (checks_met + len(problems)))


def _timeout(evidence: Evidence) -> OutcomeDetails:
    """Describe a timeout, with what the agent was doing when it was stopped."""
    transcript = evidence.transcript
    silent_seconds = evidence.ending.silent_seconds
    detail = f"the agent was stopped at the limit of {evidence.time_limit:g} s"
    stalled = silent_seconds >= min(_STALL_SECONDS, evidence.time_limit / 2)
    stall = f", in a stall: silent for {silent_seconds:.0f} s" if stalled else ""
    open_call = _open_call(transcript)
    if open_call:
        detail += f", waiting for {open_call}{stall}"
    elif transcript.last_turn_unknown:
        stalled = False
        detail += ", in a turn whose calls and tokens are unknown"
        detail += f". If the model is only slow, {_RAISE_THE_LIMIT}"
    elif stalled:
        # Some agents print nothing until the model replies, so the two look alike.
        or_starting = "" if transcript.turns or transcript.tool_calls else "starting up or "
        detail += f"{stall}, {or_starting}waiting for the model"
        detail += f". If it is only slow, {_RAISE_THE_LIMIT}"
    elif transcript.mid_reply:
        detail += f", while the model was still streaming its reply: {_RAISE_THE_LIMIT}"
    return OutcomeDetails("timeout", passed=False, score=0.0, detail=detail, stalled=stalled)


def _open_call(transcript: Transcript) -> str | None:
    """Name the first call of the last turn that never returned."""
    last_turn = len(transcript.turns) - 1
    for number, call in enumerate(transcript.tool_calls, 1):
        # Codex does not tell what its own tools answer, such as a script that makes the calls.
        is_followed = call.command is not None or call.name.startswith("mcp__") or not call.own_name
        if call.result is None and call.turn >= last_turn and is_followed:
            return f"call {number}, {call.name} {one_line(call.request, 100)}"
    return None
