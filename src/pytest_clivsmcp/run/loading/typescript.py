"""Reading a run of the TypeScript cli-vs-mcp harness as one of ours. It is never written to."""

from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, ConfigDict
from pydantic.alias_generators import to_camel

from ..._util.text import printable
from ...agents.hooks import Hooks
from ...records.base import Record, SetupError
from ...records.result import Agent, JudgedCall, Outcome, Result
from ...records.run import RunSettings, TaskSettings
from ...records.surface import Surface
from ...records.transcript import Tokens, Transcript
from ...scoring.attribution import attribute
from ...scoring.measures import measure_usage
from ...scoring.outcome import outcome_of_a_pass
from ...store.run_folder import Damaged, RunFolder, Slot, read_record
from ...store.transcripts import Lines
from .loaded import LoadedRun

NOTE = (
    "Read from the TypeScript cli-vs-mcp harness, with its own checks and verdicts. It counted "
    "events as turns, so turns are known only for trials that have a transcript."
)
_ARM_ORDER = ["baseline", "skill", "mcp"]
_TIME_LIMIT = 240
# The CLIs that the harness tested.
_COMMANDS = ["playwright-cli", "gh"]


class _CamelCaseRecord(Record):
    """A record of that harness, whose JSON keys are in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel)


class _Call(_CamelCaseRecord):
    """One tool call. `reason` says why it was out of surface, if it was."""

    name: str
    turn_index: int = 0
    command: str | None = None
    reason: str = "is outside the surface"


class _Metrics(_CamelCaseRecord):
    """What the harness measured in one trial."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cache_creation_input_tokens: int
    valid_tool_surface: bool
    tool_calls: list[_Call] = []
    escape_tool_calls: list[_Call] = []
    single_cli_command_per_tool_call: bool | None = None
    wall_clock_ms: float = 0
    context_window_peak: int = 0
    total_cost_usd: float = 0
    models_used: list[str] = []
    incomplete: bool = False
    tokens_estimated: bool = False


class _Trial(_CamelCaseRecord):
    """One result file. `success` has the check's "pass" and "notes"."""

    experiment: str
    run_name: str
    task_id: str
    tier: int | None = None
    timestamp: AwareDatetime
    seed: str = ""
    metrics: _Metrics
    success: dict[str, Any]
    error: str | None = None

    @property
    def notes(self) -> str:
        """What the task's check said."""
        return str(self.success.get("notes") or "")


def is_typescript_run(path: Path) -> bool:
    """Whether the folder holds results of that harness."""
    return any(b'"taskId"' in file.read_bytes() for file in path.glob("results/*/*/*.json"))


def load_typescript_run(folder: RunFolder, hooks: Hooks) -> LoadedRun:
    """Read each trial, with its transcript if it has one."""
    results = []
    problems = []
    for slot in folder.slots():
        try:
            trial = read_record(slot.result, _Trial)
        except Damaged as error:
            problems.append(str(error))
            continue
        transcript = None
        if slot.transcript.is_file():
            transcript = hooks.parse(Lines(slot.transcript))
        results.append(_to_result(trial, slot, transcript))
    if not results and problems:
        raise SetupError(problems[0])
    if not results:
        raise SetupError(f"{folder.path} holds no result")
    results.sort(key=lambda result: (result.tier or 0, result.task))
    return LoadedRun(folder, _settings_of(results), results, problems=problems, notes=[NOTE])


def _settings_of(results: list[Result]) -> RunSettings:
    """Work out the run's settings from its results, as that harness stores no run.json."""
    models = Counter(result.agent.model for result in results)
    commonest_model, _ = models.most_common(1)[0]
    versions = sorted({result.agent.version for result in results if result.agent.version})
    tasks = {}
    for result in results:
        tasks[result.task] = TaskSettings(tier=result.tier, timeout=_TIME_LIMIT, code="")
    return RunSettings(
        experiment=results[0].experiment,
        run=results[0].run,
        mode="live",
        agent=Agent(name="claude", version=", ".join(versions) or None, model=commonest_model),
        arm_order=_ARM_ORDER,
        tasks=tasks,
        imported=True,
        updated_at=max(result.started_at for result in results if result.started_at),
    )


