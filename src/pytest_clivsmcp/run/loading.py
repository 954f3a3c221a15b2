"""Reading a stored run without pytest: its results, its plugins, and the trials that never ended.

Start with `load_run`. It also reads the runs of the TypeScript cli-vs-mcp harness, whose code is at
the end.

Importing a plugin runs its code. So a command that only reads a run never imports what run.json
names: the run may be someone else's.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, ConfigDict
from pydantic.alias_generators import to_camel

from .._util.text import printable
from ..agents.hooks import Hooks, import_plugins
from ..config.experiment import EXPERIMENT_FILE, load_experiment
from ..records.base import Record, SetupError
from ..records.result import Agent, JudgedCall, Outcome, Result
from ..records.run import Opinion, RunSettings, TaskSettings
from ..records.surface import Surface
from ..records.tools import ACCOUNT_VERSION
from ..records.transcript import Tokens, Transcript
from ..scoring.measures import judge_calls, measure_usage
from ..scoring.results import error_outcome, fill_in, outcome_of_a_pass
from ..scoring.tool_use import account_for_tools
from ..scoring.turns import attribute
from ..store.files import Damaged, read_record
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, Slot, read_if_whole
from ..store.transcripts import Lines

NEVER_ENDED = "pytest was stopped or killed before the trial ended"


@dataclass(frozen=True)
class LoadedRun:
    """What a report needs of a run.

    Attributes:
        results: Each keeps only those of its calls that were not in surface, or were chained.
        earlier: Attempts that were done again. None stands for one whose file is damaged.
        problems: What was left out, and why.
        notes: What a reader must know about the rest.
        opinions: Every call to the judge. None stands for one whose file is damaged.
    """

    folder: RunFolder
    settings: RunSettings
    results: list[Result]
    earlier: list[Result | None] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    opinions: list[Opinion | None] = field(default_factory=list)


def load_run(path: Path) -> LoadedRun:
    """Read the run in a folder. Results that cannot be used are named in its `problems`.

    It writes nothing and imports no plugin, so that anyone's run is safe to open.
    """
    is_ours = (path / "run.json").is_file()
    if not is_ours and any(b'"taskId"' in f.read_bytes() for f in path.glob("results/*/*/*.json")):
        return _load_typescript_run(RunFolder(path.resolve()))
    folder = RunFolder.open(path)
    settings = folder.settings()
    # These come first, so that a trial that ends meanwhile is not missed.
    abandoned = map(_for_analysis, abandoned_results(folder, settings))
    stored_results, problems = folder.results(_for_analysis)
    stored_keys = {result.key for result in stored_results}
    stored_results += [result for result in abandoned if result.key not in stored_keys]

    run_kind = kind_of(settings)
    results = []
    for result in stored_results:
        if kind_of(result) == run_kind:
            is_outdated = result.tool_use is not None and result.tool_use.version < ACCOUNT_VERSION
            # A replay's account holds corrections that its transcript does not.
            if is_outdated and result.mode != "replay":
                result = _counted_again(result, folder, settings)
            results.append(result)
        else:
            problems.append(f"{result.key} is a {kind_of(result)} result in a {run_kind} run")
    notes = []
    if settings.shards:
        notes.append(f"Part of a run: only shard {', '.join(settings.shards)}.")
    return LoadedRun(
        folder=folder,
        settings=settings,
        results=results,
        earlier=folder.earlier_attempts(),
        problems=problems,
        notes=notes,
        opinions=folder.opinions(),
    )


def kind_of(record: Result | RunSettings) -> str:
    """Name the mode, design and back end, as in "live deployed github:real".

    Figures of different kinds are never pooled or compared.
    """
    words: list[str] = [record.mode]
    if record.design == "deployed":
        words.append("deployed")
    if record.backend:
        words.append(record.backend)
    return " ".join(words)


def _for_analysis(result: Result) -> Result:
    """Drop the checks, and the calls that were in surface and not chained.

    Those calls are most of a large run's memory, and no figure needs them.
    """
    calls = [call for call in result.tool_calls if call.verdict != "in" or not call.single]
    return result.model_copy(update={"tool_calls": calls, "checks": []})


def counted_by_tool(run: LoadedRun) -> list[Result]:
    """Return the results, with the calls counted by tool wherever a whole transcript allows."""
    return [
        result if result.tool_use else _counted_again(result, run.folder, run.settings)
        for result in run.results
    ]


def _counted_again(result: Result, folder: RunFolder, settings: RunSettings) -> Result:
    """Count a result's calls by tool from its transcript. Without a whole one, change nothing."""
    file = folder.slot(result.key).transcript
    arm = settings.arms.get(result.arm)
    if arm is None or not file.is_file():
        return result
    transcript = Hooks().parse(Lines(file))
    has_every_turn = bool(transcript.turns) and len(transcript.turns) == result.turns
    if transcript.ending != "completed" and not has_every_turn:
        return result
    account = account_for_tools(transcript, arm.surface, result.agent, result.cost_usd)
    return result.model_copy(update={"tool_use": account})


