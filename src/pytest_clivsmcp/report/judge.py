"""The judge's two passes over each task: notes on each arm, and then a ranking of the arms."""

import json
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..agents.hooks import Hooks
from ..analysis.results import by_arm, by_task
from ..analysis.spend import DEFAULT_BUDGET, charged
from ..records.base import SetupError
from ..records.result import Result
from ..records.run import Notes, Opinion, Ranking, is_judged, outcomes_of
from ..run.digests import digest
from ..store.redaction import map_strings
from ..store.run_folder import RunFolder
from .asking import (
    Asker,
    Data,
    as_evidence,
    chosen_trials,
    evidence,
    figures_of,
    prompt_of,
    read_answer,
)

_SETTING = """\
You are reviewing an experiment in which a coding agent did one task several times, with one tool
surface in each arm. A trial is "clean" if it passed using only its arm's tools, and "escaped" if
it passed with others. These outcomes are settled: explain them, and do not score them again.
"""
_NOTES = """\
Review the arm in the data. Answer with one JSON object and nothing else:

{"worked": [FINDING], "failed": [FINDING], "improve": [FINDING]}

where FINDING is {"text": "one or two sentences", "trials": [numbers of the trials that show it]}.
"worked" is what went well. "failed" is what went wrong or wasted turns, and why. "improve" is how
to improve the tool or its instructions. Give at most five findings in each. A list may be empty,
but every finding must cite a trial from the data."""
_RANKING = """\
Rank the arms in the data for this task, best first. Weigh how reliably each was clean above its
tokens, dollars, turns and time (in seconds). Answer with one JSON object and nothing else:

{"ranking": [{"arm": "its name", "reason": "one or two sentences", "trials": [numbers]}]}

Name each arm exactly once, and cite trials of that arm which support its reason. Say so in the
reasons where the trials are too few or too close to tell two arms apart."""
_REHEARSED = "A script wrote this in a rehearsal: no model has read the trials."

# The most trials of each arm whose figures are shown for a ranking.
_FIGURES_LIMIT = 100
# How often a question is asked in all, if the answers are not valid.
_TRIES = 2


@dataclass(frozen=True)
class Question:
    """A request for notes on one arm in a task, or with no `arm` for a ranking of the arms.

    `data` is the evidence. `citable` has the trial numbers that an answer may cite, by arm.
    `outcomes` are those of all the trials that the question is about.
    """

    task: str
    arm: str | None
    data: Data
    citable: Mapping[str, Collection[int]]
    outcomes: dict[str, str]

    def prompt(self) -> str:
        request = _NOTES if self.arm else _RANKING
        return f"{_SETTING}\n{as_evidence(self.data)}\n\n{request}"

    def rehearsed_answer(self) -> str:
        """Return a valid answer for a rehearsal, which says that no model wrote it."""
        if self.arm:
            finding = {"text": _REHEARSED, "trials": list(self.citable[self.arm])}
            return json.dumps({"worked": [finding], "failed": [], "improve": []})
        places = []
        for arm, trials in self.citable.items():
            places.append({"arm": arm, "reason": _REHEARSED, "trials": list(trials)})
        return json.dumps({"ranking": places})

    def read(self, answer: str) -> dict[str, Any]:
        """Check an answer, and return it as fields for an `Opinion`.

        Raise `ValueError`, saying what is wrong, if the answer is not valid.
        """
        parsed = read_answer(answer, Notes) if self.arm else read_answer(answer, Ranking)
        if isinstance(parsed, Notes):
            for finding in (*parsed.worked, *parsed.failed, *parsed.improve):
                self._check_citation(self.arm or "", finding.trials)
            return {"notes": parsed}
        if sorted(place.arm for place in parsed.ranking) != sorted(self.citable):
            raise ValueError(f"it must rank each of {', '.join(self.citable)} once")
        for place in parsed.ranking:
            self._check_citation(place.arm, place.trials)
        return {"ranking": parsed.ranking}

    def _check_citation(self, arm: str, trials: list[int]) -> None:
        unknown = set(trials) - set(self.citable[arm])
        if unknown:
            raise ValueError(f"it cites trial {min(unknown)} of {arm}, which is not in the data")


def judge_run(run: RunFolder, hooks: Hooks, ask: Callable[[Question], Opinion]) -> bool:
    """Ask about every task in a run. Return whether every question got a valid answer.

    An invalid answer does not keep the other tasks from being judged.
    """
    results, _ = run.results()
    tasks = by_task(filter(is_judged, results)).values()
    answered = [_judge_task(run, hooks, task_results, ask) for task_results in tasks]
    return all(answered)


def _judge_task(
    run: RunFolder, hooks: Hooks, results: Sequence[Result], ask: Callable[[Question], Opinion]
) -> bool:
    """Ask for notes on each arm, and then for a ranking. Return whether all answers were valid."""
    arms = by_arm(results)
    notes_by_arm = {}
    for arm, trials in arms.items():
        opinion = ask(_notes_question(run, hooks, trials))
        if opinion.notes:
            notes_by_arm[arm] = opinion.notes
    if len(notes_by_arm) < len(arms):
        return False  # a ranking needs the notes on every arm
    if len(arms) < 2:
        return True
    ranking = ask(_ranking_question(results, notes_by_arm))
    return ranking.problem is None


