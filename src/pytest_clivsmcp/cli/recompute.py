"""`clivsmcp recompute`: score a run's stored transcripts again."""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..agents.definitions import names_only
from ..agents.hooks import Hooks
from ..config.experiment import EXPERIMENT_FILE, load_experiment
from ..records.base import RULES_VERSION, SetupError
from ..records.result import Result
from ..records.run import RunSettings
from ..records.transcript import Transcript
from ..report.document import Report
from ..run.loading import experiment_folder, load_run, stored_hooks
from ..scoring.measures import judge_calls, measure_usage
from ..scoring.results import fill_in, outcome_of_a_pass, refusal_outcome
from ..scoring.tool_use import account_for_tools
from ..store.files import write_record
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, read_if_whole
from ..store.transcripts import Lines
from . import ABOUT_ARM, ABOUT_SURFACE
from .arguments import add_names, add_run, add_tiers, choose_arms, open_run, refuse_replay

SUMMARY = "derive measures and verdicts again from transcripts"
DESCRIPTION = (
    "Work out each trial's tokens and cost again from its stored transcript, and whether the agent "
    "stayed in the arm's surface. No agent is started, and the tasks' checks are not run again. "
    "When it covers the whole run, the run also takes the experiment's present `prices`. "
    f"{ABOUT_ARM} {ABOUT_SURFACE}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_names(parser, "--arm", "only these arms")
    add_tiers(parser)


def main(arguments: argparse.Namespace) -> int:
    """Return 1 if any trial could not be read."""
    run = open_run(arguments.run)
    settings = run.settings()
    refuse_replay(settings)
    arms = choose_arms(arguments.arm, list(settings.arms))
    results, problems = run.results()
    chosen = [result for result in results if result.arm in arms]
    if arguments.tier:
        chosen = [result for result in chosen if result.tier in arguments.tier]

    # Prices and rules belong to the whole run, so they change only if every result follows.
    is_whole_run = len(chosen) == len(results)
    rules_change = any(arm.surface.rules_version != RULES_VERSION for arm in settings.arms.values())
    if rules_change and not is_whole_run:
        raise SetupError(
            f"{arguments.run} was judged by another release's surface rules, and its trials must "
            "all have the same: leave out --arm and --tier"
        )
    if is_whole_run and _take_prices(run):
        print("the run now has the experiment's `prices`")

    recomputed_count = 0
    changed_count = 0
    for old, new in _recompute(run, chosen):
        if new is None:
            problems.append(f"{old.key} is left as it was: its transcript is missing or cut short")
            continue
        recomputed_count += 1
        if new != old:
            changed_count += 1
        if new.outcome != old.outcome:
            print(f"{old.key}: {old.outcome} -> {new.outcome}")
    if rules_change:
        _note_todays_rules(run)
        print("the run now has today's surface rules")
    if changed_count:
        Report(load_run(run.path)).write_in_folder([])  # rebuilds the report files that exist

    for problem in problems:
        print(problem)
    print(f"recomputed {plural(recomputed_count, 'trial')}: {changed_count} changed")
    return 1 if problems else 0


def _take_prices(run: RunFolder) -> bool:
    """Copy the experiment's present `prices` into run.json. Return whether that changed it."""
    settings = run.settings()
    folder = experiment_folder(run, settings)
    if not (folder / EXPERIMENT_FILE).is_file():
        return False
    prices = load_experiment(folder).prices
    if not prices or prices == settings.agent.prices:
        return False
    agent = settings.agent.model_copy(update={"prices": prices})
    write_record(run.settings_file, settings.model_copy(update={"agent": agent}))
    return True


def _note_todays_rules(run: RunFolder) -> None:
    """Say in run.json that every call has been judged again."""
    settings = run.settings()
    arms = {}
    for name, arm in settings.arms.items():
        surface = arm.surface.model_copy(update={"rules_version": RULES_VERSION})
        arms[name] = arm.model_copy(update={"surface": surface})
    write_record(run.settings_file, settings.model_copy(update={"arms": arms}))


def _recompute(run: RunFolder, chosen: list[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Score the chosen results again, store them, and yield each as it was and as it now is.

    The second is None if the transcript is missing or cut short. Checks cannot run again, so
    whether a trial passed them does not change.
    """
    settings = run.settings()
    if settings.conftest_hooks:
        raise SetupError(
            f"{run.path} was judged by hooks that only pytest loads: move them to a module, name "
            f"it in `plugins` in run.json, and set `conftest_hooks` there to false"
        )
    hooks = stored_hooks(run, settings)
    for result in chosen:
        slot = run.slot(result.key)
        with slot.lock():
            for file in slot.attempt_files():  # earlier attempts count as money spent
                if old := read_if_whole(file):
                    new = _scored_again(old, file.with_name("transcript.jsonl"), settings, hooks)
                    if new is not None and new != old:
                        write_record(file, new)
            old = slot.read()
            if old is None or not (old.agent_started or slot.transcript.exists()):
                continue
            new = _scored_again(old, slot.transcript, settings, hooks)
            if new is not None and new != old:
                slot.write(new)
            yield old, new


def _scored_again(old: Result, file: Path, settings: RunSettings, hooks: Hooks) -> Result | None:
    """Return the result as the transcript in this file gives it, or None if that is not whole."""
    if not file.exists():
        return None
    transcript = hooks.parse(Lines(file))
    if not _is_whole(transcript, old):
        return None
    agent = old.agent.model_copy(update={"prices": settings.agent.prices})
    usage = measure_usage(transcript, old.mode, agent, old.started_at)
    surface = settings.arms[old.arm].surface
    calls = judge_calls(transcript, surface, hooks.classify)
    # A use can show only in output that was withheld from the stored transcript.
    used = set(calls.used).union(old.used or [])
    calls = dataclasses.replace(calls, used=sorted(used))
    tool_use = account_for_tools(transcript, surface, agent, usage.cost_usd)
    # A transcript shows that the agent started, whatever the result says.
    result = fill_in(old, usage, calls, agent=agent, tool_use=tool_use, agent_started=True)
    if transcript.available_tools is not None and not settings.definitions_for(old):
        tool_list = names_only(transcript.available_tools, surface)
        result = fill_in(result, definitions=tool_list)
    return Redactor({}).result(_with_revised_outcome(result, transcript))


def _with_revised_outcome(result: Result, transcript: Transcript) -> Result:
    """Keep the outcome, unless the transcript shows an error, a refusal or an escape afresh."""
    if transcript.ending == "refused" and not transcript.error and not result.passed:
        return fill_in(result, refusal_outcome())
    if transcript.error and result.outcome != "error":
        return fill_in(result, outcome="error", error=transcript.error, passed=None, score=None)
    if result.passed:
        return fill_in(result, outcome=outcome_of_a_pass(in_surface=bool(result.in_surface)))
    return result


def _is_whole(transcript: Transcript, result: Result) -> bool:
    """Whether the transcript still holds all that the result was made from."""
    if len(transcript.tool_calls) < len(result.tool_calls):
        return False
    if transcript.ending:
        return True
    # It has no last event. That is a loss only if the result shows that it once had one.
    ran_to_its_end = result.passed is not None and result.outcome != "timeout"
    tokens_left = transcript.tokens.total if transcript.tokens else 0
    lost_tokens = result.tokens is not None and (
        tokens_left < result.tokens.total or result.tokens.exact
    )
    return not (ran_to_its_end or lost_tokens)
