"""Deciding a trial's outcome: clean, escaped, failed, timeout or error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._util.text import one_line
from ..records.result import Check, Outcome, Result
from ..records.transcript import Transcript
from ..sandbox.process import AgentExit
from .measures import count_turns

# An agent that prints nothing for this long before its time limit has stalled.
STALL_SECONDS = 60
_QUOTE_LIMIT = 100
INTERRUPTED = "the run was interrupted"
RAISE_THE_LIMIT = "raise the limit with --clivsmcp-timeout or `timeout`"


@dataclass(frozen=True)
class OutcomeDetails:
    """An outcome with its score. `error` explains an error, and `detail` a failure or timeout."""

    outcome: Outcome
    passed: bool | None = None
    score: float | None = None
    error: str | None = None
    detail: str | None = None
    stalled: bool = False

    @classmethod
    def of(cls, result: Result) -> "OutcomeDetails":
        """Take them from a stored result."""
        return cls(
            outcome=result.outcome,
            passed=result.passed,
            score=result.score,
            error=result.error,
            detail=result.detail,
            stalled=result.stalled,
        )


@dataclass(frozen=True)
class Evidence:
    """Everything that decides the outcome of a trial whose agent started.

    Attributes:
        ending: How the agent's process ended.
        time_limit: The trial's limit, in seconds.
        cost_limit: Says that the agent was stopped at its limit in dollars, if it was.
        error: A fault that was neither the agent's doing nor its tool's.
        ended_by: What failed the trial before its checks: a request that outgrew the model's
            context, or a call that fails a replay.
        in_surface: Whether every tool call stayed on the arm's surface.
        checks: What the task recorded with `trial.check`.
        failure: The message of what the task raised, such as a failed assertion.
        failure_notes: Gives hints to add to a failed check. They are slow to work out.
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


def decide_outcome(evidence: Evidence) -> OutcomeDetails:
    """Decide the outcome. A fault of the set-up comes first, then limits, then the checks."""
    if evidence.error:
        return error_outcome(evidence.error)
    if evidence.cost_limit:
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
    """Name the outcome of a trial that passed its checks."""
    if in_surface:
        return "clean"
    return "escaped"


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
    stalled = silent_seconds >= min(STALL_SECONDS, evidence.time_limit / 2)
    stall = f", in a stall: silent for {silent_seconds:.0f} s" if stalled else ""
    open_call = _open_call(transcript)
    if open_call:
        detail += f", waiting for {open_call}{stall}"
    elif transcript.last_turn_unknown:
        stalled = False
        detail += ", in a turn whose calls and tokens are unknown"
        detail += f". If the model is only slow, {RAISE_THE_LIMIT}"
    elif stalled:
        # Some agents print nothing until the model replies, so the two look alike.
        or_starting = "" if transcript.turns or transcript.tool_calls else "starting up or "
        detail += f"{stall}, {or_starting}waiting for the model"
        detail += f". If it is only slow, {RAISE_THE_LIMIT}"
    elif transcript.mid_reply:
        detail += f", while the model was still streaming its reply: {RAISE_THE_LIMIT}"
    return OutcomeDetails("timeout", passed=False, score=0.0, detail=detail, stalled=stalled)


def _open_call(transcript: Transcript) -> str | None:
    """Name the first call of the last turn that never returned."""
    last_turn = len(transcript.turns) - 1
    for number, call in enumerate(transcript.tool_calls, 1):
        # Codex does not tell what its own tools answer, such as a script that makes the calls.
        is_followed = call.command is not None or call.name.startswith("mcp__") or not call.own_name
        if call.result is None and call.turn >= last_turn and is_followed:
            return f"call {number}, {call.name} {one_line(call.request, _QUOTE_LIMIT)}"
    return None