def _notes_question(run: RunFolder, hooks: Hooks, results: Sequence[Result]) -> Question:
    shown = chosen_trials(results)
    first = shown[0]
    data = {
        "task": first.task,
        "arm": first.arm,
        f"prompt_of_trial_{first.trial}": prompt_of(run.slot(first.key)),
        "trials_left_out": len(results) - len(shown),
        "trials": [evidence(result, run.slot(result.key), hooks) for result in shown],
    }
    citable = {first.arm: [result.trial for result in shown]}
    return Question(first.task, first.arm, data, citable, outcomes_of(results))


def _ranking_question(results: Sequence[Result], notes_by_arm: Mapping[str, Notes]) -> Question:
    task = results[0].task
    arms = {}
    citable = {}
    for arm, trials in by_arm(results).items():
        clean = sum(result.outcome == "clean" for result in trials)
        arms[arm] = {
            "clean": f"{clean} of {len(trials)}",
            "trials": [figures_of(result) for result in trials[:_FIGURES_LIMIT]],
            "review": notes_by_arm[arm].model_dump(),
        }
        citable[arm] = [result.trial for result in trials]
    return Question(task, None, {"task": task, "arms": arms}, citable, outcomes_of(results))


class BudgetReached(Exception):
    """The judge's calls for this run have used up the budget."""


class JudgeClient:
    """Asks the judge about one run, and stores every call in the run's folder.

    `tell` is called with each opinion, and with whether it came from the cache.
    """

    def __init__(
        self,
        run: RunFolder,
        asker: Asker,
        budget: float | None,
        tell: Callable[[Opinion, bool], None],
    ) -> None:
        self._run = run
        self._asker = asker
        self._budget = budget
        self._tell = tell
        self._stored_opinions = run.opinions()
        self._spent_now = 0.0

    def ask(self, question: Question) -> Opinion:
        """Return the judge's opinion, which has a `problem` if no try gave a valid answer."""
        prompt = question.prompt()
        agent = self._asker.preparation.agent
        model = self._asker.preparation.model
        question_digest = digest([prompt, question.outcomes, agent, model, self._asker.mode])
        cached = self._reuse_stored_answer(question, question_digest)
        if cached:
            self._tell(cached, True)
            return cached
        correction = ""
        for _ in range(_TRIES):
            opinion = self._call(question, question_digest, prompt + correction)
            if opinion.problem is None:
                break
            correction = f"\n\nAn earlier try failed, as {opinion.problem}. Keep to the form."
        return opinion

    def _reuse_stored_answer(self, question: Question, question_digest: str) -> Opinion | None:
        """Return a stored valid answer to this very question, if there is one.

        Reports show the latest opinion on each task and arm, so an older one is given a new date.
        """
        subject = (question.task, question.arm)
        valid = [opinion for opinion in self._stored_opinions if opinion and not opinion.problem]
        on_subject = [opinion for opinion in valid if (opinion.task, opinion.arm) == subject]
        for opinion in on_subject:
            if opinion.question == question_digest:
                if opinion is not on_subject[-1]:
                    redated = opinion.model_copy(update={"asked_at": datetime.now(UTC)})
                    self._run.write_opinion(redated)
                return opinion
        return None

    def _call(self, question: Question, question_digest: str, prompt: str) -> Opinion:
        """Ask the model once, and store what came of it. Raise `SetupError` if the agent failed."""
        self._check_budget()
        opinion = Opinion(
            id=secrets.token_hex(8),
            task=question.task,
            arm=question.arm,
            question=question_digest,
            outcomes=question.outcomes,
            mode=self._asker.mode,
            agent=self._asker.agent,
            asked_at=datetime.now(UTC),
            problem="the call never ended",
        )
        self._run.write_opinion(opinion)  # so that a killed call still counts as spent

        transcript_file = self._run.opinion_file(opinion).with_suffix(".jsonl")
        said = self._asker.ask(prompt, transcript_file, question.rehearsed_answer())
        self._spent_now += (said.cost_usd or 0) if opinion.mode == "live" else 0
        fields = {"cost_usd": said.cost_usd, "tokens": said.tokens, "problem": said.fault}
        if not said.fault:
            try:
                fields |= question.read(said.text)
            except ValueError as error:
                fields["problem"] = f"the answer was not valid: {error}"

        opinion = opinion.model_copy(update=map_strings(fields, self._asker.redactor.text))
        self._run.write_opinion(opinion)
        self._stored_opinions.append(opinion)
        if said.fault:
            raise SetupError(f"the judge stopped: {opinion.problem}")
        self._tell(opinion, False)
        return opinion

    def _check_budget(self) -> None:
        spent = charged(self._stored_opinions)
        # Rounded, because sums of cents are not exact in binary.
        if self._budget is not None and round(spent, 9) >= self._budget:
            raise BudgetReached(f"${spent:.2f} counted, of ${self._budget:g}")
        if self._budget is None and self._spent_now >= DEFAULT_BUDGET:
            raise BudgetReached(
                f"${self._spent_now:.2f} counted, of the default ${DEFAULT_BUDGET:g}"
            )
