"""Running the agent on one prompt, while storing its prompt, stream and standard error."""

import dataclasses
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..agents.definitions import mcp_definitions, with_known_cuts
from ..agents.launch import Launch, Meter
from ..agents.mcp_client import Listing, with_overrides
from ..agents.services import services_for
from ..config.arm import with_cheat_sheet
from ..model.script import Script
from ..records.tools import Definition
from ..records.transcript import Transcript
from ..replay.playback import Playback
from ..sandbox import bubblewrap
from ..sandbox.copies import paths_named_by
from ..sandbox.process import AgentExit
from ..sandbox.visibility import SCRIPT_SUFFIXES
from ..store.files import is_full
from ..store.transcripts import Lines, TranscriptWriter
from .faults import RefusalWatch, describe_exception, find_fault, full_disk_fault, lost_server
from .plan import TrialSpec
from .resources import TrialResources

# People edit such files during a run, and programs write such reports, with no harm to a trial.
_HARMLESS_SUFFIXES = {*SCRIPT_SUFFIXES, ".md", ".toml", ".log", ".xml", ".html"}
_SINGLE_COMMAND_RULE = (
    "Give each shell call exactly one command: no chains, pipes, redirects or background jobs."
)


@dataclass(frozen=True)
class AgentRun:
    """What came of one run of the agent.

    Attributes:
        error: A fault that was neither the agent's doing nor its tool's.
        fatal: Whether the next trial would meet that fault too.
        dead_server: How the arm's server ended while the agent was at work, if it did.
        shared_file: A file outside the trial's folder that the tool under test changed.
        hosts_lacked: The hosts that the network refused to the arm's own tool, with advice.
        refusals: What the network refused to anyone, with advice.
        definitions: The tools of the servers that only this trial could reach.
        playback: In a replay, what stood in for the model.
        exception: What cut the run short, such as Ctrl-C. The caller must raise it again. It is
            handed back so that the transcript, and with it the money spent, is not lost.
    """

    transcript: Transcript
    ending: AgentExit
    error: str | None = None
    fatal: bool = False
    dead_server: str | None = None
    shared_file: Path | None = None
    hosts_lacked: str = ""
    refusals: str | None = None
    definitions: list[Definition] = field(default_factory=list)
    playback: Playback | None = None
    exception: BaseException | None = None

    @property
    def working_seconds(self) -> float | None:
        """The agent's time, less what it spent waiting to retry the model's API."""
        if self.ending.seconds is None:
            return None
        waited = self.transcript.backoff_seconds or 0
        return round(max(0, self.ending.seconds - waited), 3)


def run_agent(
    spec: TrialSpec,
    resources: TrialResources,
    task_prompt: str,
    script: Script | None,
    meter: Meter,
) -> AgentRun:
    """Have the agent's adapter run it, and read whatever it printed, however it ended."""
    slot = spec.slot
    redactor = resources.redactor()
    prompt = with_cheat_sheet(task_prompt, spec.prepared_arm.arm)
    if spec.prepared_arm.surface.single_cli_command:
        prompt += f"\n\n{_SINGLE_COMMAND_RULE}"
    # A rehearsed baseline has no tool for the script to use, so it gives up at once.
    if spec.pending.mode != "rehearsal" or spec.prepared_arm.arm.kind == "baseline":
        script = None
    slot.prompt.parent.mkdir(parents=True, exist_ok=True)
    slot.prompt.write_text(redactor.text(prompt), "utf-8", "replace")
    scrub = spec.hooks.scrubber(spec.prepared_arm.surface)
    root = resources.folder.root
    # The services start first, so that a trial in which they fail is known to have cost nothing.
    with services_for(resources.launch()) as services:
        definitions = _tools_served_by_fixtures(spec, services.launch)
        with TranscriptWriter.open(slot.transcript, root, scrub, redactor) as writer:
            launch = dataclasses.replace(services.launch, prompt=prompt, script=script, meter=meter)
            playback = None
            started = time.monotonic()
            try:
                refusal_watch = RefusalWatch(launch, writer)
                launch = dataclasses.replace(launch, record=refusal_watch.record)
                if spec.recorded is not None:
                    playback = Playback(spec.recorded, spec.recorded.transcript(spec.hooks), launch)
                    # A replay makes one call in each turn, where the model may have made several.
                    arm = spec.prepared_arm.with_arm_keys(max_turns=None)
                    launch = dataclasses.replace(launch, prepared_arm=arm, script=playback.play)
                file_watch = _SharedFileWatch(launch)
                ending = spec.hooks.run_agent(launch)
            except BaseException as exception:
                run = _cut_short(spec, writer, exception)
                return dataclasses.replace(run, definitions=definitions)
            if ending.seconds is None:
                ending = dataclasses.replace(ending, seconds=time.monotonic() - started)
            if meter.stop_reason:
                ending = dataclasses.replace(ending, timed_out=True)
            transcript = spec.hooks.parse(writer)
            hosts_lacked = refusal_watch.hosts_lacked(transcript, spec.hooks.parse)
            refusals = launch.advice_on_refusals()
            shared_file = file_watch.changed_file()
        dead_bridge = services.dead_bridge()
        dead_server = services.dead_server() or lost_server(transcript)

    disk_fault = None
    # A full disk under the run's folder has spoiled nothing as long as the transcript is whole.
    if writer.disk_failed or is_full(root):
        disk_fault = full_disk_fault(slot.run, root.parent)
    if ending.stderr:
        with suppress(OSError):  # the result matters more
            slot.stderr.write_text(redactor.text(ending.stderr), "utf-8", "replace")
    own_fault = disk_fault or writer.fault or dead_bridge
    fault = own_fault or find_fault(spec, transcript, ending, resources.outage, root)
    return AgentRun(
        transcript,
        ending,
        error=fault and "; ".join(filter(None, [fault, refusals])),
        fatal=transcript.fatal or writer.disk_failed or disk_fault is not None,
        dead_server=dead_server,
        shared_file=shared_file,
        hosts_lacked=hosts_lacked,
        refusals=refusals,
        definitions=definitions,
        playback=playback,
    )


