"""A script that runs one agent and sees to it that nothing the agent started outlives it.

Its argument is a pipe, which carries the command and then stays open for as long as the trial
wants the agent. A killed pytest closes the pipe too. On Linux it is a subreaper: a detached
daemon becomes its child and not init's, so killing children until none is left gets them all.

It starts once a trial, so it imports as little as it can.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36


def children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        try:
            with open(f"/proc/{int(name)}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, ValueError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def wait_for(agent: int, lifeline: int, wakeup: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == agent:
            return status
        if pid == 0:
            ready = select.select([lifeline, wakeup], [], [])[0]
            if lifeline in ready or signal.SIGTERM in os.read(wakeup, 4096):
                kill(-agent)
                return os.waitpid(agent, 0)[1]


def main(lifeline: int) -> int:
    with open(lifeline, "rb", closefd=False) as pipe:
        command, environment = marshal.load(pipe)
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeup, signalled = os.pipe()
    os.set_blocking(signalled, False)
    signal.set_wakeup_fd(signalled)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        agent = os.posix_spawn(
            command[0],
            command,
            environment,
            setpgroup=0,
            setsigdef=(signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    code = os.waitstatus_to_exitcode(wait_for(agent, lifeline, wakeup))
    kill(-agent)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in children():
                    kill(pid)
                time.sleep(0.002)
    except ChildProcessError:
        return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
