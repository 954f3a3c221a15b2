"""Putting a `Result` together from typed parts, so that mypy checks every field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from .._util.text import one_line
from ..records.base import Design, Expectation, Mode
from ..records.result import Agent, Check, Confinement, FirstRequest, Outcome, Result, TrialKey
from ..records.tools import Definition, ToolAccount
from ..records.transcript import Transcript
from ..sandbox.process import AgentExit
from .measures import CallVerdicts, Usage, count_turns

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


@dataclass(frozen=True)
class TrialIdentity:
    """Which trial this is and how it was set up: all that is known before the agent starts."""

    experiment: str
    run: str
    key: TrialKey
    tier: int | None
    size: int | None
    seed: str
    mode: Mode
    design: Design
    backend: str | None
    agent: Agent
    expect: Expectation
    self_reported: bool
    tool_search: bool | None
    confinement: Confinement | None
    first_request: FirstRequest | None
    started_at: datetime | None = None
    recorded_outcome: Outcome | None = None

    @classmethod
    def of(cls, result: Result) -> "TrialIdentity":
        """Take it from a stored result."""
        return cls(
            experiment=result.experiment,
            run=result.run,
            key=result.key,
            tier=result.tier,
            size=result.size,
            seed=result.seed,
            mode=result.mode,
            design=result.design,
            backend=result.backend,
            agent=result.agent,
            expect=result.expect,
            self_reported=result.self_reported,
            tool_search=result.tool_search,
            confinement=result.confinement,
            first_request=result.first_request,
            started_at=result.started_at,
            recorded_outcome=result.recorded_outcome,
        )


@dataclass(frozen=True)
class Observations:
    """What was seen while the attempt ran, and cannot be worked out from its transcript later."""

    agent_started: bool
    seconds: float | None = None
    checks: Sequence[Check] = ()
    gaps: Sequence[str] = ()
    unread_instructions: Sequence[str] = ()
    files_left_out: Sequence[str] = ()
    definitions: Sequence[Definition] = ()
    files: Sequence[str] | None = None
    files_removed: Sequence[str] = ()
    paid_in: str | None = None

    @classmethod
    def of(cls, result: Result) -> "Observations":
        """Take them from a stored result."""
        return cls(
            agent_started=result.agent_started,
            seconds=result.seconds,
            checks=result.checks,
            gaps=result.gaps,
            unread_instructions=result.unread_instructions,
            files_left_out=result.files_left_out,
            definitions=result.definitions,
            files=result.files,
            files_removed=result.files_removed,
            paid_in=result.paid_in,
        )


_UNKNOWN_USAGE = Usage(
    claim=None,
    turns=None,
    tokens=None,
    models={},
    cost_usd=None,
    start_context=None,
    peak_context=None,
    start_cached=None,
    hour_cache=False,
    backoff_seconds=None,
)
_NO_VERDICTS = CallVerdicts(
    tool_calls=[], in_surface=None, single_command=None, used=[], parts=None, skill_used=None
)


def build_result(
    identity: TrialIdentity,
    outcome: OutcomeDetails,
    observations: Observations,
    usage: Usage | None = None,
    calls: CallVerdicts | None = None,
    tool_use: ToolAccount | None = None,
) -> Result:
    """Make the record that is stored. Leave out the last three if there is no transcript.

    A new field that holds free text must also be named in `Redactor.result`.
    """
    usage = usage or _UNKNOWN_USAGE
    calls = calls or _NO_VERDICTS
    return Result(
        experiment=identity.experiment,
        run=identity.run,
        arm=identity.key.arm,
        task=identity.key.task,
        trial=identity.key.number,
        tier=identity.tier,
        size=identity.size,
        seed=identity.seed,
        mode=identity.mode,
        design=identity.design,
        backend=identity.backend,
        agent=identity.agent,
        expect=identity.expect,
        self_reported=identity.self_reported,
        tool_search=identity.tool_search,
        confinement=identity.confinement,
        first_request=identity.first_request,
        started_at=identity.started_at,
        recorded_outcome=identity.recorded_outcome,
        outcome=outcome.outcome,
        passed=outcome.passed,
        score=outcome.score,
        error=outcome.error,
        detail=outcome.detail,
        stalled=outcome.stalled,
        agent_started=observations.agent_started,
        seconds=observations.seconds,
        checks=list(observations.checks),
        gaps=list(observations.gaps),
        unread_instructions=list(observations.unread_instructions),
        files_left_out=list(observations.files_left_out),
        definitions=list(observations.definitions),
        files=None if observations.files is None else list(observations.files),
        files_removed=list(observations.files_removed),
        paid_in=observations.paid_in,
        tool_use=tool_use,
        claim=usage.claim,
        turns=usage.turns,
        tokens=usage.tokens,
        models=usage.models,
        cost_usd=usage.cost_usd,
        start_context=usage.start_context,
        peak_context=usage.peak_context,
        start_cached=usage.start_cached,
        hour_cache=usage.hour_cache,
        backoff_seconds=usage.backoff_seconds,
        tool_calls=calls.tool_calls,
        in_surface=calls.in_surface,
        single_command=calls.single_command,
        used=calls.used,
        parts=calls.parts,
        skill_used=calls.skill_used,
    )
