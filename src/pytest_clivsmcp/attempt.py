"""One attempt at a trial, from its claim on the store to its result."""

import dataclasses
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from .agents.commands import run_shell
from .agents.hooks import Hooks
from .agents.launch import Launch
from .agents.ollama import describe_cut, first_cut_request
from .logs import trial_log
from .records.arm import with_sheet
from .records.base import SetupError
from .records.result import Check, Result
from .records.text import one_line
from .records.transcript import Transcript
from .rehearsal.actions import Script
from .rehearsal.usage import estimate_text
from .sandbox.folders import TrialFolder
from .sandbox.kit import Kit
from .sandbox.process import AgentExit
from .scoring import usage, verdicts
from .store.kept import keep_files
from .store.redaction import Redactor
from .store.run_folder import Slot, write_record
from .store.transcripts import TranscriptWriter
from .surface.delivery import delivery_faults

SINGLE_COMMAND_RULE = (
    "Give each shell call exactly one command: no chains, pipes, redirects or background jobs."
)
RAISE_THE_LIMIT = "raise the limit with --clivsmcp-timeout or `timeout`"
STALL_SECONDS = 60
CLEANUP_TIMEOUT = 30
# A timeout is not the agent's if it spent this share of its time waiting on the API.
BACKOFF_SHARE = 0.25

_READ_ONLY = re.compile(r"read-only file system|readonly database", re.IGNORECASE)


@dataclass(frozen=True)
class Assignment:
    """What a trial needs. `blank` is its result with only the names filled in."""

    blank: Result
    agent: str
    kit: Kit
    hooks: Hooks
    slot: Slot
    timeout: float
    executable: Path | None
    owner: str


