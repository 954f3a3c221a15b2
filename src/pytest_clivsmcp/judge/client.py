"""Put questions to the judge: cached, and within a budget."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime

from ..analysis.spend import DEFAULT_BUDGET, charged
from ..records.base import SetupError
from ..records.opinion import Opinion
from ..run.digests import digest
from ..store.redaction import map_strings
from ..store.run_folder import RunFolder
from .asking import Asker
from .questions import Question

# How often a question is asked in all, if the answers are not valid.
TRIES = 2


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
        for _ in range(TRIES):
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
        """Raise `BudgetReached` if the stored calls have used up the budget."""
        spent = charged(self._stored_opinions)
        # Rounded, because sums of cents are not exact in binary.
        if self._budget is not None and round(spent, 9) >= self._budget:
            raise BudgetReached(f"${spent:.2f} counted, of ${self._budget:g}")
        if self._budget is None and self._spent_now >= DEFAULT_BUDGET:
            raise BudgetReached(
                f"${self._spent_now:.2f} counted, of the default ${DEFAULT_BUDGET:g}"
            )
