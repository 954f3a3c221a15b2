"""One attempt at a trial, from its start to its result. An error is attempted again later."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from .._util.logs import trial_log
from .._util.text import for_terminal, printable
from ..agents.launch import Meter
from ..agents.ollama import describe_cut, first_cut_request
from ..model.script import Script
from ..model.usage import estimate_text
from ..records.base import SetupError
from ..records.result import Check, Result
from ..records.tools import ToolAccount
from ..records.transcript import Transcript
from ..replay.comparison import Comparison, Play
from ..replay.correction import Correction, Today
from ..replay.playback import Playback
from ..sandbox.prepared_arm import ArmEnvironment
from ..sandbox.skills import unread_instructions
from ..scoring.measures import CallVerdicts, judge_calls, measure_usage
from ..scoring.results import Evidence, decide_outcome, error_outcome, fill_in
from ..scoring.tool_use import account_for_tools
from ..store.kept import COUNT_LIMIT, file_states, keep_files, names_in
from ..store.transcripts import Lines
from .agent_run import AgentRun, recover_run, run_agent
from .faults import KEEP_DATA_IN_TRIAL, describe_exception, lost_server
from .plan import TrialSpec
from .resources import TrialResources

_READ_ONLY = re.compile(r"read-only file system|readonly database", re.IGNORECASE)


class AgentStopped(Exception):
    """There is nothing to check: the agent timed out, met an error, or was never started."""


class Attempt:
    """Collects what happens in one attempt, and turns it into a result.

    Making one moves any earlier attempt aside and stores a pending result, which becomes an error
    if this process dies. Others may read the attributes, but change them only through the methods.

    Attributes:
        error: The first fault that was not the agent's doing.
        lacks_script: Whether this is a rehearsal of a task that has no script.
        replay_failure: Which call has failed a replay, if one has.
    """

    def __init__(
        self, spec: TrialSpec, spend: Callable[[float], str | None] = lambda dollars: None
    ) -> None:
        """`spend` is told the dollars so far, and says why the agent must stop at the budget."""
        self.spec = spec.with_pending(started_at=datetime.now(UTC))
        self.resources = TrialResources(self.spec)
        self.agent_run: AgentRun | None = None
        self.checks: list[Check] = []
        self.error: str | None = None
        self.lacks_script = False
        self.replay_failure: str | None = None
        self._meter = Meter(spec.pending.agent, spec.trial.max_cost, spend)
        self._files_before: dict[Path, tuple[int, int]] = {}
        self._unread_instructions: list[str] = []
        self._was_asked_to_run = False
        self._is_concluded = False
        spec.slot.archive()
        spec.slot.write_pending(self.spec.pending)

    @property
    def agent_started(self) -> bool:
        return self.agent_run is not None

    @property
    def timed_out(self) -> bool:
        return self.agent_run is not None and self.agent_run.ending.timed_out

    def run(self, prompt: str, script: Script | None) -> Transcript:
        """Run the agent, once. Raise `AgentStopped` if that leaves the task nothing to check."""
        __tracebackhide__ = True
        if self._was_asked_to_run:
            self.error = "trial.run was called twice: a trial is one prompt"
            raise AgentStopped(self.error)
        self._was_asked_to_run = True
        if not prompt.strip():
            raise SetupError("the prompt given to trial.run is empty")
        if self.spec.pending.mode == "rehearsal" and script is None:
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
        if self._meter.stopped_by_budget:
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

    def add_check(self, name: str, *, ok: bool) -> None:
        if self._is_concluded:
            raise SetupError("trial.check came after the result was stored: call it in the task")
        self.checks.append(Check(name=name, ok=ok))

    def add_error(self, message: str) -> None:
        """Make the attempt an error. If it is one already, the first cause stands."""
        self.error = self.error or message

    def withdraw(self) -> None:
        """Take back the pending result of an attempt that was skipped before the agent started."""
        self.spec.slot.pending.unlink(missing_ok=True)

    def conclude(self, failure: str | None = None) -> Result:
        """Return the redacted result. It says that files are missing until `keep_files` has run.

        `failure` is the message of what the task raised.
        """
        self._is_concluded = True
        redactor = self.resources.redactor()
        run = self.agent_run
        result = fill_in(
            self.spec.pending,
            agent_started=self.agent_started,
            checks=self.checks,
            gaps=self.resources.gaps,
        )
        if run is None:
            error = self.error or failure or "the task never called trial.run"
            return redactor.result(fill_in(result, error_outcome(error)))
        result = fill_in(
            result,
            seconds=run.working_seconds,
            files_left_out=["any file that was not yet copied when the run ended"],
            definitions=run.definitions,
            unread_instructions=self._unread_instructions,
        )
        result = redactor.result(self._score(result, run, failure))
        figures = result.model_dump(include={"outcome", "seconds", "cost_usd", "error"})
        fields = self._log_fields() | figures
        trial_log.info("%s: %s", result.key, result.outcome, extra={"fields": fields})
        return result

    def keep_files(self, result: Result) -> Result:
        """Copy the agent's files to the store, and return the result with those left out."""
        if not (result.agent_started and self.resources.has_folder):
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
        return fill_in(
            result,
            files=list(map(printable, names_in(self.spec.slot.files))),
            files_removed=list(map(printable, removed[:COUNT_LIMIT])),
            files_left_out=list(map(printable, left_out)),
        )

    def compare(self, result: Result) -> Comparison:
        """Begin to compare a replay with its recording, once `keep_files` has run."""
        return Comparison(self._playback, self.spec.prepared_arm, self.as_play(result))

    def as_play(self, result: Result) -> Play:
        """Return a replay as it is stored, and so redacted like its recording."""
        spec = self.spec
        transcript = self._stored_transcript()
        places = self._playback.places_in(transcript)
        calls = {index: transcript.tool_calls[place] for index, place in places.items()}
        definitions = [*spec.definitions, *result.definitions]
        return Play(spec.slot, result, calls, definitions, self._playback.handles())

    @property
    def _playback(self) -> Playback:
        assert self.agent_run and self.agent_run.playback
        return self.agent_run.playback

    def _stored_transcript(self) -> Transcript:
        """Unlike the agent's own stream, this is redacted and withholds some output."""
        return self.spec.hooks.parse(Lines(self.spec.slot.transcript))

    def _score(self, result: Result, run: AgentRun, failure: str | None) -> Result:
        """Add the usage, the verdict on each call and the outcome."""
        spec = self.spec
        usage = measure_usage(run.transcript, result.mode, result.agent, result.started_at)
        try:
            calls = judge_calls(run.transcript, spec.prepared_arm.surface, spec.hooks.classify)
        except Exception as bug:  # a bug in a user's classifier must not lose a paid trial
            self.error = f"judging the calls failed: {describe_exception(bug)}"
            return fill_in(result, error_outcome(self.error), usage)
        error = self.error
        if error and result.mode == "rehearsal":  # a script stops at a call that fails
            error = "\n".join([error, *self._confinement_notes(run.transcript)])
        evidence = Evidence(
            transcript=run.transcript,
            ending=run.ending,
            time_limit=spec.trial.timeout,
            cost_limit=self._meter.stop_reason,
            error=error,
            ended_by=self.replay_failure or self._context_overflow(run.transcript),
            in_surface=bool(calls.in_surface),
            checks=self.checks,
            failure=failure,
            failure_notes=lambda: self._failure_notes(run),
            hosts_lacked=run.hosts_lacked,
        )
        result = fill_in(result, decide_outcome(evidence))
        if run.shared_file is not None and calls.used:
            result = _warn_of_shared_file(result, run.shared_file)
        if run.playback is not None and result.outcome != "error":
            return self._as_replayed(result, calls)
        return fill_in(result, usage, calls, tool_use=self._account_for_tools(usage.cost_usd))

    def _as_replayed(self, result: Result, calls: CallVerdicts) -> Result:
        """Add today's calls, and the recorded tokens corrected for what has changed."""
        today = Today(
            transcript=self._stored_transcript(),
            surface=self.spec.prepared_arm.surface,
            first_request=result.first_request,
            definitions=[*self.spec.definitions, *result.definitions],
        )
        correction = Correction(self._playback, today)
        return fill_in(
            result,
            correction.usage(),
            correction.verdicts(calls),
            first_request=correction.first_request(),
            tool_use=correction.tool_use(),
            replay=None if result.passed else "broken",
        )

    def _account_for_tools(self, cost: float | None) -> ToolAccount | None:
        """Count the calls to each tool. A transcript too odd for that must not lose the trial."""
        spec = self.spec
        try:
            transcript = self._stored_transcript()  # because the account quotes errors
            return account_for_tools(
                transcript, spec.prepared_arm.surface, spec.pending.agent, cost
            )
        except Exception:
            trial_log.exception("%s is left out of the table of tools", spec.slot.key)
            return None

    def _add_prompt_to_first_request(self, prompt: str) -> None:
        """Complete the estimate of the first request, which was made before the task was known."""
        pending = self.spec.pending
        if pending.first_request is not None:
            task_tokens = estimate_text(prompt, pending.agent.bytes_per_token)
            first_request = pending.first_request.model_copy(update={"task": task_tokens})
            self.spec = self.spec.with_pending(first_request=first_request)

    def _context_overflow(self, transcript: Transcript) -> str | None:
        """Say which request outgrew the model's context, if one did."""
        pending = self.spec.pending
        request = first_cut_request(transcript, pending.agent, pending.first_request)
        return None if request is None else describe_cut(request, pending.agent)

    def _failure_notes(self, run: AgentRun) -> list[str]:
        notes = [f"note: {note}" for note in (run.dead_server, run.refusals) if note]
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
                call.result or "", root, servers.values(), failed_call=str(call.input)
            )
            if advice:
                notes.append(advice)
                break
        if any(_READ_ONLY.search(call.result or "") for call in transcript.tool_calls):
            notes.append("a tool met a read-only file: under confinement, write in trial.workdir")
        return [f"note: {note}" for note in notes]

    def _log_fields(self) -> dict[str, object]:
        """Return the keys that name this trial in a JSON log."""
        return self.spec.pending.model_dump(include={"experiment", "run", "arm", "task", "trial"})


def _warn_of_shared_file(result: Result, file: Path) -> Result:
    """Warn that trials share a file, and say so in a failure's detail.

    The outcome stands. To set aside only the failures would raise the arm's pass rate.
    """
    message = f"the tool changed {file}, which all trials share: {KEEP_DATA_IN_TRIAL}"
    trial_log.warning("%s", for_terminal(message))
    if result.detail is None:
        return result
    return fill_in(result, detail=f"{result.detail}\nnote: {message}")