def recover_run(spec: TrialSpec, exception: BaseException) -> AgentRun | None:
    """Read a run that an exception cut short from the store. Return None if it never began."""
    if not spec.slot.transcript.exists():
        return None
    return _cut_short(spec, Lines(spec.slot.transcript), exception)


def _cut_short(spec: TrialSpec, lines: Iterable[str], exception: BaseException) -> AgentRun:
    """Return a run that ended in this exception, with what the agent had printed by then."""
    transcript = Transcript()
    with suppress(Exception):  # a parser that fails as well must not hide the first cause
        transcript = spec.hooks.parse(lines)
    return AgentRun(transcript, AgentExit(), describe_exception(exception), exception=exception)


def _tools_served_by_fixtures(spec: TrialSpec, launch: Launch) -> list[Definition]:
    """Ask for the tools of the servers that no probe could reach before the run."""
    first_request = spec.pending.first_request
    if first_request is None or first_request.tool is not None:
        return []
    listings = {}
    for name in launch.servers:
        if spec.prepared_arm.is_served_by_a_fixture(name):
            listings[name] = Listing.ask(launch, name)
    listings = with_overrides(launch, listings)
    holds_back = bool(spec.pending.tool_search)
    definitions = mcp_definitions(
        launch.surface, listings, None, None, launch.bytes_per_token, holds_back=holds_back
    )
    return with_known_cuts(definitions, launch.agent, holds_back=holds_back)


class _SharedFileWatch:
    """Notices a tool that keeps its data outside the trial's folder, where trials would share it.

    Confinement prevents that. Without it, we watch the files beside the tool's code and those that
    its arguments name.
    """

    def __init__(self, launch: Launch) -> None:
        self._places: set[Path] = set()
        if not launch.prepared_arm.is_confined:
            self._places = _places_to_watch(launch)
        self._before = self._snapshot()

    def changed_file(self) -> Path | None:
        """Return a file that has been made or changed since, if any has."""
        changed = self._snapshot().items() - self._before.items()
        return min((file for file, _ in changed), default=None)

    def _snapshot(self) -> dict[Path, tuple[int, int]]:
        """Return the time and size of each watched file, and of each file in a watched folder."""
        states = {}
        for place in self._places:
            with suppress(OSError):
                for file in list(place.iterdir()) if place.is_dir() else [place]:
                    is_harmless = file.suffix in _HARMLESS_SUFFIXES or file.name.startswith(".")
                    if not is_harmless and file.is_file():
                        status = file.stat()
                        states[file] = (status.st_mtime_ns, status.st_size)
        return states


def _places_to_watch(launch: Launch) -> set[Path]:
    programs = [*launch.arm.commands, *launch.prepared_arm.wrapped_commands]
    places = set()
    for server in launch.all_servers.values():
        programs.append(server.command or "")
        for path in paths_named_by(server):
            places.add(path.parent if path.suffix in SCRIPT_SUFFIXES else path)
    for name in programs:
        program = shutil.which(name, path=launch.prepared_arm.search_path)
        if program:
            places.add(Path(os.path.realpath(program)).parent)
    unwatched = (*bubblewrap.SYSTEM, launch.folder.root)
    return {place for place in places if not any(map(place.is_relative_to, unwatched))}
