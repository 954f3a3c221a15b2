"""Going over a stored run again: to close what a killed pytest left, to recompute, to redact."""

from collections.abc import Iterator
from pathlib import Path

from .agents.hooks import Hooks, import_plugins
from .records.base import RULES_VERSION, SetupError
from .records.experiment import FILE_NAME, load_experiment
from .records.result import Result
from .records.run import RunSettings
from .records.surface import Surface
from .records.transcript import Transcript
from .scoring import measure
from .store.kept import redact_content
from .store.redaction import Redactor
from .store.run_folder import (
    RunFolder,
    Slot,
    read_if_whole,
    write_atomically,
    write_record,
)
from .store.transcripts import Lines, storable

NEVER_ENDED = "pytest was stopped or killed before the trial ended"


def stored_hooks(run: RunFolder, settings: RunSettings) -> Hooks:
    return Hooks(import_plugins(settings.plugins, run.path / (settings.source or ".")))


def close_pending(slot: Slot, surface: Surface, hooks: Hooks, why: str) -> None:
    """Store an attempt that never ended as an error, with what it spent. Hold the slot's lock."""
    blank = read_if_whole(slot.pending)
    if blank is None or slot.result.exists():
        slot.pending.unlink(missing_ok=True)
        return
    fields: dict[str, object] = {"error": why, "agent_started": slot.transcript.exists()}
    if slot.transcript.exists():
        fields |= measure(
            hooks.parse(Lines(slot.transcript)), surface, hooks, blank.mode, blank.agent
        )
    slot.write(Redactor({}).result(blank.model_copy(update=fields)))


def close_abandoned(run: RunFolder, why: str = NEVER_ENDED) -> None:
    """Close each attempt whose process is gone."""
    for slot in run.pending():
        with slot.lock(wait=False) as is_abandoned:
            if is_abandoned:
                settings = run.settings()
                surface = settings.arms[slot.key.arm].surface
                close_pending(slot, surface, stored_hooks(run, settings), why)


def take_prices(run: RunFolder) -> bool:
    """Put the experiment's prices in the run, if it has others now."""
    settings = run.settings()
    folder = run.path / (settings.source or ".")
    prices = load_experiment(folder).prices if (folder / FILE_NAME).is_file() else {}
    if not prices or prices == settings.agent.prices:
        return False
    agent = settings.agent.model_copy(update={"prices": prices})
    write_record(run.settings_file, settings.model_copy(update={"agent": agent}))
    return True


def take_todays_rules(run: RunFolder) -> bool:
    """Have the run judged by the current surface rules, if it began with earlier ones."""
    settings = run.settings()
    if settings.terms.rules_version == RULES_VERSION or settings.conftest_hooks:
        return False
    arms = {}
    for name, arm in settings.arms.items():
        surface = arm.surface.model_copy(update={"rules_version": RULES_VERSION})
        arms[name] = arm.model_copy(update={"surface": surface})
    write_record(run.settings_file, settings.model_copy(update={"arms": arms}))
    return True


def recompute(run: RunFolder, chosen: list[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Derive measures and verdicts again. Yields each result before and after, or with None
    if its transcript is not whole. Checks cannot run again, so `passed` stands."""
    settings = run.settings()
    if settings.conftest_hooks:
        raise SetupError(
            f"{run.path} was judged by hooks that only pytest loads: move them to a module, name "
            f"it in `plugins` in run.json, and set `conftest_hooks` there to false"
        )
    hooks, prices = stored_hooks(run, settings), settings.agent.prices
    for slot in (run.slot(result.key) for result in chosen if result.agent_started):
        with slot.lock():
            if (old := slot.read()) is None:
                continue
            transcript = hooks.parse(Lines(slot.transcript)) if slot.transcript.exists() else None
            if transcript is None or not _is_whole(transcript, old):
                yield old, None
                continue
            agent = old.agent.model_copy(update={"prices": prices})
            fields = measure(transcript, settings.arms[old.arm].surface, hooks, old.mode, agent)
            fields["agent"] = agent
            # A use can show only in output that was withheld from the stored transcript.
            fields["used"] = sorted({*fields["used"], *(old.used or [])})
            if transcript.error and old.outcome != "error":
                fields |= {
                    "outcome": "error",
                    "error": transcript.error,
                    "passed": None,
                    "score": None,
                }
            elif old.passed:
                fields["outcome"] = "clean" if fields["in_surface"] else "escaped"
            new = Redactor({}).result(old.model_copy(update=fields))
            if new != old:
                slot.write(new)
            yield old, new


def _is_whole(transcript: Transcript, result: Result) -> bool:
    had_an_end = result.passed is not None and result.outcome != "timeout"
    agent_told_cost = result.cost_usd is not None and not (result.agent.prices or result.agent.free)
    lost_cost = agent_told_cost and transcript.cost_usd is None
    lost_its_end = (had_an_end or lost_cost) and not transcript.ending
    return not lost_its_end and len(transcript.tool_calls) >= len(result.tool_calls)


def redact_run(run: RunFolder, redactor: Redactor) -> Iterator[Path]:
    """Redact every stored file again. Yields each one that changed."""
    settings, hooks = run.settings(), Hooks()
    if busy := next(run.pending(), None):
        raise SetupError(f"{busy.key} is under way in {run.path}: wait for it to end")
    results = {*(slot.result for slot in run.slots()), *run.attempt_files()}
    for file in sorted(run.path.rglob("*")):
        part, *inside = file.relative_to(run.path).parts
        if file.is_symlink() or not file.is_file() or part in (".work", "run.json"):
            continue
        is_stream = part == "transcripts" or (part == "attempts" and len(inside) == 5)
        if file in results and (result := read_if_whole(file)):
            if (cleaned := redactor.result(result)) != result:
                write_record(file, cleaned)
                yield file
        elif is_stream and file.suffix == ".jsonl" and inside[0] in settings.arms:
            scrub = hooks.scrubber(settings.arms[inside[0]].surface)
            lines = filter(None, (storable(line, scrub, redactor) for line in Lines(file)))
            if write_atomically(file, (f"{line}\n".encode() for line in lines)):
                yield file
        elif (content := redact_content(before := file.read_bytes(), redactor)) != before:
            write_atomically(file, [content or b"[withheld: this binary file held a credential]\n"])
            yield file
