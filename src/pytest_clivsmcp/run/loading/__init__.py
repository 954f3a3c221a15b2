"""Reading a run's folder into memory, for reports and comparisons.

Start with `load_run`, which returns a `LoadedRun`. It also reads the runs of the TypeScript
cli-vs-mcp harness, through `typescript`. `narrowing` applies a report's filters to a loaded run.
"""

from pathlib import Path

from ...agents.hooks import Hooks
from ...records.result import Result
from ...records.run import RunSettings
from ...records.tools import ACCOUNT_VERSION
from ...scoring.tool_use import account_for_tools
from ...store.run_folder import RunFolder
from ...store.transcripts import Lines
from ..abandoned import abandoned_results
from .loaded import LoadedRun
from .narrowing import narrow_run
from .typescript import is_typescript_run, load_typescript_run

__all__ = ["LoadedRun", "counted_by_tool", "kind_of", "load_run", "narrow_run"]


def load_run(path: Path) -> LoadedRun:
    """Read the run in a folder. Results that cannot be used are named in its `problems`.

    It writes nothing and imports no plugin, so that anyone's run is safe to open.
    """
    is_ours = (path / "run.json").is_file()
    if not is_ours and is_typescript_run(path):
        return load_typescript_run(RunFolder(path.resolve()), Hooks())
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


def counted_by_tool(run: LoadedRun) -> list[Result]:
    """Return the results. One that has no count by tool gets it from its transcript, if whole."""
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
