"""Running an agent under a supervisor: its output line by line, its time limit, and its end."""

import contextlib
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
from pathlib import Path
from typing import Literal

import psutil

from .folders import TrialFolder
from .ledger import MARKER, kill_marked

LINE_LIMIT = 32 * 2**20
STDERR_LIMIT = 2**20
GRACE = 3.0
OVERLONG_LINE = '{"type": "clivsmcp", "subtype": "line_over_limit"}'

# What a line of the stream says of the agent: it has given its result, it is at work (again),
# it has only shown a sign of life, or it should be stopped now.
Cue = Literal["finished", "working", "active", "stop"]


@dataclass(frozen=True)
class AgentExit:
    """How an agent ended.

    `seconds` runs from its start to its result. `silent_seconds` is how long it had said
    nothing when it timed out. `error` is a fault that was not the agent's doing.
    """

    code: int | None = 0
    seconds: float | None = None
    timed_out: bool = False
    silent_seconds: float = 0.0
    stderr: str = ""
    error: str | None = None


class AgentProcess:
    """`depth` is how many processes down from the supervisor the agent itself is. `poll` is
    asked while the agent prints nothing."""

    def __init__(
        self,
        folder: TrialFolder,
        on_line: Callable[[str], Cue | None],
        poll: Callable[[], Cue | None],
        *,
        depth: int,
    ) -> None:
        self._folder, self._on_line, self._depth = folder, on_line, depth
        self._poll = poll
        self._line: bytearray | None = bytearray()  # None while a line over the limit passes
        self._stderr = bytearray()
        self._started = self._heard = time.monotonic()
        self._finished: float | None = None
        self._stop = False

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        stdin: str,
        timeout: float,
        pass_fds: Sequence[int] = (),
    ) -> AgentExit:
        job = marshal.dumps((list(command), dict(environment)))
        since = time.time()
        supervisor_end, our_end = os.pipe()
        with os.fdopen(our_end, "wb") as lifeline, selectors.DefaultSelector() as streams:
            try:
                supervisor = self._start_supervisor(supervisor_end, stdin, pass_fds)
            finally:
                os.close(supervisor_end)
            with supervisor:
                assert supervisor.stdout and supervisor.stderr
                streams.register(supervisor.stdout, selectors.EVENT_READ, self._take_stdout)
                streams.register(supervisor.stderr, selectors.EVENT_READ, self._take_stderr)
                try:
                    lifeline.write(job)
                    lifeline.flush()
                    self._started = self._heard = time.monotonic()
                    ended = self._pump(supervisor, streams, lambda: self._deadline(timeout))
                    now, heard, finished = time.monotonic(), self._heard, self._finished
                    timed_out = not (ended or finished or self._stop)
                finally:
                    try:
                        self._interrupt(supervisor, streams)
                    finally:
                        lifeline.close()
                        if supervisor.wait() < 0 or sys.platform != "linux":
                            kill_marked(self._folder.id, since)
        if self._line:
            self._on_line(self._line.decode(errors="replace"))
        return AgentExit(
            code=supervisor.returncode,
            seconds=(finished or now) - self._started,
            timed_out=timed_out,
            silent_seconds=now - heard if timed_out else 0.0,
            stderr=self._stderr.decode(errors="replace"),
        )

    def _start_supervisor(
        self, lifeline: int, stdin: str, pass_fds: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        loader = {k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")}
        with tempfile.TemporaryFile(dir=self._folder.root) as prompt:
            prompt.write(stdin.encode(errors="replace"))
            prompt.seek(0)
            return subprocess.Popen(
                [sys.executable, "-IS", Path(__file__).with_name("supervisor.py"), str(lifeline)],
                cwd=self._folder.work,
                env=loader | {MARKER: self._folder.id},
                stdin=prompt,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[lifeline, *pass_fds],
                start_new_session=True,
            )

    def _deadline(self, timeout: float) -> float:
        if self._stop:
            return 0.0
        return self._finished + GRACE if self._finished else self._started + timeout

    def _pump(
        self,
        supervisor: subprocess.Popen[bytes],
        streams: selectors.BaseSelector,
        deadline: Callable[[], float],
    ) -> bool:
        """Pass output on until the agent has ended (True) or the deadline has come."""
        while streams.get_map():
            left = deadline() - time.monotonic()
            if left <= 0:
                return False
            ready = streams.select(min(left, 0.25))
            # Where there is no subreaper, a daemon can hold the pipes open.
            if not ready and supervisor.poll() is not None:
                break
            if not ready:
                self._take_cue(self._poll())
            for key, _ in ready:
                if chunk := os.read(key.fd, 2**16):
                    key.data(chunk)
                else:
                    streams.unregister(key.fileobj)
        supervisor.wait()
        return True

    def _interrupt(
        self, supervisor: subprocess.Popen[bytes], streams: selectors.BaseSelector
    ) -> None:
        """SIGINT comes before any kill, because it makes the agent report its totals."""
        if supervisor.poll() is not None:
            return
        with contextlib.suppress(psutil.Error, ValueError):
            agent = psutil.Process(supervisor.pid)
            for _ in range(self._depth):
                agent = min(agent.children(), key=lambda child: (child.create_time(), child.pid))
            agent.send_signal(signal.SIGINT)
            deadline = time.monotonic() + GRACE
            self._pump(supervisor, streams, lambda: deadline)

    def _take_stdout(self, chunk: bytes) -> None:
        self._heard = time.monotonic()
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                line, self._line = self._line, bytearray()
                text = OVERLONG_LINE if line is None else line.decode(errors="replace")
                self._take_cue(self._on_line(text))
            if self._line is not None:
                self._line += piece
                if len(self._line) > LINE_LIMIT:
                    self._line = None

    def _take_cue(self, cue: Cue | None) -> None:
        if cue == "stop":
            self._stop = True
        elif cue == "active":
            self._heard = time.monotonic()
        elif cue:
            self._finished = time.monotonic() if cue == "finished" else None

    def _take_stderr(self, chunk: bytes) -> None:
        self._stderr += chunk
        if len(self._stderr) > STDERR_LIMIT:
            # Whole lines only, since half a secret would get past redaction.
            cut = self._stderr.find(b"\n", len(self._stderr) - STDERR_LIMIT) + 1
            del self._stderr[: cut or len(self._stderr)]
