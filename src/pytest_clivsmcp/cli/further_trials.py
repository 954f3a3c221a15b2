"""Running further trials like a stored run's, in a child pytest."""

import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from .._util.text import for_terminal, one_line
from ..records.base import SetupError
from ..records.run import RunSettings


def options_like(settings: RunSettings) -> dict[str, object]:
    """Return a run's options, named without "--clivsmcp-". None stands for one that is unset."""
    options: dict[str, object] = {
        "model": settings.agent.model,
        "design": settings.design,
        "single-cli-command": settings.single_cli_command or None,
    }
    for backend in (settings.backend or "").split():
        target, _, options[target] = backend.partition(":")
    timeouts = {task.timeout for task in settings.tasks.values()}
    if len(timeouts) == 1:  # as after --clivsmcp-timeout
        options["timeout"] = timeouts.pop()
    return options


def run_pytest(folder: Path, options: Mapping[str, object], workers: int, log: Path) -> None:
    """Run trials, and pass on their lines of progress. Raise `SetupError` if pytest refuses."""
    command = [sys.executable, "-m", "pytest", str(folder), "-q", "-p", "no:cacheprovider"]
    command.append("--maxfail=0")  # a project's -x would stop each time at one failed trial
    command.append(f"--numprocesses={workers if workers > 1 else 0}")
    for name, value in options.items():
        if value is not None:
            command.append(f"--clivsmcp-{name}" if value is True else f"--clivsmcp-{name}={value}")
    said = []
    # In a process group of its own, it gets Ctrl-C only once, from us, and so stores what it has.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as pytest:
        assert pytest.stdout
        try:
            for line in pytest.stdout:
                said.append(line)
                if re.match(r"\[ *\d+/\d+\]", line):
                    tell(line.rstrip())
        except KeyboardInterrupt:
            pytest.send_signal(signal.SIGINT)
            said += pytest.stdout
            raise
        finally:
            log.write_text("".join(said), "utf-8")
    if pytest.returncode not in (0, 1, 2):
        raise SetupError(f"pytest ran no trials: {one_line(''.join(said[-8:]), 800)}")


def tell(line: str) -> None:
    print(for_terminal(line), file=sys.stderr, flush=True)