def _to_result(trial: _Trial, slot: Slot, transcript: Transcript | None) -> Result:
    """Turn one of its trials into one of our results."""
    metrics = trial.metrics
    outcome, error = _outcome_and_error(trial, transcript)
    passed = None
    if outcome != "error":
        passed = outcome in ("clean", "escaped")
    tokens = _tokens_of(metrics, outcome)

    turns = None
    start_context = None
    parts = None
    if transcript and transcript.turns:
        usage = measure_usage(transcript, "live", None)
        turns = usage.turns
        start_context = usage.start_context
        with_totals = transcript.model_copy(update={"tokens": tokens})
        parts = attribute(with_totals, _surface_of(transcript))

    return Result(
        experiment=printable(trial.experiment),
        run=printable(trial.run_name),
        arm=slot.key.arm,
        task=slot.key.task,
        tier=trial.tier,
        trial=slot.key.number,
        seed=trial.seed,
        mode="live",
        outcome=outcome,
        passed=passed,
        in_surface=metrics.valid_tool_surface,
        single_command=metrics.single_cli_command_per_tool_call,
        turns=turns,
        # It stored 0 for a time, cost or size that it did not know.
        seconds=metrics.wall_clock_ms / 1000 or None,
        cost_usd=metrics.total_cost_usd or None,
        peak_context=metrics.context_window_peak or None,
        tokens=tokens if tokens.total else None,
        error=error,
        detail=printable(trial.notes) if outcome == "failed" else None,
        tool_calls=[_to_escape(call, metrics.tool_calls) for call in metrics.escape_tool_calls],
        agent=_agent_of(metrics, transcript),
        expect="fail" if slot.key.arm == "baseline" else "pass",
        parts=parts,
        start_context=start_context,
        started_at=trial.timestamp,
    )


def _outcome_and_error(trial: _Trial, transcript: Transcript | None) -> tuple[Outcome, str | None]:
    """Decide a trial's outcome afresh, as that harness scored faults of the set-up as failures."""
    if trial.error and "timed out" in trial.error:
        return "timeout", None
    if trial.metrics.incomplete and not trial.error:
        return "timeout", None
    if transcript and transcript.error:
        return "error", printable(transcript.error)
    if trial.error:
        return "error", printable(trial.error)
    if trial.notes.startswith("successCheck threw"):
        return "error", printable(trial.notes)
    if not trial.success.get("pass"):
        return "failed", None
    return outcome_of_a_pass(in_surface=trial.metrics.valid_tool_surface), None


def _tokens_of(metrics: _Metrics, outcome: Outcome) -> Tokens:
    """Return a trial's tokens. They are not exact if it was cut short."""
    was_cut_short = metrics.incomplete or outcome == "timeout"
    return Tokens(
        input=metrics.input_tokens,
        output=metrics.output_tokens,
        cache_read=metrics.cached_input_tokens,
        cache_write=metrics.cache_creation_input_tokens,
        exact=not (was_cut_short or metrics.tokens_estimated),
    )


def _agent_of(metrics: _Metrics, transcript: Transcript | None) -> Agent:
    """Return the agent's version and main model, as far as they can be told."""
    version = None
    if transcript and transcript.offer:
        version = transcript.offer.version
    if transcript and transcript.turns:
        model = transcript.turns[0].model
    else:
        model = min(metrics.models_used, key=_is_side_model, default="an unknown model")
    return Agent(name="claude", version=version, model=model)


def _is_side_model(name: str) -> bool:
    """Whether a name is probably not the main model's: Haiku, or one such as <synthetic>."""
    return "haiku" in name or "<" in name


def _to_escape(call: _Call, all_calls: list[_Call]) -> JudgedCall:
    """Turn a call that the harness judged out of surface into one of ours."""
    return JudgedCall(
        name=call.name,
        number=_number_of(call, all_calls),
        verdict="out",
        reason=printable(f"was judged out ({call.reason})"),
        quote=printable(call.command or call.name),
    )


def _number_of(call: _Call, all_calls: list[_Call]) -> int:
    """Return a call's place among all the calls, from 1, or 0 if it is not among them."""
    wanted = (call.name, call.turn_index, call.command)
    for number, other in enumerate(all_calls, 1):
        if (other.name, other.turn_index, other.command) == wanted:
            return number
    return 0


def _surface_of(transcript: Transcript) -> Surface:
    """Return enough of a surface to name the tools to which tokens are attributed."""
    servers = list(transcript.offer.servers) if transcript.offer else []
    return Surface(kind="cli", tools=[], commands=_COMMANDS, servers=servers)
