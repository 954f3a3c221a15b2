"""Telling a tool that lacked a host from all else that a closed network refuses.

The network does not know who asked. So each refusal is set against the calls that were open then.
"""

import itertools
import re
from collections.abc import Callable, Iterable

from ..agents.launch import Launch
from ..config.hosts import Host
from ..records.surface import Surface
from ..records.transcript import ToolCall, Transcript
from ..scoring.surface.programs import programs_started_by
from ..scoring.surface.use import surfaces_used
from ..scoring.tool_names import has_failed, names_no_such_tool
from ..store.transcripts import TranscriptWriter

# What may stand beside the tool in a shell call without being a suspect.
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


class RefusalWatch:
    """Notes how far the agent's stream had got at each refusal. Pass each line to `record`."""

    def __init__(self, launch: Launch, writer: TranscriptWriter) -> None:
        self._launch = launch
        self._writer = writer
        self._refused = launch.folder.gateway.refused
        self._moments: list[int] = []

    def record(self, line: str) -> bool:
        self._moments += [self._writer.line_count] * (len(self._refused) - len(self._moments))
        return self._writer.record(line)

    def hosts_lacked(self, transcript: Transcript, parse_first: Callable[[int], Transcript]) -> str:
        """Explain the hosts that were refused to the arm's own tool, and only in failed calls.

        `parse_first` reads that many lines of the stream.
        """
        launch = self._launch
        if not self._refused:
            return ""
        calls = _tool_work(transcript)
        own_calls = [call for call in calls if _is_the_tool_alone(call, launch.surface)]
        moments_by_host: dict[Host, set[int]] = {}
        moments = itertools.chain(self._moments, itertools.repeat(self._writer.line_count))
        for host, moment in zip(self._refused, moments, strict=False):
            moments_by_host.setdefault(host, set()).add(moment)

        def is_lacked(host: Host, moment: int) -> bool:
            ended = sum(call.result is not None for call in _tool_work(parse_first(moment)))
            open_calls = [call for call in calls[ended:] if call.turn == calls[ended].turn]
            is_all_own = all(call in own_calls for call in open_calls)
            if not (is_all_own and any(self._fails_for(call, host) for call in open_calls)):
                return False
            # An update check may fall in a mistyped call. The tool then goes on to work without it.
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
        """Say whether a call may have failed for want of the host."""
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


def _tool_work(transcript: Transcript) -> list[ToolCall]:
    """Return the calls that could use the network."""
    calls = transcript.tool_calls
    return [call for call in calls if call.command is not None or call.name.startswith("mcp__")]


def _is_the_tool_alone(call: ToolCall, surface: Surface) -> bool:
    if not surfaces_used([call], surface):
        return False
    programs = {invocation.name for invocation in programs_started_by(call, surface)}
    suspects = programs - _OFFLINE_PROGRAMS
    # A single one may be what runs the skill's script.
    return len(suspects) <= 1 or suspects <= set(surface.commands)


def _names(host: Host, texts: Iterable[str]) -> bool:
    word = f":{host.port}" if host.is_loopback else host.name
    return any(word in text.lower() for text in texts)