def narrow_run(run: LoadedRun, tiers: Collection[int], *, single_cli_command: bool) -> LoadedRun:
    """Return the run as a report's options ask to see it. With no `tiers`, all are kept."""
    if tiers:
        run = _only_tiers(run, tiers)
    if single_cli_command and not run.settings.single_cli_command:
        results = [_held_to_one_command(result) for result in run.results]
        note = "A shell call of more than one plain command counts as an escape here."
        run = dataclasses.replace(run, results=results, notes=[*run.notes, note])
    return run


def _only_tiers(run: LoadedRun, tiers: Collection[int]) -> LoadedRun:
    """Return the run without the results, attempts and planned trials of other tiers."""
    known_tiers = {result.tier for result in run.results if result.tier is not None}
    absent_tiers = set(tiers) - known_tiers
    if absent_tiers:
        known = ", ".join(map(str, sorted(known_tiers))) or "none"
        raise SetupError(
            f"{run.folder.path} has no tier {min(absent_tiers)}: its tiers are {known}"
        )
    tasks = {name for name, task in run.settings.tasks.items() if task.tier in tiers}
    planned = {}
    for arm, counts in run.settings.planned.items():
        planned[arm] = {task: count for task, count in counts.items() if task in tasks}
    return dataclasses.replace(
        run,
        settings=run.settings.model_copy(update={"planned": planned}),
        results=[result for result in run.results if result.tier in tiers],
        earlier=[attempt for attempt in run.earlier if attempt and attempt.tier in tiers],
        notes=[*run.notes, f"Only tier {', '.join(map(str, sorted(set(tiers))))}."],
    )


def _held_to_one_command(result: Result) -> Result:
    """Return the result as it would be if chained shell calls were out of surface."""
    if result.single_command is not False:
        return result
    outcome = result.outcome
    if result.got_it_right:
        outcome = outcome_of_a_pass(in_surface=False)
    # Of the calls that are in surface, a loaded run keeps only the chained ones.
    chained = {"verdict": "out", "reason": "is more than one plain command"}
    calls = [
        call.model_copy(update=chained) if call.verdict == "in" else call
        for call in result.tool_calls
    ]
    return result.model_copy(update={"in_surface": False, "outcome": outcome, "tool_calls": calls})


def experiment_folder(run: RunFolder, settings: RunSettings) -> Path:
    """Return where the run says that its experiment is. There may be nothing there."""
    return (run.path / (settings.source or ".")).resolve()


def stored_hooks(run: RunFolder, settings: RunSettings) -> Hooks:
    """Load the plugins that a run was made with, for a command that goes on with its work."""
    return Hooks(import_plugins(settings.plugins, experiment_folder(run, settings)))


