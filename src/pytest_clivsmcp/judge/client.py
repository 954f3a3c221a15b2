"""Asking the judge: through the run's agent with no tools, from the cache, within a budget."""

import secrets
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from functools import cached_property

from ..agents.hooks import Hooks
from ..agents.launch import Preparation, new_launch
from ..agents.rehearsal.actions import Action, Reply, Script
from ..analysis.spend import charged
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

TIMEOUT = 600
TRIES = 2


class BudgetReached(Exception):
    pass


class JudgeClient:
    """`preparation` has one arm, with no tools. `tell` hears of each opinion, and whether it
    came from the cache."""

    def __init__(
        self,
        run: RunFolder,
        hooks: Hooks,
        preparation: Preparation,
        budget: float | None,
        tell: Callable[[Opinion, bool], None],
    ) -> None:
        self._run, self._hooks, self._preparation = run, hooks, preparation
        self._budget, self._tell = budget, tell
        self._mode: Mode = "live" if preparation.pays else "rehearsal"
        self._stored = run.opinions()

    @property
    def _prepared_arm(self) -> PreparedArm:
        return self._preparation.prepared_arms[0]

    @cached_property
    def _agent(self) -> Agent:
        """Prepared only when needed, so that a cached answer needs no credentials."""
        readiness = self._hooks.prepare(self._preparation)
        for fault in readiness.faults.values():
            raise SetupError(f"the judge cannot start: {fault}")
        return readiness.record(self._preparation.experiment.prices)

    def ask(self, question: Question) -> Opinion:
        prompt = question.prompt()
        asked = digest(
            [
                prompt,
                question.outcomes,
                self._preparation.agent,
                self._preparation.model,
                self._mode,
            ]
        )
        same = [o for o in self._stored if o and (o.task, o.arm) == (question.task, question.arm)]
        valid = [opinion for opinion in same if not opinion.problem]
        if cached := next((opinion for opinion in valid if opinion.question == asked), None):
            if cached is not valid[-1]:  # reports show the latest
                self._run.write_opinion(cached.model_copy(update={"asked_at": datetime.now(UTC)}))
            self._tell(cached, True)
            return cached
        correction = ""
        for _ in range(TRIES):
            opinion = self._call(question, asked, prompt + correction)
            if opinion.problem is None:
                break
            correction = f"\n\nAn earlier try failed, as {opinion.problem}. Keep to the form."
        return opinion

    def _call(self, question: Question, asked: str, prompt: str) -> Opinion:
        spent = charged(self._stored)
        if self._budget is not None and round(spent, 9) >= self._budget:
            raise BudgetReached(f"${spent:.2f} counted, of ${self._budget:g}")
        opinion = Opinion(
            id=secrets.token_hex(8),
            task=question.task,
            arm=question.arm,
            question=asked,
            outcomes=question.outcomes,
            mode=self._mode,
            agent=self._agent,
            asked_at=datetime.now(UTC),
            problem="the call never ended",
        )
        self._run.write_opinion(opinion)  # so that a killed call still counts as spent
        redactor = Redactor(ArmEnvironment(self._prepared_arm, {}).secrets())
        transcript, fault = self._start(opinion, prompt, _saying(question), redactor)
        used = measure_usage(transcript, self._mode, opinion.agent)
        fields = {"cost_usd": used.cost_usd, "tokens": used.tokens, "problem": fault}
        try:
            fields |= {} if fault else question.read(redactor.text(transcript.answer))
        except ValueError as error:
            fields["problem"] = f"the answer was not valid: {error}"
        opinion = opinion.model_copy(update=map_strings(fields, redactor.text))
        self._run.write_opinion(opinion)
        self._stored.append(opinion)
        if fault:
            raise SetupError(f"the judge stopped: {opinion.problem}")
        self._tell(opinion, False)
        return opinion

    def _start(
        self, opinion: Opinion, prompt: str, script: Script, redactor: Redactor
    ) -> tuple[Transcript, str | None]:
        preparation, folder = (
            self._preparation,
            TrialFolder(self._preparation.owner, self._prepared_arm.hidden),
        )
        file = self._run.opinion_file(opinion).with_suffix(".jsonl")
        try:
            with TranscriptWriter.open(
                file, folder.root, self._hooks.scrubber(self._prepared_arm.surface), redactor
            ) as writer:
                ending = self._hooks.run_agent(
                    new_launch(
                        self._prepared_arm,
                        folder,
                        agent=preparation.agent,
                        prompt=prompt,
                        model=opinion.agent.model,
                        mode=self._mode,
                        timeout=TIMEOUT,
                        script=None if preparation.pays else script,
                        executable=preparation.executable,
                        record=writer.record,
                        trial_env={},
                    )
                )
                transcript = self._hooks.parse(writer)
        finally:
            folder.close()
        fault = writer.fault or ending.error or transcript.error
        if not (fault or transcript.ending in ("completed", "limit")):
            fault = (
                f"no answer came in {TIMEOUT} s" if ending.timed_out else "the agent gave no result"
            )
        return transcript, fault


def _saying(question: Question) -> Script:
    def script(prompt: str, arm: str) -> Generator[Action, Reply, str]:
        yield from ()
        return question.rehearsed_answer()

    return script
