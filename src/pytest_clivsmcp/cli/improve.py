"""`clivsmcp improve`: have a model propose changes to a tool's text, and test the best one once.

The steps are: plan, ask for proposals, try them on the tasks that the model saw, and test the best
on the tasks that were held back. `analysis/improvement.py` makes the decisions, and
`report/proposals.py` has the prompt and the wording of the outcome.

All that is paid for is stored as it happens, so the same command goes on where it stopped. "try"
and "test" are two ordinary runs beside the first, and the rest is in RUN/improve/ARM/.
"""

import argparse
import dataclasses
import itertools
import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import tomli_w

from .._util.locks import locked
from .._util.signals import interrupt_on_termination
from .._util.text import for_terminal, one_line, plural
from ..agents.launch import Preparation, Readiness
from ..analysis.answer import FEWEST_PAIRS
from ..analysis.improvement import Conclusion, Plan, best_proposal, conclude
from ..analysis.results import by_arm, by_task, missing_trials
from ..analysis.spend import DEFAULT_BUDGET, charged
from ..config.arm import VariantKeys
from ..config.experiment import Experiment, load_experiment
from ..config.task_file import TaskFolder, task_name
from ..records.base import FORMAT, Record, SetupError
from ..records.run import is_judged
from ..records.transcript import Tokens
from ..report import figures
from ..report.blocks import wrap
from ..report.document import Report
from ..report.proposals import Change, ToolText, describe_test, errors_in, observed_use
from ..run.digests import digest
from ..run.loading import LoadedRun, counted_by_tool, experiment_folder, is_own_run, load_run
from ..store.files import read_record, write_atomically, write_record
from . import ABOUT_ARM
from .arguments import add_program_options, add_run, choose_arms, dollars, open_experiment, open_run
from .arms import build_preparation, load_hooks
from .further_trials import options_like, run_pytest, tell
from .judge import asker_for

SUMMARY = "have a model improve what agents are told about a tool, and prove it"
DESCRIPTION = (
    "Have a live run's own agent propose small changes to an arm's skill, instructions or tool "
    "descriptions, and test the best one against the original on tasks that it has not seen. This "
    "calls a model with your credentials. It edits none of your files. Exits with 0 whatever the "
    f"outcome, and with 1 if it must be resumed. {ABOUT_ARM}"
)

# The plan may use this share. The rest is for trials that cost more than the first run's.
_SHARE_OF_BUDGET = 0.8
_PROMPT_CHARACTERS = 120_000
_STAGES = ("try", "test")
_OVER_BUDGET = "the budget is reached, so give a higher one to go on"


class Proposal(Record):
    """One call to the model. It is stored before the call, so that a killed one counts as spent."""

    change: Change | None = None
    problem: str | None = None
    cost_usd: float | None = None
    tokens: Tokens | None = None

    agent_started: ClassVar[bool] = True  # for `charged`, which also takes results

    @property
    def was_answered(self) -> bool:
        return bool(self.change or self.problem)


class Progress(Plan):
    """The plan, and how far it has got.

    Attributes:
        text: A hash of what is being improved.
        run: The first run's name when the loop began. The loop's runs are named after it.
    """

    format: int = FORMAT
    text: str = ""
    run: str = ""
    proposals: list[Proposal] = []
    chosen: str | None = None


