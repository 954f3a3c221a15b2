"""What every trial needs, and the faults in it that must not count against an agent."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_clivsmcp import SetupError

PROGRAMS = Path(__file__).with_name("programs")
# With no command, tmux alone would start a login shell, whose profile resets PATH.
TMUX_CONF = 'set -g default-command "exec $SHELL"\n'


def prepare_terminals(trial):
    """The same for every arm, so that a program finds one environment in all four tools."""
    config = trial.workdir / ".config"
    (config / "tmux").mkdir(parents=True)
    (config / "tmux" / "tmux.conf").write_text(TMUX_CONF)
    trial.env["XDG_CONFIG_HOME"] = str(config)
    if sys.platform == "linux" and os.geteuid() == 0:
        run_tool(config, "gcc", "-shared", "-fPIC", "-o", "pty_owner.so", PROGRAMS / "pty_owner.c")
        trial.env["LD_PRELOAD"] = str(config / "pty_owner.so")


@functools.cache
def require_working_lldb():
    """Do what a task needs of lldb, before an agent is paid to find that it cannot."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "probe.c").write_text("int status;\nint main(void) { return status; }\n")
        run_tool(folder, "gcc", "-g", "-o", "probe", "probe.c")
        commands = ("breakpoint set --name main", "run", "expression status = 42", "continue")
        options = [word for command in commands for word in ("-o", command)]
        said = run_tool(folder, "lldb", "--batch", *options, "probe")
    if "exited with status = 42" not in said:
        raise SetupError(f"lldb cannot debug a program here: {_last_lines(said)}")


def refuse_fault(transcript, pattern):
    """Make the trial an error if a tool said this."""
    for call in transcript.tool_calls:
        if found := re.search(pattern, call.result or ""):
            raise SetupError(f"the trial's set-up was at fault: {found[0]}")


def run_tool(folder, *command):
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise SetupError(f"{command[0]} does not work here: {_last_lines(done.stdout)}")
    return done.stdout


def _last_lines(text):
    return " ".join(text.strip().splitlines()[-3:])
