"""A script that runs one agent, and makes sure that nothing the agent started outlives it.

Its argument is the descriptor of a pipe, the lifeline. That carries the agent's command, its
environment and the namespaces to enter, and then stays open for as long as the trial wants the
agent. It also closes if pytest is killed.

On Linux this process is a subreaper: a daemon that detaches itself becomes its child, and not
init's. So killing children until none is left gets them all.

`process.py` starts this file by its name, once for each trial and without site-packages. It cannot
import our package, and it imports as little else as it can, so as to start fast.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds 7 ms for its enums
import ctypes
import marshal
import os
import select
import sys
import time

PR_SET_CHILD_SUBREAPER = 36  # from <linux/prctl.h>
ANY_CHILD = -1
SECONDS_BETWEEN_KILLS = 0.002
# Exit codes as a shell gives them.
CANNOT_START = 127
KILLED_BY_SIGNAL = 128


def main(lifeline: int) -> int:
    """Run the agent, kill what it leaves, and return its exit code."""
    with open(lifeline, "rb", closefd=False) as pipe:
        if not pipe.peek():  # the trial was interrupted meanwhile
            return CANNOT_START
        command, environment, namespaces = marshal.load(pipe)
    os.set_inheritable(lifeline, False)
    libc = ctypes.CDLL(None)
    if sys.platform == "linux":
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for namespace in namespaces:
        if libc.setns(namespace, 0) != 0:
            print("cannot enter the trial's network", file=sys.stderr)
            return CANNOT_START
        os.close(namespace)
    signal_pipe = open_signal_pipe()

    try:
        agent = os.posix_spawn(
            command[0],
            command,
            environment,
            setpgroup=0,  # The agent leads a new process group.
            # Python, or whatever started it, may be ignoring these, and the agent must not.
            setsigdef=(signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START

    status = wait_for_agent(agent, lifeline, signal_pipe)
    exit_code = os.waitstatus_to_exitcode(status)
    kill(-agent)
    kill_all_children()
    if exit_code < 0:
        signal_number = -exit_code
        return KILLED_BY_SIGNAL + signal_number
    return exit_code


def open_signal_pipe() -> int:
    """Return a pipe that gets the number of each SIGCHLD and SIGTERM, for `select` to wait on."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        # Python writes to the pipe only for a signal that has a handler.
        signal.signal(number, lambda *_: None)
    return read_end


def wait_for_agent(agent: int, lifeline: int, signal_pipe: int) -> int:
    """Return the agent's wait status. Kill it first if the lifeline closes or SIGTERM comes."""
    while True:
        exited_child, status = os.waitpid(ANY_CHILD, os.WNOHANG)
        if exited_child == agent:
            return status
        if exited_child != 0:
            continue  # That was an orphan, and more may have exited.
        readable = select.select([lifeline, signal_pipe], [], [])[0]
        if lifeline in readable or signal.SIGTERM in os.read(signal_pipe, 4096):
            kill(-agent)
            _, status = os.waitpid(agent, 0)
            return status


def kill_all_children() -> None:
    """Kill children until none is left. The children of each one that dies become ours."""
    while True:
        try:
            exited_child, _ = os.waitpid(ANY_CHILD, os.WNOHANG)
        except ChildProcessError:
            return
        if exited_child == 0:
            for pid in list_children():
                kill(pid)
            time.sleep(SECONDS_BETWEEN_KILLS)


def list_children() -> list[int]:
    """Return the ids of this process's children. Only Linux has the /proc that this needs."""
    children = []
    if sys.platform == "linux":
        for name in os.listdir("/proc"):
            try:
                pid = int(name)
                parent = read_parent(pid)
            except (OSError, ValueError, IndexError):
                continue  # The entry is not a process, or the process has gone.
            if parent == os.getpid():
                children.append(pid)
    return children


def read_parent(pid: int) -> int:
    # The file reads "PID (NAME) STATE PARENT ...", and NAME may hold blanks and brackets.
    with open(f"/proc/{pid}/stat", "rb") as file:
        after_name = file.read().rpartition(b")")[2]
    return int(after_name.split()[1])


def kill(pid: int) -> None:
    """Kill a process, or with -pid its group. Ignore one that has gone, or that is not ours."""
    try:  # noqa: SIM105 - contextlib would be one more import
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
