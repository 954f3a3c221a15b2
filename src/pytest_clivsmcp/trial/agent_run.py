"""Running the agent on one prompt, while storing its prompt, stream and standard error."""

import dataclasses
import time
from contextlib import suppress
from dataclasses import dataclass

from ..agents.rehearsal.actions import Script
from ..config.arm import with_cheat_sheet
from ..records.transcript import Transcript
from ..sandbox.process import AgentExit
from ..store.transcripts import TranscriptWriter
from .faults import describe_exception, find_fault
from .resources import TrialResources
from .spec import TrialSpec

SINGLE_COMMAND_RULE = (
    "Give each shell call exactly one command: no chains, pipes, redirects or background jobs."
)


@dataclass(frozen=True)
class AgentRun:
    """What came of one run of the agent.

    Attributes:
        error: A fault that was not the agent's doing.
        fatal: Whether the next trial would meet that fault too.
        exception: What cut the run short, such as Ctrl-C. The caller must raise it again. It is
            handed back so that the transcript, and with it the money spent, is not lost.
    """

    transcript: Transcript
    ending: AgentExit
    error: str | None = None
    fatal: bool = False
    exception: BaseException | None = None

    @property
    def working_seconds(self) -> float | None:
        """The agent's time, less what it spent waiting to retry the model's API."""
        if self.ending.seconds is None:
            return None
        waited = self.transcript.backoff_seconds or 0
        return round(max(0, self.ending.seconds - waited), 3)


def run_agent(
    spec: TrialSpec, resources: TrialResources, task_prompt: str, script: Script | None
) -> AgentRun:
    """Run the agent on the task's prompt. In a rehearsal, the model plays `script`."""
    slot = spec.slot
    redactor = resources.redactor()
    prompt = _full_prompt(spec, task_prompt)
    slot.prompt.parent.mkdir(parents=True, exist_ok=True)
    slot.prompt.write_text(redactor.text(prompt), "utf-8", "replace")
    scrub = spec.hooks.scrubber(spec.prepared_arm.surface)
    run = None
    try:
        with TranscriptWriter.open(
            slot.transcript, resources.folder.root, scrub, redactor
        ) as writer:
            run = _run_and_read(spec, resources, prompt, script, writer)
        if run.exception is not None:
            return run
        run = dataclasses.replace(
            run,
            error=writer.fault or find_fault(spec, run.transcript, run.ending, resources.outage),
            fatal=run.transcript.fatal or writer.disk_failed,
        )
        if run.ending.stderr and not writer.disk_failed:
            slot.stderr.write_text(redactor.text(run.ending.stderr), "utf-8", "replace")
    except BaseException as exception:
        if run is None:
            raise
        return dataclasses.replace(run, exception=exception)
    return run


def _full_prompt(spec: TrialSpec, task_prompt: str) -> str:
    """Add the arm's cheat sheet and the single-command rule, where they apply."""
    prompt = with_cheat_sheet(task_prompt, spec.prepared_arm.arm)
    if spec.prepared_arm.surface.single_cli_command:
        prompt += f"\n\n{SINGLE_COMMAND_RULE}"
    return prompt


def _run_and_read(
    spec: TrialSpec,
    resources: TrialResources,
    prompt: str,
    script: Script | None,
    writer: TranscriptWriter,
) -> AgentRun:
    """Run the agent, and read whatever it printed, however it ended."""
    # A rehearsed baseline has no tool for the script to use, so it gives up at once.
    if spec.identity.mode != "rehearsal" or spec.prepared_arm.arm.kind == "baseline":
        script = None
    started = time.monotonic()
    try:
        launch = dataclasses.replace(
            resources.launch(), prompt=prompt, script=script, record=writer.record
        )
        ending = spec.hooks.run_agent(launch)
    except BaseException as exception:
        transcript = Transcript()
        with suppress(Exception):  # a parser that fails as well must not hide the first cause
            transcript = spec.hooks.parse(writer)
        return AgentRun(transcript, AgentExit(), describe_exception(exception), exception=exception)
    if ending.seconds is None:
        ending = dataclasses.replace(ending, seconds=time.monotonic() - started)
    return AgentRun(spec.hooks.parse(writer), ending)
