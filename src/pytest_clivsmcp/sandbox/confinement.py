"""Confining a command with this system's sandbox, and proving that the sandbox works."""

import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from .._util.text import one_line
from ..config.hosts import LOCALHOST, Host
from ..records.base import SetupError
from ..records.result import Confinement
from . import bubblewrap, seatbelt
from .folders import TrialFolder
from .gateway import NAME_SETTINGS, Namespace
from .process import AgentProcess, Command

# The values of --clivsmcp-confine.
Confine = Literal["require", "auto", "off"]

SANDBOX: Confinement = "seatbelt" if sys.platform == "darwin" else "bubblewrap"
SWITCH_OFF = "In a container or on another disposable machine, you can give --clivsmcp-confine=off"

_SELF_TEST_SECONDS = 60
# Its arguments are a file outside, an allowed port and another port. It prints what it could do.
_SELF_TEST = """
: > inside && echo write in its own folder
read line < "$1" && echo read a file outside
echo changed >> "$1"
(: > /dev/tcp/127.0.0.1/$2) && echo reach an allowed port
(: > /dev/tcp/127.0.0.1/$3) && echo reach an undeclared port
"""
_MUST_WORK = ("write in its own folder", "reach an allowed port")
# Each setting of the kernel that can forbid user namespaces, with the values that forbid and allow.
_KERNEL_SETTINGS = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)
_INSTALLERS = {"apt-get": "install", "dnf": "install", "pacman": "-S", "apk": "add"}


@dataclass(frozen=True)
class Sandbox:
    """What a confined command may do, beyond reading the system and writing in its folder.

    Attributes:
        shown: What it may read, except for what is `hidden` in there.
        hosts: Returns the hosts that it may reach, and is slow. None leaves the network open.
        direct_ports: See `seatbelt.wrapper`.
        replaced: Under bubblewrap, the file to show at each of these paths.
        tmp: Under bubblewrap, the folder to show as /tmp.
    """

    folder: TrialFolder
    shown: Collection[Path]
    hidden: Collection[Path]
    hosts: Callable[[], Collection[Host]] | None
    direct_ports: Collection[int] = ()
    replaced: Mapping[Path, Path] = field(default_factory=dict)
    tmp: Path | None = None

    def around(self, words: Sequence[str]) -> Command:
        """Return the command that runs these words confined."""
        gateway = self.folder.gateway

        def allow_hosts() -> None:
            if self.hosts is not None:
                gateway.allow(self.hosts())

        if not isinstance(gateway, Namespace):
            allow_hosts()
            wrapper = seatbelt.wrapper(
                shown=self.shown,
                hidden=self.hidden,
                own=self.folder.root,
                hosts=None if self.hosts is None else gateway.allowed,
                direct_ports=self.direct_ports,
            )
            return Command([*wrapper, *words])
        replaced = dict(self.replaced)
        namespaces = []
        if self.hosts is not None:
            namespaces = gateway.descriptors()
            for place, file in NAME_SETTINGS.items():
                if place.exists():
                    replaced[place.resolve()] = file
        wrapper = bubblewrap.wrapper(
            shown=self.shown,
            hidden=self.hidden,
            own=self.folder.root,
            cwd=self.folder.work,
            replaced=replaced,
            tmp=self.tmp,
        )
        return Command([*wrapper, *words], bubblewrap.DEPTH, namespaces, allow_hosts)


def choose_confinement(confine: Confine) -> Confinement:
    """Choose the sandbox if it works and is wanted, and otherwise the agent's own deny rules."""
    if confine == "require":
        require_confinement()
    if confine == "off" or why_unconfined():
        return "deny-rules"
    return SANDBOX


def require_confinement() -> None:
    reason = why_unconfined()
    if reason:
        raise SetupError(
            f"nothing would keep the agent from your files, since {reason}. {remedy()}"
        )


def remedy() -> str:
    """Say how to get a sandbox that works on this system, and how to do without."""
    advice = "Run the trials in a Linux virtual machine"
    if sys.platform == "linux" and not shutil.which("bwrap"):
        advice = "Install the package bubblewrap"
        for installer in filter(shutil.which, _INSTALLERS):
            advice = f"Run `sudo {installer} {_INSTALLERS[installer]} bubblewrap`"
    elif sys.platform == "linux":
        advice = "Allow user namespaces (in Docker, with --privileged)"
        for name, forbidding, allowing in _KERNEL_SETTINGS:
            file = Path("/proc/sys", *name.split("."))
            if file.exists() and file.read_text().strip() == forbidding:
                advice = f"Run `sudo sysctl -w {name}={allowing}`"
    return f"{advice}. {SWITCH_OFF}"


@cache
def why_unconfined() -> str | None:
    """Try the sandbox as a trial uses it, and say what is wrong with it, if anything."""
    if not shutil.which(seatbelt.PROGRAM if SANDBOX == "seatbelt" else "bwrap"):
        return f"{SANDBOX} is not installed"
    try:
        abilities, complaints = _run_self_test()
    except OSError as error:
        return f"{SANDBOX} cannot start here ({one_line(str(error), 200)})"
    if not abilities:
        return f"{SANDBOX} cannot start here ({one_line(complaints.strip(), 200)})"
    faults = [f"could {ability}" for ability in abilities if ability not in _MUST_WORK]
    faults += [f"could not {ability}" for ability in _MUST_WORK if ability not in abilities]
    return f"a command under {SANDBOX} {' and '.join(faults)}" if faults else None


def _run_self_test() -> tuple[list[str], str]:
    """Return what a confined shell could do, and its standard error."""
    abilities: list[str] = []
    folder = TrialFolder("self-test", avoid=())
    try:
        with (
            tempfile.NamedTemporaryFile("w", buffering=1, dir=folder.root.parent) as canary,
            socket.create_server(("127.0.0.1", 0)) as allowed,
            socket.create_server(("127.0.0.1", 0)) as undeclared,
        ):
            canary.write("canary\n")
            ports = [listener.getsockname()[1] for listener in (allowed, undeclared)]
            bash = Path(
                shutil.which("bash", path="/bin:/usr/bin") or shutil.which("bash") or "bash"
            )
            sandbox = Sandbox(
                folder, shown=[bash], hidden=(), hosts=lambda: [Host(LOCALHOST, ports[0])]
            )
            words = [str(bash), "-c", _SELF_TEST, "bash", canary.name, *map(str, ports)]
            process = AgentProcess(folder, abilities.append, lambda: None)
            ending = process.run(sandbox.around(words), {}, stdin="", timeout=_SELF_TEST_SECONDS)
            if Path(canary.name).read_text() != "canary\n":
                abilities.append("write a file outside")
    finally:
        folder.close()
    return abilities, ending.stderr
