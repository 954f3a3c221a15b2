"""Running an agent: passing on its output line by line, timing it, and stopping it.

The agent is started by `supervisor.py`, which kills all that the agent leaves running. We hold one
end of a pipe to the supervisor, called the lifeline. Closing it tells the supervisor to kill the
agent, and that also happens if this process dies.
"""

import contextlib
import dataclasses
import marshal
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import psutil

from .._util.signals import interrupts_delayed
from .environment import start_script
from .folders import TrialFolder
from .ledger import MARKER, kill_marked

_LINE_LIMIT = 32 * 2**20
_STDERR_LIMIT = 2**20
# How long an agent has to exit by itself after giving its result, and again after SIGINT.
_GRACE_SECONDS = 3.0
# This is passed on in the place of a line that is over the limit.
_OVERLONG_LINE = '{"type": "clivsmcp", "subtype": "line_over_limit"}'

_POLL_SECONDS = 0.25

# What a caller can tell `AgentProcess` about the agent:
#   finished: it has given its result, and should exit soon.
#   working:  it is at work, even if it had finished before.
#   asking:   it is sending a request, and the model has not begun to reply.
#   active:   it has only shown a sign of life.
#   stop:     it should be stopped now.
Cue = Literal["finished", "working", "asking", "active", "stop"]


class Command(NamedTuple):
    """A program with its arguments, perhaps behind a sandbox's own.

    Attributes:
        depth: How many processes down from the supervisor the agent itself is.
        namespaces: The descriptors of the namespaces that it must enter.
        get_ready: Called before the program starts, while the supervisor's Python is loading.
    """

    words: Sequence[str]
    depth: int = 1
    namespaces: Sequence[int] = ()
    get_ready: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class AgentExit:
    """How an agent's process ended.

    Attributes:
        seconds: The time from its start to its result.
        silent_seconds: If it timed out, how long it had printed nothing by then.
        error: A fault that was not the agent's doing.
    """

    code: int | None = 0
    seconds: float | None = None
    timed_out: bool = False
    silent_seconds: float = 0.0
    stderr: str = ""
    error: str | None = None


