"""Put questions to the judge: through the run's agent with no tools, cached, within a budget."""

import secrets
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from functools import cached_property

from ..agents.hooks import Hooks
from ..agents.launch import Launch, Preparation
from ..agents.rehearsal.actions import Action, Reply, Script
from ..analysis.spend import DEFAULT_BUDGET, charged
from ..records.base import Mode, SetupError
from ..records.opinion import Opinion
from ..records.result import Agent
from ..records.transcript import Transcript
from ..run.digests import digest
from ..sandbox.arm_environment import ArmEnvironment
from ..sandbox.folders import TrialFolder
from ..sandbox.prepared_arm import PreparedArm
from ..scoring.measures import measure_usage
from ..store.redaction import Redactor, map_strings
from ..store.run_folder import RunFolder
from ..store.transcripts import TranscriptWriter
from .questions import Question

TIMEOUT_SECONDS = 600
# How often a question is asked in all, if the answers are not valid.
TRIES = 2


class BudgetReached(Exception):
    """The judge's calls for this run have used up the budget."""


class JudgeClient:
    """Asks the judge about one run, and stores every call in the run's folder.

    `preparation` has one arm, with no tools.
    `tell` is called with each opinion, and with whether it came from the cache.
    """

    def __init__(
        self,
        run: RunFolder,
        hooks: Hooks,
        preparation: Preparation,
        budget: float | None,
        tell: Callable[[Opinion, bool], None],
    ) -> None:
        self._run = run
        self._hooks = hooks
        self._preparation = preparation
        self._budget = budget
        self._tell = tell
        self._mode: Mode = "live" if preparation.pays else "rehearsal"
        self._stored_opinions = run.opinions()
        self._spent_now = 0.0

    @property
    def _prepared_arm(self) -> PreparedArm:
        """The arm with no tools in which the judge runs."""
        return self._preparation.prepared_arms[0]

    @cached_property
    def _agent(self) -> Agent:
        """The agent, prepared on first use so that a cached answer needs no credentials."""
        readiness = self._hooks.prepare(self._preparation)
        faults = list(readiness.faults.values())
        if faults:
            raise SetupError(f"the judge cannot start: {faults[0]}")
        return readiness.record(self._preparation.experiment.prices)

    def ask(self, question: Question) -> Opinion:
        """Return the judge's opinion, which has a `problem` if no try gave a valid answer."""
        prompt = question.prompt()
        agent = self._preparation.agent
        model = self._preparation.model
        question_digest = digest([prompt, question.outcomes, agent, model, self._mode])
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
            mode=self._mode,
            agent=self._agent,
            asked_at=datetime.now(UTC),
            problem="the call never ended",
        )
        self._run.write_opinion(opinion)  # so that a killed call still counts as spent

        redactor = Redactor(ArmEnvironment(self._prepared_arm, {}).secrets())
        transcript, fault = self._run_agent(opinion, prompt, _rehearsal_script(question), redactor)
        usage = measure_usage(transcript, self._mode, opinion.agent)
        self._spent_now += (usage.cost_usd or 0) if self._preparation.pays else 0
        fields = {"cost_usd": usage.cost_usd, "tokens": usage.tokens, "problem": fault}
        if not fault:
            try:
                fields |= question.read(redactor.text(transcript.answer))
            except ValueError as error:
                fields["problem"] = f"the answer was not valid: {error}"

        opinion = opinion.model_copy(update=map_strings(fields, redactor.text))
        self._run.write_opinion(opinion)
        self._stored_opinions.append(opinion)
        if fault:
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

    def _run_agent(
        self, opinion: Opinion, prompt: str, script: Script, redactor: Redactor
    ) -> tuple[Transcript, str | None]:
        """Run the agent in an empty folder. Return its transcript, and what went wrong if any."""
        preparation = self._preparation
        arm = self._prepared_arm
        folder = TrialFolder(preparation.owner, arm.hidden)
        transcript_file = self._run.opinion_file(opinion).with_suffix(".jsonl")
        try:
            scrubber = self._hooks.scrubber(arm.surface)
            with TranscriptWriter.open(transcript_file, folder.root, scrubber, redactor) as writer:
                launch = Launch(
                    arm,
                    folder,
                    agent=preparation.agent,
                    prompt=prompt,
                    model=opinion.agent.model,
                    bytes_per_token=opinion.agent.bytes_per_token,
                    mode=self._mode,
                    timeout=TIMEOUT_SECONDS,
                    script=None if preparation.pays else script,
                    executable=preparation.executable,
                    record=writer.record,
                    trial_env={},
                )
                agent_exit = self._hooks.run_agent(launch)
                transcript = self._hooks.parse(writer)
        finally:
            folder.close()

        fault = writer.fault or agent_exit.error or transcript.error
        if fault or transcript.ending in ("completed", "limit", "refused"):
            return transcript, fault
        if agent_exit.timed_out:
            return transcript, f"no answer came in {TIMEOUT_SECONDS} s"
        return transcript, "the agent gave no result"


def _rehearsal_script(question: Question) -> Script:
    """Return a script that uses no tool, and gives a valid answer to the question."""

    def script(prompt: str, arm: str) -> Generator[Action, Reply, str]:
        yield from ()  # a script must be a generator
        return question.rehearsed_answer()

    return script
