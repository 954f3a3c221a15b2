"""One attempt at a trial, from its start to its result. An error is attempted again later."""

import dataclasses
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from .._util.logs import trial_log
from .._util.text import for_terminal, printable
from ..agents.launch import Meter
from ..agents.ollama import describe_cut, first_cut_request
from ..model.script import Script
from ..model.usage import estimate_text
from ..records.base import SetupError
from ..records.result import BUDGET_REACHED, Check, Result
from ..records.tools import ToolAccount
from ..records.transcript import Transcript
from ..replay.comparison import Comparison, Play
from ..replay.correction import Correction, Today
from ..replay.playback import Playback
from ..sandbox.prepared_arm import ArmEnvironment
from ..sandbox.skills import unread_instructions
from ..scoring.measures import CallVerdicts, judge_calls, measure_usage
from ..scoring.results import (
    Evidence,
    Observations,
    OutcomeDetails,
    build_result,
    decide_outcome,
    error_outcome,
)
from ..scoring.tool_use import account_for_tools
from ..store.kept import COUNT_LIMIT, file_states, keep_files, names_in
from ..store.transcripts import Lines
from .agent_run import AgentRun, recover_run, run_agent
from .faults import KEEP_DATA_IN_TRIAL, describe_exception, lost_server
from .spec import TrialResources, TrialSpec

_READ_ONLY = re.compile(r"read-only file system|readonly database", re.IGNORECASE)
_COPY_UNFINISHED = "any file that was not yet copied when the run ended"


class AgentStopped(Exception):
    """There is nothing to check: the agent timed out, met an error, or was never started."""


