"""Finding faults of the machine, the model's API, the set-up and our own parts.

Only these make a trial an error. What the tool under test does is its arm's result.
"""

import errno
import itertools
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from .._util.text import one_line
from ..agents.launch import Launch
from ..agents.ollama import describe_cut, first_cut_request
from ..config.hosts import Host
from ..config.servers import tool_prefix
from ..records.base import SetupError
from ..records.surface import Surface
from ..records.transcript import ToolCall, Transcript
from ..sandbox.process import AgentExit
from ..scoring.results import INTERRUPTED
from ..scoring.shell_rule import programs_started_by
from ..scoring.surface import delivery_faults, surfaces_used
from ..scoring.tool_names import has_failed, names_no_such_tool
from ..store.files import is_full
from ..store.transcripts import TranscriptWriter
from .plan import TrialSpec

# A timeout is not the agent's if it spent more than this share of its time waiting on the API.
_BACKOFF_SHARE = 0.25
KEEP_DATA_IN_TRIAL = (
    "give it a path in the working folder, by an argument or a variable, such as one in `trial.env`"
)
# At the start of a word: an absolute path, one that leads up and out, or a variable.
_OUTSIDE_PATH = re.compile(r"""(?<![^\s"'=>])(?:/(?!dev/)\w|\.\.(?![\w.])|\$[{A-Z])""")
# How each agent answers a call to an MCP server that has died.
_SERVER_GONE = re.compile(
    r"(?:MCP error -32000: )?Connection closed|MCP server .* is not connected"
    r"|tool call error: [^\n]*\s+Caused by:\s+Transport closed"
)
_OUT_OF_RESOURCES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# Programs that never use the network, and so cannot have asked for a refused host.
_OFFLINE_PROGRAMS = {
    "awk", "cat", "cd", "cut", "echo", "env", "export", "grep", "head", "jq", "ls", "printf", "sed",
    "sleep", "sort", "tail", "tee", "time", "timeout", "tr", "true", "uniq", "wc",
}  # fmt: skip
# What Chromium asks for by itself. A tool may bring a Chromium of its own.
_CHROMIUMS_OWN = re.compile(
    r".*\.(?:google|gstatic|gvt1)\.com"
    r"|(?:update|content-autofill|optimizationguide-pa|safebrowsing)\.googleapis\.com"
)
_FAILURE = re.compile(r"error|fail|refused|could not|cannot|unable", re.IGNORECASE)
_HELP = re.compile(r" (?:--help|-h|help|--version)\b")
# Each moment costs a reading of the stream.
_MOST_MOMENTS = 30


def find_fault(
    spec: TrialSpec,
    transcript: Transcript,
    ending: AgentExit,
    outage: re.Pattern[str] | None,
    trial_root: Path,
) -> str | None:
    return (
        ending.error
        or transcript.error
        or _arm_not_delivered(spec, transcript)
        or _own_tool_denied(spec, transcript)
        or _own_tool_cannot_write(spec, transcript, trial_root)
        or _first_request_too_long(spec, transcript)
        or _service_outage(transcript, outage)
        or _timeout_while_retrying(spec, transcript, ending)
        or _early_exit(transcript, ending)
    )


def is_fault(error: BaseException) -> bool:
    """Whether a task's exception is the machine's or the set-up's, and so not a failed check."""
    if isinstance(error, SetupError):
        return not error.may_be_the_agents_doing
    return isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES


def lost_server(transcript: Transcript) -> str | None:
    """Name the first call that found its MCP server gone, to explain a failure."""
    for number, call in enumerate(transcript.tool_calls, 1):
        is_mcp_error = call.is_error and call.name.startswith("mcp__")
        if is_mcp_error and _SERVER_GONE.fullmatch((call.result or "").strip()):
            return f"the MCP server was lost in call {number}, {call.name}"
    return None


def describe_exception(error: BaseException) -> str:
    """Put an exception in the words that a result stores."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, SetupError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def full_disk_fault(run_folder: Path, temporary_folder: Path) -> str | None:
    for folder, setting in ((temporary_folder, "TMPDIR"), (run_folder, "--clivsmcp-dir")):
        if is_full(folder):
            return f"the disk that holds {folder} is full: make room there, or change {setting}"
    return None


def _arm_not_delivered(spec: TrialSpec, transcript: Transcript) -> str | None:
    """The agent started with other tools than the arm's."""
    if transcript.available_tools is None:
        return None
    prepared_arm = spec.prepared_arm
    faults = delivery_faults(
        transcript.available_tools, prepared_arm.surface, tool_search=prepared_arm.arm.tool_search
    )
    return "; ".join(faults) or None


def _own_tool_denied(spec: TrialSpec, transcript: Transcript) -> str | None:
    surface = spec.prepared_arm.surface
    prefixes = tuple(tool_prefix(server) for server in surface.servers)
    for call in transcript.tool_calls:
        loads_own_skill = call.name == "Skill" and call.skill == surface.skill
        if call.denied and (loads_own_skill or call.name.startswith(prefixes)):
            return f"the agent was denied permission for {call.name}, which is the arm's own tool"
    return None


def _own_tool_cannot_write(spec: TrialSpec, transcript: Transcript, trial_root: Path) -> str | None:
    """Confinement kept the tool under test from writing where it keeps its data."""
    prepared_arm = spec.prepared_arm
    if prepared_arm.confinement != "bubblewrap":
        return None
    for call in transcript.tool_calls:
        if not (call.is_error and "read-only file system" in (call.result or "").lower()):
            continue
        agent_chose_the_place = _OUTSIDE_PATH.search(call.request.replace(str(trial_root), "."))
        if surfaces_used([call], prepared_arm.surface) and not agent_chose_the_place:
            return (
                f"{call.name} writes outside the trial's folder, which confinement forbids "
                f"({one_line(call.result or '', 200)}): {KEEP_DATA_IN_TRIAL}"
            )
    return None


