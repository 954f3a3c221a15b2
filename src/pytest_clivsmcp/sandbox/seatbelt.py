"""Confining an agent on macOS, with a Seatbelt profile. In one, the last rule that matches wins."""

import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from ..config.hosts import Host

PROGRAM = "/usr/bin/sandbox-exec"
KEYCHAINS = Path("Library/Keychains")

_SYSTEM = (
    "/usr", "/bin", "/sbin", "/dev", "/System", "/Applications", "/opt/homebrew", "/opt/local",
    "/Library/Apple", "/Library/Developer", "/Library/Fonts", "/Library/Frameworks",
    "/Library/Preferences", "/nix/store", "/private/etc", "/private/var/db/timezone",
    "/private/var/db/dyld", "/private/var/db/mds", "/private/var/select",
)  # fmt: skip
# The users' own files are reached through this folder too.
_DATA_VOLUME = Path("/System/Volumes/Data")
_BASE = r"""
(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata file-map-executable system-socket)
(allow signal process-info* mach-priv-task-port (target same-sandbox))
(allow file-read* (literal "/"))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs")) ; other processes' variables
(allow ipc-posix-shm ipc-posix-sem user-preference-read)
(allow file-write* file-ioctl (regex #"^/dev/(null|zero|tty|dtracehelper|fd/[0-9]+)$"))
; users and groups, logs, time zones and TLS
(allow mach-lookup
  (global-name-prefix "com.apple.system.opendirectoryd.")
  (global-name-prefix "com.apple.system.DirectoryService.")
  (global-name-prefix "com.apple.cfprefsd.")
  (global-name-prefix "com.apple.trustd")
  (global-name-prefix "com.apple.SystemConfiguration.")
  (global-name "com.apple.bsd.dirhelper" "com.apple.logd" "com.apple.system.logger"
    "com.apple.system.notification_center" "com.apple.FSEvents"))
; terminals
(allow pseudo-tty)
(allow file-write* file-ioctl (regex #"^/dev/(ptmx|ttys[0-9]+)$"))
; Chromium
(allow mach-register mach-lookup
  (global-name-prefix "org.chromium.") (global-name-prefix "com.google.chrome.")
  (global-name-prefix "com.google.Chrome.") (global-name-prefix "com.microsoft.edgemac."))
(allow mach-lookup
  (global-name "com.apple.fonts" "com.apple.FontObjectsServer" "com.apple.PowerManagement.control"
    "com.apple.windowserver.active" "com.apple.CARenderServer" "com.apple.lsd.mapdb"))
(allow iokit-get-properties)
(allow iokit-open (iokit-user-client-class "RootDomainUserClient" "IOSurfaceRootUserClient"))
"""
_KEYCHAIN = '(allow mach-lookup (global-name "com.apple.SecurityServer" "com.apple.securityd.xpc"))'
_LISTENER = re.compile(r"\.(\d+)\s+\S+\s+LISTEN")


def wrapper(
    *,
    shown: Collection[Path],
    hidden: Collection[Path],
    own: Path,
    hosts: Collection[Host] | None,
    direct_ports: Collection[int] = (),
) -> list[str]:
    """Return the words to put before a command in order to confine it.

    The command can read the system and `shown`, less what is `hidden` in them, and write only in
    `own`. It can reach `hosts` through the gateway, or anything if that is None. Seatbelt cannot
    tell remote hosts apart, so each of the `direct_ports` is open at all of them.
    """
    readable = {*map(Path, _SYSTEM), *(path.resolve() for path in shown), own}
    rules = [_BASE]
    command = [PROGRAM, "-D", f"OWN={own}"]
    # Parents come first. As a parameter, a path needs no quoting.
    for number, path in enumerate(sorted({*readable, *hidden, _DATA_VOLUME})):
        command += ["-D", f"PATH{number}={path}"]
        verb = "allow" if path in readable else "deny"
        rules.append(f'({verb} file-read-data file-read-xattr (subpath (param "PATH{number}")))')
    rules.append('(allow file-write* network-bind network-outbound (subpath (param "OWN")))')
    if any(path.match(str(KEYCHAINS)) for path in shown):
        rules.append(_KEYCHAIN)
    rules += _network_rules(hosts, direct_ports)
    return [*command, "-p", "\n".join(rules)]


def _network_rules(hosts: Collection[Host] | None, direct_ports: Collection[int]) -> list[str]:
    lookups = '(allow network-outbound (literal "/private/var/run/mDNSResponder"))'
    rules = ['(allow network-bind network-inbound (local ip "*:*"))']
    if hosts is None:
        return [*rules, lookups, '(allow network-outbound (remote ip "*:*"))']
    rules += [lookups] if direct_ports else []
    rules += [f'(allow network-outbound (remote tcp "*:{port}"))' for port in direct_ports]
    # A tool may start a server on any port, so those that are taken now are closed instead.
    rules.append('(allow network-outbound (remote tcp "localhost:*"))')
    allowed = {port for host in hosts if host.is_loopback for port in host.ports}
    for port in sorted(_listening_ports() - allowed):
        rules.append(f'(deny network-outbound (remote tcp "localhost:{port}"))')
    return rules


def _listening_ports() -> set[int]:
    command = ["/usr/sbin/netstat", "-an", "-p", "tcp"]
    table = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    return {int(port) for port in _LISTENER.findall(table)}
