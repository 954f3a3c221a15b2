"""Putting a `Result` together from typed parts, so that mypy checks every field."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ..records.base import Design, Expectation, Mode
from ..records.result import Agent, Check, Confinement, FirstRequest, Outcome, Result, TrialKey
from ..records.tools import Definition, ToolAccount
from .measures import CallVerdicts, Usage
from .outcome import OutcomeDetails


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
