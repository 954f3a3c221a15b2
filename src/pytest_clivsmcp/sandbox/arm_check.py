"""Checking, before any money is spent, that this machine has all that an arm names."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..config.arm import arm_error
from ..config.servers import Server
from .arm_environment import ArmEnvironment, is_withheld
from .environment import MODEL_CREDENTIALS, read_env_file
from .prepared_arm import PreparedArm


def check_arm(prepared_arm: PreparedArm) -> None:
    """Raise `SetupError` for the first thing that is missing or not allowed."""
    arm = prepared_arm.arm
    for key, entries in (("path", arm.path), ("expose", arm.expose)):
        for entry in entries:
            path = prepared_arm.experiment.resolve(entry)
            if not path.exists():
                raise arm_error(arm, f"`{key}` names {entry}, but {path} does not exist")
    refuse_credentials(prepared_arm, MODEL_CREDENTIALS)
    for name in arm.secrets:
        if not os.environ.get(name):
            raise arm_error(arm, f"the secret {name} is not set: set it in the shell or .env")
    servers = ArmEnvironment(prepared_arm, arm.probe_env).servers()
    if arm.server_instructions is not None and len(servers) > 1:
        raise arm_error(
            arm, f"`server_instructions` is for one server, and it has {', '.join(servers)}"
        )
    # Working these out raises if the skill, a program, bubblewrap or the workspace is missing.
    _ = prepared_arm.surface
    _ = prepared_arm.instructions
    _ = prepared_arm.search_path
    _ = prepared_arm.confinement
    _ = prepared_arm.workspace


def requested_variables(prepared_arm: PreparedArm) -> set[str]:
    """Name the user's variables that the arm asks for, in `secrets` or in its MCP config."""
    names = set(prepared_arm.arm.secrets)
    for server in prepared_arm.all_servers.values():
        names.update(server.variables())
    return names


def refuse_credentials(prepared_arm: PreparedArm, credentials: Iterable[str]) -> None:
    """Raise `SetupError` if the arm asks for one of these variables, which hold the model's key."""
    requested = requested_variables(prepared_arm).intersection(credentials)
    if requested:
        raise arm_error(
            prepared_arm.arm,
            f"{min(requested)} is the model's credential, which no tool may see: "
            "give the tool its own under another name",
        )


def arm_notices(prepared_arm: PreparedArm) -> list[str]:
    """Return what the user should know about an arm, though it does not stop the run."""
    arm = prepared_arm.arm
    notices = list(prepared_arm.fetched.notices)
    for name, server in prepared_arm.all_servers.items():
        withheld = _withheld_from_env_file(prepared_arm, server)
        if withheld:
            notices.append(
                f"{name} does not get {', '.join(withheld)} from its envFile: "
                "if it needs such a key, give it one of its own in `env`"
            )
        notices += server.notices(name)
    if arm.cleanup and not prepared_arm.is_confined:
        notices.append("its `cleanup` is skipped, since it runs only under confinement")
    if prepared_arm.wrapped_commands and prepared_arm.experiment.arms[arm.twin or ""].forbid:
        notices.append(
            f"what {arm.twin} forbids is no escape here, since its one tool runs any subcommand"
        )
    for key in arm.ignored_keys:
        notices.append(f"its own `{key}` is ignored in the deployed design")
    return [f"arm {arm.name}: {notice}" for notice in notices]


def _withheld_from_env_file(prepared_arm: PreparedArm, server: Server) -> list[str]:
    """Name the variables in a server's `envFile` that it is not given, because they are ours."""
    if server.envFile is None:
        return []
    file = server.expand(os.environ, prepared_arm.experiment.folder).envFile or ""
    if not Path(file).is_file():  # its name depends on a trial's variables
        return []
    return [name for name in read_env_file(Path(file)) if is_withheld(name, prepared_arm)]