def _first_request_too_long(spec: TrialSpec, transcript: Transcript) -> str | None:
    pending = spec.pending
    if first_cut_request(transcript, pending.agent, pending.first_request) == 1:
        return describe_cut(1, pending.agent)
    return None


def _service_outage(transcript: Transcript, outage: re.Pattern[str] | None) -> str | None:
    if outage is None:
        return None
    for call in transcript.tool_calls:
        # A pipe hides the exit status of the program that met the fault.
        may_have_failed = call.is_error or "|" in (call.command or "")
        if may_have_failed and (found := outage.search(call.result or "")):
            return f"the service behind {call.name} had a fault: {found[0].strip(': ')}"
    return None


def _timeout_while_retrying(
    spec: TrialSpec, transcript: Transcript, ending: AgentExit
) -> str | None:
    if not ending.timed_out:
        return None
    waited_long = (transcript.backoff_seconds or 0) > _BACKOFF_SHARE * spec.trial.timeout
    if transcript.backing_off or waited_long:
        return "the time limit passed in waiting to retry the API (rate limit or overload)"
    return None


def _early_exit(transcript: Transcript, ending: AgentExit) -> str | None:
    if ending.timed_out or transcript.ending not in (None, "interrupted"):
        return None
    message = f"the agent exited with {ending.code} before its result"
    stderr_lines = ending.stderr.strip().splitlines()
    if stderr_lines:
        message += f": {one_line(stderr_lines[-1], 300)}"
    return message


class RefusalWatch:
    """Tells the hosts that the arm's tool lacked from all else that a closed network refuses.

    The network does not know who asked. So this notes each refusal's moment, as a number of lines
    of the agent's stream, and looks at the calls that were open then. Pass each line to `record`.
    """

    def __init__(self, launch: Launch, writer: TranscriptWriter) -> None:
        self._launch = launch
        self._writer = writer
        self._refused = launch.folder.gateway.refused
        self._moments: list[int] = []

    def record(self, line: str) -> bool:
        self._moments += [self._writer.line_count] * (len(self._refused) - len(self._moments))
        return self._writer.record(line)

    def hosts_lacked(self, transcript: Transcript, parse: Callable[[list[str]], Transcript]) -> str:
        """Explain the hosts that were refused to the arm's own tool, and only in failed calls."""
        launch = self._launch
        if not self._refused:
            return ""
        calls = _networked_calls(transcript)
        own_calls = [call for call in calls if _is_the_tool_alone(call, launch.surface)]
        moments_by_host: dict[Host, set[int]] = {}
        moments = itertools.chain(self._moments, itertools.repeat(self._writer.line_count))
        for host, moment in zip(self._refused, moments, strict=False):
            moments_by_host.setdefault(host, set()).add(moment)

        @cache
        def calls_ended_at(moment: int) -> int:
            so_far = parse(list(itertools.islice(self._writer, moment)))
            return sum(call.result is not None for call in _networked_calls(so_far))

        def is_lacked(host: Host, moment: int) -> bool:
            ended = calls_ended_at(moment)
            open_calls = [call for call in calls[ended:] if call.turn == calls[ended].turn]
            is_all_own = all(call in own_calls for call in open_calls)
            if not (is_all_own and any(self._fails_for(call, host) for call in open_calls)):
                return False
            # A mistyped call may coincide with an update check, which the tool does not need.
            later = [call for call in calls[ended + len(open_calls) :] if call in own_calls]
            works_later = any(
                not (_has_failed(call) or _HELP.search(call.request)) for call in later
            )
            return not works_later or _names(host, (call.result or "" for call in open_calls))

        lacked = []
        for host, its_moments in itertools.islice(moments_by_host.items(), _MOST_MOMENTS):
            agent_chose_it = _names(host, (call.request for call in calls))
            if agent_chose_it and not _names(host, [launch.prompt]):
                continue
            is_suspect = any(self._fails_for(call, host) for call in own_calls)
            first_moments = sorted(its_moments)[:_MOST_MOMENTS]
            if is_suspect and all(is_lacked(host, moment) for moment in first_moments):
                lacked.append(host)
        return launch.folder.gateway.explain(lacked, launch.arm.hosts)

    def _fails_for(self, call: ToolCall, host: Host) -> bool:
        """Whether a call may have failed for want of the host."""
        is_named = _names(host, [call.result or ""])
        fails = _has_failed(call) and not names_no_such_tool(call)
        # A browser makes requests of its own, and for its pages' trackers, during any call.
        if self._launch.prepared_arm.experiment.browser or _CHROMIUMS_OWN.fullmatch(host.name):
            return fails and is_named
        return fails


def _has_failed(call: ToolCall) -> bool:
    if has_failed(call) or call.result is None:
        return True
    hides_its_status = bool(re.search(r"[|;\n]", call.command or ""))
    return hides_its_status and bool(_FAILURE.search(call.result))


def _networked_calls(transcript: Transcript) -> list[ToolCall]:
    calls = transcript.tool_calls
    return [call for call in calls if call.command is not None or call.name.startswith("mcp__")]


def _is_the_tool_alone(call: ToolCall, surface: Surface) -> bool:
    if not surfaces_used([call], surface):
        return False
    programs = {invocation.name for invocation in programs_started_by(call, surface)}
    suspects = programs - _OFFLINE_PROGRAMS
    # One other program may be the interpreter of the skill's script.
    return len(suspects) <= 1 or suspects <= set(surface.commands)


def _names(host: Host, texts: Iterable[str]) -> bool:
    word = f":{host.port}" if host.is_loopback else host.name
    return any(word in text.lower() for text in texts)