def is_own_run(run: RunFolder, settings: RunSettings) -> bool:
    """Say whether the run is this user's, and still lies where it was made, by its experiment."""
    folder = experiment_folder(run, settings)
    came_with_the_run = folder.is_relative_to(run.path)
    if came_with_the_run or not (folder / EXPERIMENT_FILE).is_file():
        return False
    return run.settings_file.stat().st_uid == os.getuid()


def hooks_for_reading(run: RunFolder, settings: RunSettings) -> Hooks:
    """Return the built-in hooks, with the experiment's plugins if it is in the current project.

    Those are the plugins that pytest would load here. They come from experiment.toml.
    """
    folder = experiment_folder(run, settings)
    here = Path.cwd()
    in_this_project = folder.is_relative_to(here) or here.is_relative_to(folder)
    if not (settings.plugins and in_this_project and is_own_run(run, settings)):
        return Hooks()
    try:
        return Hooks(import_plugins(load_experiment(folder).plugins, folder))
    except SetupError:  # the run can be read without them
        return Hooks()


def close_abandoned(run: RunFolder, reason: str = NEVER_ENDED) -> None:
    """Store the result of each attempt that has a pending result and no living process."""
    for slot in run.pending():
        with slot.lock(wait=False) as is_abandoned:
            if is_abandoned:
                settings = run.settings()
                surface = settings.arms[slot.key.arm].surface
                close_pending(slot, surface, stored_hooks(run, settings), reason)


def abandoned_results(run: RunFolder, settings: RunSettings) -> list[Result]:
    """Work out what `close_abandoned` would store, but write nothing and import no plugin."""
    results = []
    for slot in run.pending():
        if slot.key.arm in settings.arms and not slot.is_locked():
            result = _result_of(slot, settings.arms[slot.key.arm].surface, Hooks(), NEVER_ENDED)
            if result is not None:
                results.append(result)
    return results


def close_pending(slot: Slot, surface: Surface, hooks: Hooks, reason: str) -> None:
    """Store the result of the slot's unfinished attempt, if any. The caller holds its lock."""
    result = _result_of(slot, surface, hooks, reason)
    if result is None:
        slot.pending.unlink(missing_ok=True)
        slot.spending.unlink(missing_ok=True)
        return
    slot.write(result)


def _result_of(slot: Slot, surface: Surface, hooks: Hooks, reason: str) -> Result | None:
    """Return the result of an attempt whose process died, or None if the slot has no such attempt.

    Unless the attempt had been scored by then, that is an error with its transcript's totals.
    """
    pending = read_if_whole(slot.pending)
    if pending is None or slot.result.exists():
        return None
    was_scored = pending.outcome != "error" or pending.error is not None
    if was_scored:
        return pending
    result = fill_in(pending, error_outcome(reason), agent_started=slot.transcript.exists())
    if result.agent_started:
        # A plugin that fails on half a transcript must not block the run for good.
        with suppress(Exception):
            transcript = hooks.parse(Lines(slot.transcript))
            usage = measure_usage(transcript, result.mode, result.agent, result.started_at)
            result = fill_in(result, usage)
            result = fill_in(result, judge_calls(transcript, surface, hooks.classify))
    return Redactor({}).result(result)


class _CamelCaseRecord(Record):
    """A record of the TypeScript harness."""

    model_config = ConfigDict(alias_generator=to_camel)


class _Call(_CamelCaseRecord):
    """One tool call. `reason` says why it was out of surface, if it was."""

    name: str
    turn_index: int = 0
    command: str | None = None
    reason: str = "is outside the surface"


class _Metrics(_CamelCaseRecord):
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
        return str(self.success.get("notes") or "")