class _Unfinished(Exception):
    """The loop has stopped before its outcome, and can be resumed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--arm", help="the arm to improve (default: the one that the report recommends)"
    )
    parser.add_argument(
        "--budget",
        type=dollars,
        default=DEFAULT_BUDGET,
        metavar="USD",
        help="the most to spend in all, over every resumption (default: $25)",
    )
    parser.add_argument(
        "--pairs",
        type=int,
        default=40,
        metavar="N",
        help="about the most pairs in the test; the other steps shrink with it (default: 40)",
    )
    parser.add_argument("-n", "--workers", type=int, default=1, help="trials to run at once")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_program_options(parser)
    parser.set_defaults(agent=None, model=None)  # they are the run's


def main(arguments: argparse.Namespace) -> int:
    if arguments.pairs < FEWEST_PAIRS or arguments.workers < 1:
        raise SetupError(f"--pairs must be at least {FEWEST_PAIRS}, and --workers at least 1")
    loop = _Loop(arguments)
    with interrupt_on_termination(), locked(loop.folder / "lock", wait=False) as is_ours:
        if not is_ours:
            raise SetupError(f"another command is improving {loop.arm} in this run")
        outcome = loop.run()
    if arguments.json:
        print(json.dumps(outcome, indent=1))
    else:
        if outcome["change"]:
            print("\n".join(map(for_terminal, outcome["change"].splitlines())), end="\n\n")
        print("\n".join(wrap(outcome["sentence"])))
        for label, path in outcome["files"].items():
            print(f"{label}: {path}")
    return 0 if outcome["finished"] else 1


class _Loop:
    """The improvement of one arm of one run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._run = load_run(open_run(arguments.run).path)
        folder, settings = self._run.folder, self._run.settings
        if settings.mode != "live" or settings.rerecords:
            raise SetupError(
                f"{arguments.run} is not a live run, so it shows nothing about a model"
            )
        if not is_own_run(folder, settings):
            raise SetupError(
                f"{arguments.run} is not beside its experiment, whose tasks are needed"
            )
        self._experiment = open_experiment(experiment_folder(folder, settings), settings.design)
        # "custom" is a plugin that stands in for the default agent.
        self._agent = None if settings.agent.name == "custom" else settings.agent.name
        # The value of --clivsmcp-dir with which the first run was stored, if there was one.
        runs = folder.path.parent
        self._dir = runs.parent if runs.name == self._experiment.name else None

        checked = [r for r in counted_by_tool(self._run) if is_judged(r) and not r.self_reported]
        trials = by_arm(checked)
        self.arm = self._choose_arm([arm for arm in trials if arm in self._experiment.arms])
        self._trials = by_task(trials[self.arm])
        self.folder = folder.path / "improve" / self.arm
        self._plan: Progress

    def run(self) -> dict[str, Any]:
        """Do what is left to do, and return the outcome as the JSON has it."""
        stored = self.folder / "outcome.json"
        if stored.exists():  # a second test would be a second chance for luck
            return dict(json.loads(stored.read_bytes()))
        self._make_plan()
        try:
            outcome = self._try_and_test(self._proposals())
        except _Unfinished as reason:
            return self._outcome(f"It is not finished: {reason}.") | {"finished": False}
        except KeyboardInterrupt:
            tell("interrupted: the same command goes on from here")
            raise
        write_atomically(stored, [json.dumps(outcome, indent=1).encode()])
        return outcome

    def _choose_arm(self, arms: list[str]) -> str:
        if not arms:
            raise SetupError("the run has no scored trial of a task with a check")
        if self._arguments.arm:
            return choose_arms([self._arguments.arm], arms)[0]
        chosen = arms[0] if len(arms) == 1 else Report(self._run).summary.answer.arm
        if chosen not in arms:
            raise SetupError(f"the report recommends no arm: give --arm {' or '.join(arms)}")
        return chosen

    @cached_property
    def _text(self) -> ToolText:
        """What the arm tells the model now, as a free start of the agent shows it."""
        preparation, readiness = self._start(self._experiment, self.arm)
        # A server that a fixture starts was seen only in the trials.
        of_trials = [trials[0].definitions for trials in self._trials.values()]
        definitions = itertools.chain(*of_trials, *readiness.definitions.values())
        text = ToolText.of(preparation.prepared_arms[0], definitions)
        if not text.kinds_of_change:
            raise SetupError(f"the arm {self.arm} has no skill, `instructions` or server to change")
        return text

    def _start(self, experiment: Experiment, arm: str) -> tuple[Preparation, Readiness]:
        """Start an arm for free. Raise `SetupError` if a run would refuse it."""
        model = self._run.settings.agent.model
        choices = vars(self._arguments) | {"agent": self._agent, "model": model}
        preparation = build_preparation(experiment, [arm], argparse.Namespace(**choices))
        readiness = load_hooks(experiment).prepare(preparation)
        for fault in readiness.faults.values():
            raise SetupError(f"arm {arm}: {fault}")
        return preparation, readiness

    def _make_plan(self) -> None:
        """Read the plan, or make the largest that the budget allows. Say what it will cost."""
        budget = self._arguments.budget
        costs = {task: charged(trials) / len(trials) for task, trials in self._trials.items()}
        text = digest(self._text.content)
        if all(trial.cost_usd is None for trials in self._trials.values() for trial in trials):
            raise SetupError(
                "the run's cost is unknown, so no budget could be kept: add the model's `prices` "
                "to experiment.toml, and run `clivsmcp recompute`"
            )
        is_begun = (self.folder / "plan.json").exists()
        if is_begun:
            plan = read_record(self.folder / "plan.json", Progress)
            if plan.text != text:
                raise SetupError(
                    f"what {self.arm} tells the model has changed since the proposals were made: "
                    "undo that, or make a new run"
                )
        else:
            markdown = [task_name(file) for file in TaskFolder.of(self._experiment.folder).tasks]
            for pairs in range(self._arguments.pairs, FEWEST_PAIRS - 1, -1):
                plan = Progress.of(self._trials, self._run.settings.run, pairs, markdown)
                if plan.estimate(costs) <= budget * _SHARE_OF_BUDGET:
                    break
            else:
                needed = math.ceil(100 * plan.estimate(costs) / _SHARE_OF_BUDGET) / 100
                raise SetupError(f"the smallest test needs --budget {needed:.2f}")
        if plan.test_trials > (self._experiment.arms[self.arm].max_trials or math.inf):
            raise SetupError(
                f"the test has {plan.test_trials} trials of each task: raise the `max_trials` of "
                f"{self.arm}, or lower --pairs"
            )
        name = plan.run or self._run.folder.path.name
        self._plan = plan.model_copy(update={"text": text, "run": name})
        for path in map(self._path_of, _STAGES):
            if path.exists() and not is_begun:  # its results would pass for the new proposals'
                raise SetupError(f"{path} is left from another loop: move it away")
        tell(
            f"improving {self.arm}, with {figures.some(plan.held_back, 8) or 'only fresh seeds'} "
            f"held back: {plural(plan.proposals_wanted, 'proposal')}, each tried on "
            f"{plural(plan.try_trials * len(plan.seen), 'pair')}, and one test of "
            f"{plan.test_trials * len(plan.tested)} pairs. That will cost about "
            f"{figures.dollars(plan.estimate(costs))}, of a budget of {figures.dollars(budget)}."
        )

    def _proposals(self) -> dict[str, Change]:
        """Ask for any proposals that are still wanted. Return the valid ones by arm name."""
        run, settings = self._run.folder, self._run.settings
        while sum(p.was_answered for p in self._plan.proposals) < self._plan.proposals_wanted:
            earlier = self._plan.proposals
            if self._spent() >= self._arguments.budget:
                raise _Unfinished(_OVER_BUDGET)
            asker = asker_for(run, settings, self._arguments, pays=True)
            seen = [result for task in self._plan.seen for result in self._trials[task]]
            use = observed_use(run, settings, asker.hooks, seen)
            # A token is at least two characters here, and the answer needs room too.
            room = min(_PROMPT_CHARACTERS, asker.agent.context_window or _PROMPT_CHARACTERS)
            changes = [each.change for each in earlier if each.change]
            prompt = asker.redactor.text(self._text.prompt(use, changes, room))
            self._store(proposals=[*earlier, Proposal()])
            said = asker.ask(prompt, self.folder / f"proposal-{len(earlier) + 1}.jsonl")
            fields: dict[str, Any] = {"cost_usd": said.cost_usd, "tokens": said.tokens}
            try:
                if not said.fault:
                    fields["change"] = self._usable(said.text, changes)
            except (ValueError, SetupError) as error:
                fields["problem"] = str(error)
            proposal = Proposal(**fields)
            self._store(proposals=[*earlier, proposal])
            if said.fault:
                raise _Unfinished(f"{said.fault}. The same command asks again")
            gist = proposal.change.why if proposal.change else f"not usable, as {proposal.problem}"
            tell(one_line(f"proposal {len(earlier) + 1}: {gist}", 300))
        numbered = enumerate(self._plan.proposals, 1)
        return {f"{self.arm}-proposal{n}": each.change for n, each in numbered if each.change}

    def _usable(self, answer: str, earlier: Sequence[Change]) -> Change:
        """Read a proposal, and start an arm with it. A faulty arm would stop the whole try run."""
        change = self._text.read(answer)
        if any(change.keys == each.keys for each in earlier):
            raise ValueError("it repeats an earlier one")
        name = f"{self.arm}-proposal"
        with tempfile.TemporaryDirectory(dir=self.folder) as copies:
            keys = VariantKeys.model_validate(self._text.variant(change, Path(copies)))
            folder, design = self._experiment.folder, self._experiment.design
            self._start(load_experiment(folder, design, proposals={name: keys}), name)
        return change

    def _try_and_test(self, changes: Mapping[str, Change]) -> dict[str, Any]:
        plan = self._plan
        if not changes:
            return self._outcome("The model proposed no change that could be made.")
        chosen = plan.chosen
        if chosen is None:
            tried = self._run_trials("try", changes, plan.seen, plan.try_trials)
            chosen = best_proposal(self.arm, tried.results)
            if chosen is None:
                self._refuse_errors(tried)
                return self._outcome("No proposal beat the original on the tasks that it was for.")
            self._store(chosen=chosen)
        change = changes[chosen]
        test = self._run_trials("test", {chosen: change}, plan.tested, plan.test_trials)
        conclusion = conclude(test.settings, test.results, chosen, self.arm)
        if not conclusion.is_proved:
            self._refuse_errors(test)

        diff = self._text.diff(change)
        if change.edit:
            file = self.folder / "change.patch"
            file.write_bytes(diff.encode())
        else:  # a table for experiment.toml
            file = self.folder / "variant.toml"
            table = self._text.variant(change, self.folder)
            file.write_text(tomli_w.dumps({"arms": {f"{self.arm}-improved": table}}), "utf-8")
        outcome = self._outcome(describe_test(conclusion, test, plan), conclusion)
        outcome["files"]["the change"] = str(file)
        return outcome | {"change": diff, "why": change.why}

    def _run_trials(
        self, stage: str, changes: Mapping[str, Change], tasks: list[str], trials: int
    ) -> LoadedRun:
        """Run the changed arms and the original on fresh seeds, unless those trials are stored."""
        path = self._path_of(stage)
        wanted = (len(changes) + 1) * len(tasks) * trials

        def whole_run() -> LoadedRun | None:
            run = load_run(path) if (path / "run.json").exists() else None
            if run is None or missing_trials(run.settings, run.results).total():
                return None
            return run if by_task(run.results).keys() >= set(tasks) else None

        if (run := whole_run()) and not errors_in(run):
            return run
        arms = {name: self._text.variant(changes[name], self.folder / name) for name in changes}
        selection = self.folder / f"{stage}.json"
        selection.write_text(json.dumps({"arms": arms, "tasks": tasks}))
        # A run's budget covers what that run has spent already.
        left = self._arguments.budget - self._spent() + self._spent([stage], proposals=False)
        options = options_like(self._run.settings) | {
            "agent": self._agent,
            "confine": self._arguments.confine,
            "claude": self._arguments.claude,
            "dir": self._dir,
            "proposals": selection,
            "arm": ",".join([self.arm, *arms]),
            "trials": trials,
            "run": path.name,
            "budget": max(0, round(left, 6)),
        }
        tell(f"{stage}: {plural(wanted, 'trial')}, stored in {path}")
        log = self.folder / "pytest.log"
        run_pytest(self._experiment.folder, options, self._arguments.workers, log)
        if run := whole_run():
            return run
        raise self._unfinished(f"some trials did not run, as {log} shows")

    def _outcome(self, words: str, conclusion: Conclusion | None = None) -> dict[str, Any]:
        outcome = "proved" if conclusion and conclusion.is_proved else "not_shown"
        spent = self._spent()
        runs = {stage: self._path_of(stage) for stage in _STAGES}
        return {
            "outcome": outcome,
            "finished": True,
            "sentence": f"{outcome}. {words} Spent: {figures.dollars(spent)}.",
            "arm": self.arm,
            "change": None,
            "why": None,
            "gain": conclusion and dataclasses.asdict(conclusion.gain),
            "success": conclusion and dataclasses.asdict(conclusion.success),
            "held_back": self._plan.held_back,
            "spent": round(spent, 6),
            "files": {f"the {stage} run": str(run) for stage, run in runs.items() if run.exists()},
        }

    def _store(self, **changes: object) -> None:
        self._plan = self._plan.model_copy(update=changes)
        write_record(self.folder / "plan.json", self._plan)

    def _path_of(self, stage: str) -> Path:
        experiment = self._experiment
        runs = self._dir / experiment.name if self._dir else experiment.folder / "runs"
        return runs / f"{self._plan.run}-{self.arm}-{stage}"

    def _spent(self, stages: Sequence[str] = _STAGES, *, proposals: bool = True) -> float:
        """Return the dollars that count against the budget. An unknown cost is estimated high."""
        total = charged(self._plan.proposals) if proposals else 0.0
        for path in map(self._path_of, stages):
            if (path / "run.json").exists():
                run = load_run(path)
                total += charged([*run.results, *run.earlier])
        return 0.0 if self._run.settings.agent.free else total

    def _refuse_errors(self, run: LoadedRun) -> None:
        """A change may win in spite of errors, but must not lose because of them."""
        if errors := errors_in(run):
            raise self._unfinished(
                f"{run.folder.path} has {plural(len(errors), 'trial')} with no score "
                f"({one_line(errors[0], 200)})"
            )

    def _unfinished(self, reason: str) -> _Unfinished:
        if self._spent() >= self._arguments.budget:
            return _Unfinished(_OVER_BUDGET)
        return _Unfinished(f"{reason}. The same command tries again")
