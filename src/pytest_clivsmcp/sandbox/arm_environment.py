"""The environment variables of one trial, and the servers and secrets that follow from them."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..config.arm import arm_error
from ..config.servers import Server
from .environment import inherited_variables, is_our_variable, read_env_file, secret_values
from .folders import TrialFolder
from .ledger import MARKER
from .prepared_arm import PreparedArm
from .system_packages import find_bash

_OTHER_TMPDIRS = ("CLAUDE_CODE_TMPDIR", "MAC_CHROMIUM_TMPDIR", "BUN_TMPDIR")


class ArmEnvironment:
    """An arm's variables, with those that the task has set in `trial.env` on top."""

    def __init__(self, prepared_arm: PreparedArm, trial_env: Mapping[str, str]) -> None:
        self._prepared_arm = prepared_arm
        arm = prepared_arm.arm
        self._own_variables = {**prepared_arm.supplies.env, **arm.env}
        for name in arm.secrets:
            self._own_variables[name] = os.environ[name]
        for name, value in trial_env.items():
            self._own_variables[name] = str(value)

    def variables(self, folder: TrialFolder) -> dict[str, str]:
        """Return the agent's whole environment, and write the config files that it points to."""
        if self._prepared_arm.has_closed_network:  # the gateway uses the user's proxy itself
            variables = inherited_variables(proxies=False) | folder.gateway.variables()
        else:
            variables = inherited_variables()
        if self._prepared_arm.confinement == "seatbelt":  # which has no /tmp of its own
            variables |= dict.fromkeys(_OTHER_TMPDIRS, str(folder.tmp))
            variables["TMPPREFIX"] = str(folder.tmp / "zsh")
        variables |= {
            "PATH": self._prepared_arm.search_path,
            "HOME": str(folder.home),
            # Trials that share a TMPDIR silently share one playwright-cli browser.
            "TMPDIR": str(folder.tmp),
            # Without these, `tmux kill-server` in a trial would end the user's own terminals.
            "TMUX_TMPDIR": str(folder.tmp),
            "SCREENDIR": str(folder.tmp / "screen"),
            # Shell commands are judged by bash's grammar, so bash must run them.
            "SHELL": find_bash(),
        }
        for config in self._prepared_arm.supplies.config_files:
            file = folder.setup / config.name
            file.write_text(config.text)
            variables[config.variable] = str(file)
        variables.update(self._own_variables)
        variables[MARKER] = folder.id
        return variables

    def servers(self) -> dict[str, Server]:
        """Return the arm's MCP servers, with every `${VARIABLE}` and relative path filled in."""
        variables = self._variables_for_configs()
        servers = self._prepared_arm.all_servers
        for server in servers.values():
            self._require_variables(server, variables)
        return {name: self._expand(server, variables) for name, server in servers.items()}

    def secrets(self) -> dict[str, str]:
        """Map each credential that the trial could come across to the name of its variable."""
        secrets = secret_values(os.environ) | secret_values(self._own_variables)
        for unexpanded in self._prepared_arm.all_servers.values():
            variables = self._variables_for_configs()
            server = self._expand(unexpanded, variables)
            secrets |= secret_values(server.env)
            secrets |= secret_values(server.headers)
            for name in server.secrets:
                if name in variables:
                    secrets[variables[name].strip()] = name
        for name in self._prepared_arm.arm.secrets:
            secrets[os.environ[name].strip()] = name
        return secrets

    def _variables_for_configs(self) -> dict[str, str]:
        """An MCP config may name any of the user's variables, though the agent sees few."""
        return {**os.environ, **self._own_variables}

    def _require_variables(self, server: Server, variables: Mapping[str, str]) -> None:
        for name in sorted(server.variables(required=True)):
            if not variables.get(name):
                raise arm_error(
                    self._prepared_arm.arm,
                    f"{self._prepared_arm.config} uses ${{{name}}}, which is not set: set it in "
                    "the shell or .env, or set it in trial.env and give `probe_env` a stand-in",
                )

    def _expand(self, server: Server, variables: Mapping[str, str]) -> Server:
        """Fill in the server's variables, and move those of its `envFile` into its `env`."""
        server = server.expand(variables, self._prepared_arm.experiment.folder)
        if server.envFile is None:
            return server
        from_file = read_env_file(Path(server.envFile))
        for name in list(from_file):
            if is_withheld(name, self._prepared_arm):
                del from_file[name]
        return server.model_copy(update={"env": from_file | server.env, "envFile": None})


def is_withheld(name: str, prepared_arm: PreparedArm) -> bool:
    """Say whether a variable in a server's `envFile` is kept from it. Ours may share that file."""
    return is_our_variable(name) or name in prepared_arm.experiment.provider_keys
