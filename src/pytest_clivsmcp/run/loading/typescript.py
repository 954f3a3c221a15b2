"""A run of the TypeScript cli-vs-mcp harness, read as it is and never written to."""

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


class _Theirs(Record):
    model_config = ConfigDict(alias_generator=to_camel)


class _Call(_Theirs):
    name: str
    turn_index: int = 0
    command: str | None = None
    reason: str = "is outside the surface"


class _Metrics(_Theirs):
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


class _Trial(_Theirs):
    experiment: str
    run_name: str
    task_id: str
    tier: int | None = None
    timestamp: AwareDatetime
    seed: str = ""
    metrics: _Metrics
    success: dict[str, Any]
    error: str | None = None


def is_typescript_run(path: Path) -> bool:
    return any(b'"taskId"' in file.read_bytes() for file in path.glob("results/*/*/*.json"))


def load_typescript_run(folder: RunFolder, hooks: Hooks) -> LoadedRun:
    results, problems = [], []
    for slot in folder.slots():
        try:
            trial = read_record(slot.result, _Trial)
        except Damaged as error:
            problems.append(str(error))
        else:
            transcript = hooks.parse(Lines(slot.transcript)) if slot.transcript.is_file() else None
            results.append(_result(trial, slot, transcript))
    if not results:
        raise SetupError(problems[0] if problems else f"{folder.path} holds no result")
    results.sort(key=lambda result: (result.tier or 0, result.task))
    models = Counter(result.agent.model for result in results)
    versions = sorted({result.agent.version for result in results if result.agent.version})
    settings = RunSettings(
        experiment=results[0].experiment,
        run=results[0].run,
        mode="live",
        agent=Agent(
            name="claude", version=", ".join(versions) or None, model=models.most_common(1)[0][0]
        ),
        arm_order=_ARM_ORDER,
        tasks={r.task: TaskSettings(tier=r.tier, timeout=_TIME_LIMIT, code="") for r in results},
        imported=True,
        updated_at=max(result.started_at for result in results if result.started_at),
    )
    return LoadedRun(folder, settings, results, problems=problems, notes=[NOTE])


def _outcome(trial: _Trial, transcript: Transcript | None) -> tuple[Outcome, str | None]:
    """That harness scored faults of the set-up as failures of the agent."""
    notes = str(trial.success.get("notes") or "")
    if "timed out" in (trial.error or "") or (trial.metrics.incomplete and not trial.error):
        return "timeout", None
    crash = notes if notes.startswith("successCheck threw") else None
    if error := (transcript and transcript.error) or trial.error or crash:
        return "error", printable(error)
    if not trial.success.get("pass"):
        return "failed", None
    return outcome_of_a_pass(in_surface=trial.metrics.valid_tool_surface), None


def _result(trial: _Trial, slot: Slot, transcript: Transcript | None) -> Result:
    metrics = trial.metrics
    outcome, error = _outcome(trial, transcript)
    cut_short = metrics.incomplete or outcome == "timeout"
    tokens = Tokens(
        input=metrics.input_tokens,
        output=metrics.output_tokens,
        cache_read=metrics.cached_input_tokens,
        cache_write=metrics.cache_creation_input_tokens,
        exact=not (cut_short or metrics.tokens_estimated),
    )
    streamed: dict[str, Any] = {}
    if transcript and transcript.turns:
        measured = measure_usage(transcript, "live", None)
        streamed = {"turns": measured.turns, "start_context": measured.start_context}
        whole = transcript.model_copy(update={"tokens": tokens})
        streamed["parts"] = attribute(whole, _surface(transcript))
    main_models = [turn.model for turn in transcript.turns] if transcript else []
    main_models += sorted(metrics.models_used, key=lambda name: "haiku" in name or "<" in name)
    offer = transcript and transcript.offer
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
        passed=None if outcome == "error" else outcome in ("clean", "escaped"),
        in_surface=metrics.valid_tool_surface,
        single_command=metrics.single_cli_command_per_tool_call,
        seconds=metrics.wall_clock_ms / 1000 or None,
        cost_usd=metrics.total_cost_usd or None,  # it stored 0 for a cost that it did not know
        error=error,
        detail=printable(str(trial.success.get("notes") or "")) if outcome == "failed" else None,
        tokens=tokens if tokens.total else None,
        tool_calls=[_escape(call, metrics.tool_calls) for call in metrics.escape_tool_calls],
        agent=Agent(
            name="claude",
            version=offer and offer.version,
            model=next(iter(main_models), "an unknown model"),
        ),
        expect="fail" if slot.key.arm == "baseline" else "pass",
        peak_context=metrics.context_window_peak or None,
        started_at=trial.timestamp,
        **streamed,
    )


def _escape(call: _Call, calls: list[_Call]) -> JudgedCall:
    places = [(each.name, each.turn_index, each.command) for each in calls]
    place = (call.name, call.turn_index, call.command)
    return JudgedCall(
        name=call.name,
        number=places.index(place) + 1 if place in places else 0,
        verdict="out",
        reason=printable(f"was judged out ({call.reason})"),
        quote=printable(call.command or call.name),
    )


def _surface(transcript: Transcript) -> Surface:
    """Enough to name tools by: the harness had these two CLIs."""
    servers = list(transcript.offer.servers) if transcript.offer else []
    return Surface(kind="cli", tools=[], commands=["playwright-cli", "gh"], servers=servers)
