"""Having Codex run commands with the trial's bash. It ignores SHELL, and takes the account's.

Otherwise an arm's commands would work on one machine, and fail on another. Under bubblewrap the
account is given that bash. Elsewhere, the account's shell passes each command on to it.
"""

import os
import pwd
import shlex
import sys
from pathlib import Path

from ...sandbox.prepared_arm import PreparedArm
from ..launch import Launch

_ACCOUNTS = Path("/etc/passwd")


def account_with_bash(launch: Launch) -> dict[Path, Path]:
    """Return the mount that makes the trial's bash the account's shell, if one is needed."""
    bash = launch.env["SHELL"]
    if not _can_change_account(launch.prepared_arm) or _is_same(_account_shell(), bash):
        return {}
    lines = []
    for line in _ACCOUNTS.read_bytes().splitlines():
        fields = line.split(b":")
        if fields[2:3] == [b"%d" % os.getuid()]:
            fields[-1] = os.fsencode(bash)
        lines.append(b":".join(fields) + b"\n")
    copy = launch.folder.setup / "passwd"
    copy.write_bytes(b"".join(lines))
    return {_ACCOUNTS.resolve(): copy}


def hand_over_variables(launch: Launch) -> dict[str, str]:
    """Return the variables with which zsh, or another bash, passes a command to the trial's."""
    shell = _account_shell()
    bash = launch.env["SHELL"]
    if _can_change_account(launch.prepared_arm) or _is_same(shell, bash) or shell.stem == "sh":
        return {}
    script = launch.folder.setup / "codex" / ".zshenv"
    if shell.stem == "zsh":
        variable, value, command = "ZDOTDIR", script.parent, '"$ZSH_EXECUTION_STRING"'
    else:
        variable, value, command = "BASH_ENV", script, '"$BASH_EXECUTION_STRING"'
    restore = f"unset {variable}"
    if variable in launch.env:
        restore = f"export {variable}={shlex.quote(launch.env[variable])}"
    script.write_text(f"{restore}\n[ -z {command} ] || exec {shlex.quote(bash)} -c {command}\n")
    return {variable: str(value)}


def is_stuck_with_sh(prepared_arm: PreparedArm) -> bool:
    """Say whether commands will run in sh, which reads no file that could pass them on."""
    return _account_shell().stem == "sh" and not _can_change_account(prepared_arm)


def _can_change_account(prepared_arm: PreparedArm) -> bool:
    return prepared_arm.confinement == "bubblewrap" and _ACCOUNTS.is_file()


def _account_shell() -> Path:
    """Return the account's shell, or the one that Codex falls back on if it does not know that."""
    try:
        shell = Path(pwd.getpwuid(os.getuid()).pw_shell)
    except KeyError:
        shell = Path()
    if shell.stem in ("bash", "zsh", "sh"):
        return shell
    return Path("zsh" if sys.platform == "darwin" else "bash")


def _is_same(shell: Path, other: str) -> bool:
    return shell.resolve() == Path(other).resolve()