class Attempt:
    """Collects what happens in one attempt, and turns it into a result.

    Making one moves any earlier attempt aside and stores a pending result, which becomes an error
    if this process dies. Others may read the attributes, but change them only through the methods.

    Attributes:
        agent_run: What came of the agent's run, once it has run.
        checks: The checks that the task has recorded.
        error: The first fault that was not the agent's doing.
        lacks_script: Whether this is a rehearsal of a task that has no script.
        replay_failure: Which call has failed a replay, if one has.
    """

    def __init__(
        self, spec: TrialSpec, spend: Callable[[float], str | None] = lambda dollars: None
    ) -> None:
        """`spend` is told the dollars so far, and says why the agent must stop at the budget."""
        identity = dataclasses.replace(spec.identity, started_at=datetime.now(UTC))
        self.spec = dataclasses.replace(spec, identity=identity)
        self.resources = TrialResources(self.spec)
        self.agent_run: AgentRun | None = None
        self.checks: list[Check] = []
        self.error: str | None = None
        self.lacks_script = False
        self.replay_failure: str | None = None
        self._spend = spend
        self._meter = Meter(identity.agent, self._limit_reached)
        self._files_before: dict[Path, tuple[int, int]] = {}
        self._unread_instructions: list[str] = []
        self._was_asked_to_run = False
        self._is_concluded = False
        spec.slot.archive()
        pending = build_result(identity, OutcomeDetails("error"), Observations(agent_started=True))
        spec.slot.write_pending(pending)

    @property
    def agent_started(self) -> bool:
        return self.agent_run is not None

    @property
    def timed_out(self) -> bool:
        return self.agent_run is not None and self.agent_run.ending.timed_out

    @property
    def met_fatal_fault(self) -> bool:
        """Whether the agent met a fault that the next trial would meet too."""
        return self.agent_run is not None and self.agent_run.fatal

    def run(self, prompt: str, script: Script | None) -> Transcript:
        """Run the agent, once. Raise `AgentStopped` if that leaves the task nothing to check."""
        __tracebackhide__ = True
        if self._was_asked_to_run:
            self.error = "trial.run was called twice: a trial is one prompt"
            raise AgentStopped(self.error)
        self._was_asked_to_run = True
        if not prompt.strip():
            raise SetupError("the prompt given to trial.run is empty")
        if self.spec.identity.mode == "rehearsal" and script is None:
            self.lacks_script = True
            raise AgentStopped("there is no script to rehearse")
        self._add_prompt_to_first_request(prompt)
        trial_log.info("started %s", self.spec.slot.key, extra={"fields": self._log_fields()})
        self._files_before = file_states(self.resources.folder.work)
        self._unread_instructions = unread_instructions(self.resources.folder.work)
        try:
            self.agent_run = run_agent(self.spec, self.resources, prompt, script, self._meter)
        except BaseException as exception:
            # Whatever went wrong, an agent that has started has spent money.
            self.agent_run = recover_run(self.spec, exception)
            if self.agent_run is None:
                raise
        self.error = self.agent_run.error
        if (self._meter.stop_reason or "").startswith(BUDGET_REACHED):
            self.error = self._meter.stop_reason
        if self.agent_run.exception is not None:
            raise self.agent_run.exception
        if self.error or self.timed_out:
            raise AgentStopped(self.error or "the agent timed out")
        if self.agent_run.playback is not None:
            self.replay_failure = self._playback.failure(self.agent_run.transcript)
            if not lost_server(self._playback.recorded):
                self.replay_failure = self.replay_failure or self.agent_run.dead_server
        if self.replay_failure:
            raise AgentStopped(self.replay_failure)
        return self.agent_run.transcript

    def _limit_reached(self, dollars: float) -> str | None:
        """Say which limit on money a live trial has reached. Its own comes first, and is scored."""
        budget_reached = None
        with suppress(OSError):  # a full disk or a lost controller ends the run by itself
            budget_reached = self._spend(dollars)
        if round(dollars, 9) >= self.spec.max_cost:
            return (
                f"the agent was stopped at the limit of ${self.spec.max_cost:g} for one trial, "
                f"with ${dollars:.2f} spent. If the task needs more, raise `max_cost` for a new run"
            )
        return budget_reached

    def add_check(self, name: str, *, ok: bool) -> None:
        """Record one check of the agent's work."""
        if self._is_concluded:
            raise SetupError("trial.check came after the result was stored: call it in the task")
        self.checks.append(Check(name=name, ok=ok))

    def add_error(self, message: str) -> None:
        """Make the attempt an error. If it is one already, the first cause stands."""
        self.error = self.error or message

    def withdraw(self) -> None:
        """Take back the pending result of an attempt that was skipped before the agent started."""
        self.spec.slot.pending.unlink(missing_ok=True)

    def close(self) -> None:
        """Give back the attempt's resources."""
        self.resources.close(agent_started=self.agent_started)

    def conclude(self, failure: str | None = None) -> Result:
        """Return the redacted result. It says that files are missing until `keep_files` has run.

        `failure` is the message of what the task raised.
        """
        self._is_concluded = True
        redactor = self.resources.redactor()
        observations = Observations(
            agent_started=self.agent_started, checks=self.checks, gaps=self.resources.gaps
        )
        if self.agent_run is None:
            error = self.error or failure or "the task never called trial.run"
            result = build_result(self.spec.identity, error_outcome(error), observations)
            return redactor.result(result)
        observations = dataclasses.replace(
            observations,
            seconds=self.agent_run.working_seconds,
            files_left_out=[_COPY_UNFINISHED],
            definitions=self.agent_run.definitions,
            unread_instructions=self._unread_instructions,
        )
        result = redactor.result(self._score(self.agent_run, observations, failure))
        self._log_result(result)
        return result

    def keep_files(self, result: Result) -> Result:
        """Copy the agent's files to the store, and return the result with those left out."""
        if not result.agent_started or self.resources.existing_workdir() is None:
            return result
        redactor = self.resources.redactor()
        workdir = self.resources.folder.work
        before = self._files_before
        after = file_states(workdir)
        unchanged = {file for file, state in after.items() if before.get(file) == state}
        recorded = self.spec.recorded
        if recorded is not None and recorded.result.files is None:
            # That recording holds the task's own files too, and they are compared with ours.
            unchanged -= {workdir / name for name in names_in(recorded.slot.files)}
        try:
            left_out = keep_files(workdir, self.spec.slot.files, redactor, unchanged)
        except OSError as error:  # the agent left a folder that cannot be listed
            left_out = [f"any file that was not yet copied: {error.strerror}"]
        removed = [redactor.text(str(f.relative_to(workdir))) for f in before if f not in after]
        lists = {
            "files": names_in(self.spec.slot.files),
            "files_removed": removed[:COUNT_LIMIT],
            "files_left_out": left_out,
        }
        return result.model_copy(update={key: list(map(printable, lists[key])) for key in lists})

    def compare(self, result: Result) -> Comparison:
        """Begin to compare a replay with its recording, once `keep_files` has run."""
        return Comparison(self._playback, self.spec.prepared_arm, self.as_play(result))

    def as_play(self, result: Result) -> Play:
        """Return a replay as it is stored, and so redacted like its recording."""
        spec = self.spec
        transcript = spec.hooks.parse(Lines(spec.slot.transcript))
        places = self._playback.places_in(transcript)
        calls = {index: transcript.tool_calls[place] for index, place in places.items()}
        definitions = [*spec.definitions, *result.definitions]
        return Play(spec.slot, result, calls, definitions, self._playback.handles())

    @property
    def _playback(self) -> Playback:
        assert self.agent_run and self.agent_run.playback
        return self.agent_run.playback

    def _score(self, run: AgentRun, observations: Observations, failure: str | None) -> Result:
        spec = self.spec
        identity = spec.identity
        usage = measure_usage(run.transcript, identity.mode, identity.agent, identity.started_at)
        try:
            calls = judge_calls(run.transcript, spec.prepared_arm.surface, spec.hooks.classify)
        except Exception as error:  # a bug in a user's classifier must not lose a paid trial
            self.error = f"judging the calls failed: {describe_exception(error)}"
            return build_result(spec.identity, error_outcome(self.error), observations, usage)
        evidence = Evidence(
            transcript=run.transcript,
            ending=run.ending,
            time_limit=spec.timeout,
            cost_limit=self._meter.stop_reason,
            error=self.error,
            ended_by=self.replay_failure or self._context_overflow(run.transcript),
            in_surface=bool(calls.in_surface),
            checks=self.checks,
            failure=failure,
            failure_notes=lambda: self._failure_notes(run),
        )
        outcome = decide_outcome(evidence)
        if run.hosts_lacked and outcome.passed is False:
            outcome = error_outcome(f"the arm's tool could not reach {run.hosts_lacked}")
        if self.error and identity.mode == "rehearsal":  # a script stops at a call that fails
            outcome = error_outcome(
                "\n".join([self.error, *self._confinement_notes(run.transcript)])
            )
        if run.shared_file is not None and calls.used:
            outcome = _with_shared_state(outcome, run.shared_file)
        if run.playback is not None and outcome.outcome != "error":
            return self._replay_result(run.playback, outcome, observations, calls)
        tool_use = self._account_for_tools(usage.cost_usd)
        return build_result(spec.identity, outcome, observations, usage, calls, tool_use)

    def _replay_result(
        self,
        playback: Playback,
        outcome: OutcomeDetails,
        observations: Observations,
        calls: CallVerdicts,
    ) -> Result:
        """Return a result with today's outcome and calls, and the recorded tokens corrected."""
        spec = self.spec
        today = Today(
            transcript=spec.hooks.parse(Lines(spec.slot.transcript)),
            surface=spec.prepared_arm.surface,
            first_request=spec.identity.first_request,
            definitions=[*spec.definitions, *observations.definitions],
        )
        correction = Correction(playback, today)
        result = build_result(
            dataclasses.replace(spec.identity, first_request=correction.first_request()),
            outcome,
            observations,
            correction.usage(),
            correction.verdicts(calls),
            correction.tool_use(),
        )
        return result if outcome.passed else result.model_copy(update={"replay": "broken"})

    def _account_for_tools(self, cost: float | None) -> ToolAccount | None:
        """Count the calls to each tool. A transcript too odd for that must not lose the trial."""
        spec = self.spec
        try:
            # The account quotes errors, so it goes by the stored copy, which withholds some output.
            transcript = spec.hooks.parse(Lines(spec.slot.transcript))
            return account_for_tools(
                transcript, spec.prepared_arm.surface, spec.identity.agent, cost
            )
        except Exception:
            trial_log.exception("%s is left out of the table of tools", self.spec.slot.key)
            return None

    def _add_prompt_to_first_request(self, prompt: str) -> None:
        """Complete the estimate of the first request, which was made before the task was known."""
        identity = self.spec.identity
        if identity.first_request is None:
            return
        task_tokens = estimate_text(prompt, identity.agent.bytes_per_token)
        first_request = identity.first_request.model_copy(update={"task": task_tokens})
        identity = dataclasses.replace(identity, first_request=first_request)
        self.spec = dataclasses.replace(self.spec, identity=identity)

    def _context_overflow(self, transcript: Transcript) -> str | None:
        """Say which request outgrew the model's context, if one did."""
        identity = self.spec.identity
        request = first_cut_request(transcript, identity.agent, identity.first_request)
        if request is None:
            return None
        return describe_cut(request, identity.agent)

    def _failure_notes(self, run: AgentRun) -> list[str]:
        """Return the hints that go with a failed check."""
        notes = []
        if run.dead_server:
            notes.append(f"note: {run.dead_server}")
        if run.refusals:
            notes.append(f"note: {run.refusals}")
        return notes + self._confinement_notes(run.transcript)

    def _confinement_notes(self, transcript: Transcript) -> list[str]:
        """Point out signs that confinement caused a failure. Only the task's author can be sure."""
        prepared_arm = self.spec.prepared_arm
        if not prepared_arm.is_confined:
            return []
        env = self.resources.env
        servers = ArmEnvironment(prepared_arm, prepared_arm.arm.probe_env | env).servers()
        root = self.resources.folder.root
        notes = []
        for name in prepared_arm.visibility.hidden_variables(env, root, servers.values()):
            notes.append(f"confinement hides the path in {name}: use trial.workdir, or `expose`")
        for call in transcript.tool_calls:
            advice = prepared_arm.visibility.advice_on_hidden_file(
                call.result or "", root, servers.values(), own_words=str(call.input)
            )
            if advice:
                notes.append(advice)
                break
        if any(_READ_ONLY.search(call.result or "") for call in transcript.tool_calls):
            notes.append("a tool met a read-only file: under confinement, write in trial.workdir")
        return [f"note: {note}" for note in notes]

    def _log_fields(self) -> dict[str, object]:
        """Return the keys that name this trial in a JSON log."""
        identity = self.spec.identity
        return {
            "experiment": identity.experiment,
            "run": identity.run,
            "arm": identity.key.arm,
            "task": identity.key.task,
            "trial": identity.key.number,
        }

    def _log_result(self, result: Result) -> None:
        fields = self._log_fields()
        fields |= result.model_dump(include={"outcome", "seconds", "cost_usd", "error"})
        trial_log.info("%s: %s", result.key, result.outcome, extra={"fields": fields})


def _with_shared_state(outcome: OutcomeDetails, file: Path) -> OutcomeDetails:
    """Warn that trials share a file, and say so in a failure's detail.

    The outcome stands. To set aside only the failures would raise the arm's pass rate.
    """
    message = f"the tool changed {file}, which all trials share: {KEEP_DATA_IN_TRIAL}"
    trial_log.warning("%s", for_terminal(message))
    if outcome.detail is None:
        return outcome
    return dataclasses.replace(outcome, detail=f"{outcome.detail}\nnote: {message}")