class AgentProcess:
    """Runs one agent, once.

    `on_line` is called with each line that the agent prints, and `poll` a few times a second while
    it prints nothing. Either may return a `Cue`.
    """

    def __init__(
        self,
        folder: TrialFolder,
        on_line: Callable[[str], Cue | None],
        poll: Callable[[], Cue | None],
    ) -> None:
        self._folder = folder
        self._on_line = on_line
        self._poll = poll
        # The line that is arriving. It is None while the rest of an overlong line is skipped.
        self._partial_line: bytearray | None = bytearray()
        self._stderr = bytearray()
        self._started_at = self._last_active_at = time.monotonic()
        self._finished_at: float | None = None
        self._stop_requested = False
        self._is_asking = False

    def run(
        self,
        command: Command,
        environment: Mapping[str, str],
        *,
        stdin: str,
        timeout: float,
        pass_fds: Sequence[int] = (),
    ) -> AgentExit:
        """Run the agent until it exits, is stopped or times out, and leave nothing running."""
        job = marshal.dumps((list(command.words), dict(environment), list(command.namespaces)))
        pass_fds = [*pass_fds, *command.namespaces]
        wall_clock_start = time.time()
        supervisor_end, our_end = os.pipe()
        with os.fdopen(our_end, "wb") as lifeline, selectors.DefaultSelector() as streams:
            try:
                supervisor = self._start_supervisor(supervisor_end, stdin, pass_fds)
            finally:
                os.close(supervisor_end)
            with supervisor:
                assert supervisor.stdout and supervisor.stderr
                streams.register(supervisor.stdout, selectors.EVENT_READ, self._handle_stdout)
                streams.register(supervisor.stderr, selectors.EVENT_READ, self._handle_stderr)
                try:
                    command.get_ready()
                    lifeline.write(job)
                    lifeline.flush()
                    timing = self._watch_agent(supervisor, streams, timeout)
                finally:
                    try:
                        self._interrupt_agent(supervisor, streams, command.depth)
                    finally:
                        lifeline.close()
                        self._wait_for_clean_up(supervisor, wall_clock_start)

        if self._partial_line:
            self._on_line(self._partial_line.decode(errors="replace"))
        stderr = self._stderr.decode(errors="replace")
        return dataclasses.replace(timing, code=supervisor.returncode, stderr=stderr)

    def _start_supervisor(
        self, lifeline: int, stdin: str, pass_fds: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        """Start the supervisor. The agent will inherit its folder and its standard streams."""
        with tempfile.TemporaryFile(dir=self._folder.root) as prompt:
            prompt.write(stdin.encode(errors="replace"))
            prompt.seek(0)
            return start_script(
                "supervisor.py",
                [lifeline],
                {MARKER: self._folder.id},
                cwd=self._folder.work,
                stdin=prompt,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[lifeline, *pass_fds],
            )

    def _watch_agent(
        self, supervisor: subprocess.Popen[bytes], streams: selectors.BaseSelector, timeout: float
    ) -> AgentExit:
        """Pass output on until the agent exits or must be stopped, and return only its timing.

        The timing is taken here so that what the agent prints while being stopped cannot change it.
        """
        self._started_at = self._last_active_at = time.monotonic()
        exited = self._pass_output_on(supervisor, streams, lambda: self._deadline(timeout))
        now = time.monotonic()

        if self._finished_at is not None:
            return AgentExit(seconds=self._finished_at - self._started_at)
        seconds = now - self._started_at
        if exited or self._stop_requested:
            return AgentExit(seconds=seconds)
        return AgentExit(seconds=seconds, timed_out=True, silent_seconds=now - self._last_active_at)

    def _deadline(self, timeout: float) -> float:
        """Return when to stop waiting for the agent. Cues move this while it runs."""
        if self._stop_requested:
            return 0.0
        if self._finished_at is not None:
            return self._finished_at + _GRACE_SECONDS
        return self._started_at + timeout

    def _pass_output_on(
        self,
        supervisor: subprocess.Popen[bytes],
        streams: selectors.BaseSelector,
        deadline: Callable[[], float],
    ) -> bool:
        """Handle the agent's output. Return True when it exits, or False at the deadline."""
        while streams.get_map():
            seconds_left = deadline() - time.monotonic()
            if seconds_left <= 0:
                return False
            ready = streams.select(min(seconds_left, _POLL_SECONDS))
            if not ready:
                # Outside Linux, a daemon can outlive the supervisor and hold the pipes open.
                if supervisor.poll() is not None:
                    break
                self._handle_cue(self._poll())
            # Ctrl-C must not come between reading a chunk and passing it on, or it would be lost.
            with interrupts_delayed():
                for stream, _ in ready:
                    chunk = os.read(stream.fd, 2**16)
                    if chunk:
                        handle_chunk = stream.data
                        handle_chunk(chunk)
                    else:
                        streams.unregister(stream.fileobj)
        supervisor.wait()
        return True

    def _interrupt_agent(
        self, supervisor: subprocess.Popen[bytes], streams: selectors.BaseSelector, depth: int
    ) -> None:
        """Send SIGINT to an agent that is still running, and give it time to exit.

        This comes before any kill, because it makes the agent report its totals.
        """
        # `min` raises ValueError if a process has no children left.
        with contextlib.suppress(psutil.Error, ValueError):
            if supervisor.poll() is None:
                agent = psutil.Process(supervisor.pid)
                for _ in range(depth):  # the agent is the oldest child at each level
                    agent = min(agent.children(), key=lambda each: (each.create_time(), each.pid))
                self._wait_for_reply_to_begin(supervisor, streams)
                agent.send_signal(signal.SIGINT)
        # Even one that has exited may have printed what is not read yet.
        deadline = time.monotonic() + _GRACE_SECONDS
        self._pass_output_on(supervisor, streams, lambda: deadline)

    def _wait_for_reply_to_begin(
        self, supervisor: subprocess.Popen[bytes], streams: selectors.BaseSelector
    ) -> None:
        """If the agent is sending a request, wait a little for the start of the reply.

        The request is billed in any case, but its tokens are known only from the reply.
        """
        patience = time.monotonic() + _GRACE_SECONDS

        def deadline() -> float:
            has_unread_output = bool(streams.select(0))
            return patience if has_unread_output or self._is_asking else 0.0

        if not self._stop_requested:
            self._pass_output_on(supervisor, streams, deadline)

    def _wait_for_clean_up(self, supervisor: subprocess.Popen[bytes], since: float) -> None:
        """Wait for the supervisor to exit, and kill any processes that it may have missed."""
        supervisor_was_killed = supervisor.wait() < 0
        # Only on Linux can the supervisor find processes that have detached themselves.
        if supervisor_was_killed or sys.platform != "linux":
            kill_marked(self._folder.id, since)

    def _handle_stdout(self, chunk: bytes) -> None:
        """Pass on each line that this chunk completes, and keep the start of the next."""
        self._last_active_at = time.monotonic()
        *line_endings, next_line_start = chunk.split(b"\n")
        for line_ending in line_endings:
            self._extend_line(line_ending)
            line, self._partial_line = self._partial_line, bytearray()
            text = _OVERLONG_LINE if line is None else line.decode(errors="replace")
            self._handle_cue(self._on_line(text))
        self._extend_line(next_line_start)

    def _extend_line(self, piece: bytes) -> None:
        if self._partial_line is None:
            return
        self._partial_line += piece
        if len(self._partial_line) > _LINE_LIMIT:
            self._partial_line = None

    def _handle_cue(self, cue: Cue | None) -> None:
        if cue in ("asking", "working", "finished"):
            self._is_asking = cue == "asking"
        if cue == "stop":
            self._stop_requested = True
        elif cue == "active":
            self._last_active_at = time.monotonic()
        elif cue == "finished":
            self._finished_at = time.monotonic()
        elif cue == "working":
            self._finished_at = None

    def _handle_stderr(self, chunk: bytes) -> None:
        """Keep the end of the agent's standard error, up to the limit."""
        self._stderr += chunk
        excess = len(self._stderr) - _STDERR_LIMIT
        if excess <= 0:
            return
        # Drop whole lines only, since half a secret would get past redaction.
        line_break = self._stderr.find(b"\n", excess)
        if line_break == -1:
            self._stderr.clear()
        else:
            del self._stderr[: line_break + 1]