def _load_typescript_run(folder: RunFolder) -> LoadedRun:
    hooks = Hooks()
    results = []
    problems = []
    for slot in folder.slots():
        try:
            trial = read_record(slot.result, _Trial)
        except Damaged as error:
            problems.append(str(error))
            continue
        transcript = hooks.parse(Lines(slot.transcript)) if slot.transcript.is_file() else None
        results.append(_to_result(trial, slot, transcript))
    if not results:
        raise SetupError(problems[0] if problems else f"{folder.path} holds no result")
    results.sort(key=lambda result: (result.tier or 0, result.task))
    note = (
        "Read from the TypeScript cli-vs-mcp harness, with its own checks and verdicts. It counted "
        "events as turns, so turns are known only for trials that have a transcript."
    )
    return LoadedRun(folder, _settings_of(results), results, problems=problems, notes=[note])


def _settings_of(results: list[Result]) -> RunSettings:
    """Work out the run's settings from its results, as that harness stores no run.json."""
    models = Counter(result.agent.model for result in results)
    commonest_model, _ = models.most_common(1)[0]
    versions = sorted({result.agent.version for result in results if result.agent.version})
    # It gave every task the same time limit.
    tasks = {each.task: TaskSettings(tier=each.tier, timeout=240, code="") for each in results}
    return RunSettings(
        experiment=results[0].experiment,
        run=results[0].run,
        mode="live",
        agent=Agent(name="claude", version=", ".join(versions) or None, model=commonest_model),
        arm_order=["baseline", "skill", "mcp"],
        tasks=tasks,
        imported=True,
        updated_at=max(result.started_at for result in results if result.started_at),
    )


def _to_result(trial: _Trial, slot: Slot, transcript: Transcript | None) -> Result:
    metrics = trial.metrics
    outcome, error = _outcome_and_error(trial, transcript)
    was_cut_short = metrics.incomplete or outcome == "timeout"
    tokens = Tokens(
        input=metrics.input_tokens,
        output=metrics.output_tokens,
        cache_read=metrics.cached_input_tokens,
        cache_write=metrics.cache_creation_input_tokens,
        exact=not (was_cut_short or metrics.tokens_estimated),
    )

    turns = None
    start_context = None
    parts = None
    if transcript and transcript.turns:
        usage = measure_usage(transcript, "live", None)
        turns = usage.turns
        start_context = usage.start_context
        # This is enough of a surface to name the tools that the harness tested.
        servers = list(transcript.available_tools.servers) if transcript.available_tools else []
        surface = Surface(kind="cli", tools=[], commands=["playwright-cli", "gh"], servers=servers)
        parts = attribute(transcript.model_copy(update={"tokens": tokens}), surface)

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
        turns=turns,
        # It stored 0 for a time, cost or size that it did not know.
        seconds=metrics.wall_clock_ms / 1000 or None,
        cost_usd=metrics.total_cost_usd or None,
        peak_context=metrics.context_window_peak or None,
        tokens=tokens if tokens.total else None,
        error=error,
        detail=printable(trial.notes) if outcome == "failed" else None,
        tool_calls=_escapes(metrics),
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


def _agent_of(metrics: _Metrics, transcript: Transcript | None) -> Agent:
    version = None
    if transcript and transcript.available_tools:
        version = transcript.available_tools.version
    if transcript and transcript.turns:
        model = transcript.turns[0].model
    else:
        # Haiku, or a name such as <synthetic>, is probably not the main model.
        likely = [name for name in metrics.models_used if "haiku" not in name and "<" not in name]
        model = next(iter(likely or metrics.models_used), "an unknown model")
    return Agent(name="claude", version=version, model=model)


def _escapes(metrics: _Metrics) -> list[JudgedCall]:
    """Return the calls that it judged out of surface. One that it did not list has the number 0."""
    all_calls = [(call.name, call.turn_index, call.command) for call in metrics.tool_calls]
    escapes = []
    for call in metrics.escape_tool_calls:
        key = (call.name, call.turn_index, call.command)
        escape = JudgedCall(
            name=call.name,
            number=all_calls.index(key) + 1 if key in all_calls else 0,
            verdict="out",
            reason=printable(f"was judged out ({call.reason})"),
            quote=printable(call.command or call.name),
        )
        escapes.append(escape)
    return escapes