class Attempt:
    """`error` is a fault that was not the agent's doing; `fatal` means that it will recur.

    A target sets `gaps`, for what its stand-in lacked, and `outage`, to know its own faults in
    a tool's error.
    """

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.env: dict[str, str] = {}
        self.checks: list[Check] = []
        self.transcript: Transcript | None = None
        self.ending = AgentExit()
        self.error: str | None = None
        self.fatal = False
        self.unrehearsed = False
        self.concluded = False
        self.gaps: list[str] = []
        self.outage: re.Pattern[str] | None = None
        self._blank = assignment.blank.model_copy(update={"started_at": datetime.now(UTC)})
        self._secrets: dict[str, str] = {}
        self._redactor: Redactor | None = None
        assignment.slot.archive()
        write_record(assignment.slot.pending, self._blank, durable=False)

    @cached_property
    def folder(self) -> TrialFolder:
        return TrialFolder(self.assignment.owner, avoid=self.assignment.kit.hidden)

    def close(self) -> None:
        kit = self.assignment.kit
        try:
            # Outside confinement, a command such as `tmux kill-server` could reach the user's own.
            if kit.arm.cleanup and kit.confinement == "bubblewrap" and self.transcript is not None:
                self._clean_up(kit.arm.cleanup)
        finally:
            if folder := self.__dict__.pop("folder", None):
                folder.close()

    def _clean_up(self, command: str) -> None:
        """It fails whenever there was nothing to clean, so that spoils nothing."""
        done = run_shell(dataclasses.replace(self.launch(), timeout=CLEANUP_TIMEOUT), command)
        trial_log.info("the cleanup of %s exited with %s", self.assignment.slot.key, done.code)

    def redactor(self) -> Redactor:
        kit = self.assignment.kit
        # A fixture may take a secret out of `env` again before the result is written.
        secrets = self._secrets | kit.secrets(self.env)
        if self._redactor is None or secrets != self._secrets:
            self._secrets = secrets
            self._redactor = Redactor(
                self._secrets, [*kit.arm.commands, *kit.servers, kit.arm.name]
            )
        return self._redactor

    def run_agent(self, prompt: str, script: Script | None) -> None:
        job, redactor = self.assignment, self.redactor()
        if request := self._blank.first_request:
            request = request.model_copy(update={"task": estimate_text(prompt)})
            self._blank = self._blank.model_copy(update={"first_request": request})
        prompt = with_sheet(prompt, job.kit.arm)
        if job.kit.surface.single_cli_command:
            prompt = f"{prompt}\n\n{SINGLE_COMMAND_RULE}"
        job.slot.prompt.parent.mkdir(parents=True, exist_ok=True)
        job.slot.prompt.write_text(redactor.text(prompt), "utf-8", "replace")
        scrub = job.hooks.scrubber(job.kit.surface)
        with TranscriptWriter.open(
            job.slot.transcript, self.folder.root, scrub, redactor
        ) as writer:
            trial_log.info("started %s", job.slot.key, extra=self._log_fields())
            try:
                self.ending = self._run(prompt, script, writer)
            except BaseException as error:
                self.error = describe(error)
                raise
            finally:
                self.transcript = job.hooks.parse(writer)
        self.fatal = self.transcript.fatal or writer.disk_failed
        self.error = writer.fault or self._fault(self.transcript)
        if self.ending.stderr and not writer.disk_failed:
            job.slot.stderr.write_text(redactor.text(self.ending.stderr), "utf-8", "replace")

    def launch(self, prompt: str = "", script: Script | None = None) -> Launch:
        """With no prompt, it serves to run a command as the agent would."""
        job = self.assignment
        return Launch(
            agent=job.agent,
            prompt=prompt,
            model=self._blank.agent.model,
            mode=self._blank.mode,
            timeout=job.timeout,
            script=script,
            executable=job.executable,
            record=lambda line: True,
            kit=job.kit,
            folder=self.folder,
            trial_env=dict(self.env),
        )

    def _run(self, prompt: str, script: Script | None, writer: TranscriptWriter) -> AgentExit:
        job, started = self.assignment, time.monotonic()
        plays = self._blank.mode == "rehearsal" and job.kit.arm.kind != "baseline"
        launch = self.launch(prompt, script if plays else None)
        ending = job.hooks.run_agent(dataclasses.replace(launch, record=writer.record))
        if ending.seconds is None:
            return dataclasses.replace(ending, seconds=time.monotonic() - started)
        return ending

    def _fault(self, transcript: Transcript) -> str | None:
        job, ending = self.assignment, self.ending
        if fault := ending.error or transcript.error:
            return fault
        if transcript.offer and (
            faults := "; ".join(
                delivery_faults(
                    transcript.offer, job.kit.surface, tool_search=job.kit.arm.tool_search
                )
            )
        ):
            return faults
        if first_cut_request(transcript, self._blank) == 1:  # before the agent could do anything
            return describe_cut(1, self._blank)
        # A pipe hides the exit status of the program that met the fault.
        for call in (c for c in transcript.tool_calls if c.is_error or "|" in (c.command or "")):
            if found := self.outage and self.outage.search(call.result or ""):
                return f"the service behind {call.name} had a fault: {found[0].strip(': ')}"
        if ending.timed_out:
            if (
                transcript.backing_off
                or (transcript.backoff_seconds or 0) > BACKOFF_SHARE * job.timeout
            ):
                return "the time limit passed in waiting to retry the API (rate limit or overload)"
        elif transcript.ending in (None, "interrupted"):
            said = one_line("".join(ending.stderr.strip().splitlines()[-1:]), 300)
            return f"the agent exited with {ending.code} before its result{said and ': '}{said}"
        return None

    def conclude(self, *, failure: str | None = None, crash: str | None = None) -> Result:
        """The result, given the assertion that the task failed or the exception that it met."""
        job, transcript, self.concluded = self.assignment, self.transcript, True
        fields: dict[str, Any] = {
            "checks": self.checks,
            "gaps": self.gaps,
            "agent_started": transcript is not None,
        }
        redactor = self.redactor()
        if transcript is None:
            error = self.error or crash or failure or "the task never called trial.run"
            return redactor.result(self._blank.model_copy(update=fields | {"error": error}))
        if "folder" in self.__dict__:
            fields["files_left_out"] = keep_files(self.folder.work, job.slot.files, redactor)
        fields |= usage(transcript, self._blank.mode, self._blank.agent)
        try:
            fields |= verdicts(transcript, job.kit.surface, job.hooks)
        except Exception as error:  # a user's classifier must not lose a paid trial
            self.error = f"judging the calls failed: {describe(error)}"
        if self.ending.seconds is not None:
            fields["seconds"] = round(
                max(0, self.ending.seconds - (transcript.backoff_seconds or 0)), 3
            )
        fields |= self._outcome(transcript, fields, failure, crash)
        result = redactor.result(self._blank.model_copy(update=fields))
        trial_log.info("%s: %s", job.slot.key, result.outcome, extra=self._log_fields(result))
        return result

    def _outcome(
        self,
        transcript: Transcript,
        measures: Mapping[str, Any],
        failure: str | None,
        crash: str | None,
    ) -> dict[str, Any]:
        if self.error:
            return {"error": self.error}
        lost = {"passed": False, "score": 0.0}
        if self.ending.timed_out:
            return lost | {"outcome": "timeout"} | self._timeout(transcript)
        if transcript.ending == "limit":
            after = f" after {measures['turns']} turns" * bool(measures["turns"])
            detail = f"the agent reached its limit of turns or context{after}"
            return lost | {"outcome": "failed", "detail": detail}
        if request := first_cut_request(transcript, self._blank):
            return lost | {"outcome": "failed", "detail": describe_cut(request, self._blank)}
        unmet = [f"check not met: {check.name}" for check in self.checks if not check.ok]
        # After an unmet check the agent has failed, whatever the next line then trips over.
        if crash and not unmet:
            return {"error": f"the check crashed: {crash}"}
        failure = failure or crash
        if problems := unmet + ([failure] if failure else []):
            met = len(self.checks) - len(unmet)
            detail = "\n".join([*problems, *self._confinement_notes(transcript)])
            return lost | {
                "outcome": "failed",
                "score": met / (met + len(problems)),
                "detail": detail,
            }
        outcome = "clean" if measures["in_surface"] else "escaped"
        return {"outcome": outcome, "passed": True, "score": 1.0}

    def _confinement_notes(self, transcript: Transcript) -> Iterator[str]:
        """A failure may be the confinement's doing, which only the task's author can tell."""
        kit = self.assignment.kit
        if kit.confinement != "bubblewrap":
            return
        for name in kit.hidden_variables(self.env, self.folder):
            yield f"note: confinement hides the path in {name}: use trial.workdir, or `expose`"
        if any(_READ_ONLY.search(call.result or "") for call in transcript.tool_calls):
            yield "note: a tool met a read-only file: under confinement, write in trial.workdir"

    def _timeout(self, transcript: Transcript) -> dict[str, Any]:
        limit, silent = self.assignment.timeout, self.ending.silent_seconds
        detail = f"the agent was stopped at the limit of {limit:g} s"
        if transcript.last_turn_unknown:
            detail += ", in a turn whose calls and tokens are unknown"
            return {"detail": f"{detail}. If the model is only slow, {RAISE_THE_LIMIT}"}
        if silent >= min(STALL_SECONDS, limit / 2):
            detail += f", in a stall: silent for {silent:.0f} s"
            if all(call.result is not None for call in transcript.tool_calls):
                detail += f", waiting for the model. If it is only slow, {RAISE_THE_LIMIT}"
            return {"detail": detail, "stalled": True}
        if transcript.mid_reply:
            detail += f", while the model was still streaming its reply: {RAISE_THE_LIMIT}"
        return {"detail": detail}

    def _log_fields(self, result: Result | None = None) -> dict[str, object]:
        names = {"experiment", "run", "arm", "task", "trial"}
        names |= {"outcome", "cost_usd", "seconds", "error"} if result else set()
        return {"fields": (result or self._blank).model_dump(include=names)}


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "the run was interrupted"
    return str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
