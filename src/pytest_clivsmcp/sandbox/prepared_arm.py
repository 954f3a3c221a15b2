"""An arm, resolved on this machine: its servers, its skill, its PATH and its variables.

`PreparedArm` has what is the same in all trials, and `ArmEnvironment` adds one trial's variables.
`check_arm` and `arm_notices` say what is wrong with an arm before a run starts.
"""

import dataclasses
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..config.arm import Arm, arm_error
from ..config.experiment import Experiment
from ..config.hosts import EVERY_HOST
from ..config.server_files import load_servers
from ..config.servers import Server, ToolFilter, safe_name, tool_prefix, with_usable_names
from ..records.result import Confinement
from ..records.run import arm_label
from ..records.surface import Surface
from .confinement import SANDBOX, Confine, choose_confinement
from .environment import (
    MODEL_CREDENTIALS,
    inherited_variables,
    is_our_variable,
    read_env_file,
    secret_values,
)
from .folders import TrialFolder
from .ledger import MARKER
from .runners import Fetched, stand_ins, with_pinned_program
from .skills import find_skill_folder, read_instructions, read_skill_commands, read_skill_name
from .toolcache import find_bash, tool_folders
from .visibility import Visibility
from .workspace import Workspace

# Programs that do not go by TMPDIR have these.
_OTHER_TMPDIRS = ("CLAUDE_CODE_TMPDIR", "MAC_CHROMIUM_TMPDIR", "BUN_TMPDIR")


@dataclass(frozen=True)
class ConfigFile:
    """A file that is written for each trial. The environment variable `variable` gets its path."""

    name: str
    text: str
    variable: str


@dataclass(frozen=True)
class Supplies:
    """Everything that an arm needs in order to reach a target.

    Attributes:
        folders: Folders to put first on PATH.
        programs: Programs that a confined agent must be able to run.
        files: Further files that it must be able to read.
        hosts: What it must be able to reach, in the form of the key `hosts`.
        start_check: A command that shows whether the target's program starts under Seatbelt.
        versions: Versions to store with the run, by program name.
    """

    folders: Sequence[Path] = ()
    programs: Sequence[str] = ()
    files: Sequence[Path] = ()
    hosts: Sequence[str] = ()
    start_check: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    config_files: Sequence[ConfigFile] = ()
    versions: Mapping[str, str] = field(default_factory=dict)

    def combined_with(self, other: "Supplies") -> "Supplies":
        """Return the supplies of two targets together."""
        return Supplies(
            folders=[*self.folders, *other.folders],
            programs=[*self.programs, *other.programs],
            files=[*self.files, *other.files],
            hosts=[*self.hosts, *other.hosts],
            start_check=self.start_check or other.start_check,
            env={**self.env, **other.env},
            config_files=[*self.config_files, *other.config_files],
            versions={**self.versions, **other.versions},
        )


@dataclass(frozen=True)
class PreparedArm:
    """One arm of an experiment, with what its keys come to on this machine.

    Each property is worked out when it is first used, and raises `SetupError` if the machine lacks
    something. `check_arm` uses them all before a run starts.

    Attributes:
        confine: What the user asked for with --clivsmcp-confine.
        hidden: What the agent must not read: home, the project, task files and stored runs.
        tier: The tier that chooses the MCP config, if the arm has one config for each tier.
        tool_pins: The npm packages whose programs go on PATH, with their versions.
        fetched: What its calls of npx and uvx would download.
        supplies: What the experiment's targets add.
        hidden_commands: The other arms' CLIs, which this arm's shell must not find.
        hidden_servers: The programs of MCP servers, which it must not find either.
    """

    experiment: Experiment
    arm: Arm
    confine: Confine
    hidden: frozenset[Path]
    single_cli_command: bool = False
    tier: int | None = None
    tool_pins: Mapping[str, str] = field(default_factory=dict)
    fetched: Fetched = field(default_factory=Fetched)
    supplies: Supplies = field(default_factory=Supplies)
    hidden_commands: Sequence[str] = ()
    hidden_servers: Sequence[str] = ()

    def rebuilt(self, **fields: Any) -> "PreparedArm":
        """Return a copy with some fields changed. Its properties are worked out afresh."""
        return dataclasses.replace(self, **fields)

    def with_arm_keys(self, **keys: object) -> "PreparedArm":
        """Return a copy in which some of the arm's own keys, such as `skill`, are changed."""
        return self.rebuilt(arm=self.arm.model_copy(update=keys))

    @property
    def label(self) -> str:
        """The arm's name, with the tier if the arm has one config for each tier."""
        if isinstance(self.arm.config, dict):
            return arm_label(self.arm.name, self.tier)
        return self.arm.name

    @property
    def config(self) -> str | None:
        """The path of the MCP config, as the user wrote it."""
        return self.arm.config_for(self.tier)

    @property
    def wrapped_commands(self) -> list[str]:
        """The programs that the arm's server runs, if the arm is the twin of a CLI."""
        if self.arm.twin is None or self.arm.is_bridged:
            return []
        return self.experiment.arms[self.arm.twin].commands

    @property
    def hidden_programs(self) -> list[str]:
        return [*self.hidden_commands, *self.hidden_servers]

    @cached_property
    def surface(self) -> Surface:
        servers = list(self.servers)
        skill = None
        skill_commands = []
        if self.skill_folder is not None:
            skill = read_skill_name(self.skill_folder, self.arm)
            skill_commands = read_skill_commands(self.skill_folder)
        has_a_cli = self.arm.kind in ("cli", "both")
        return Surface(
            kind=self.arm.kind,
            tools=self.arm.tools,
            has_default_tools=self.arm.has_default_tools,
            commands=self.arm.commands,
            helpers=self.arm.helpers,
            forbid=self.arm.forbid,
            servers=servers,
            skill=skill,
            skill_commands=skill_commands,
            single_cli_command=self.single_cli_command and has_a_cli,
            design=self.experiment.design,
            hidden_commands=list(self.hidden_commands),
        )

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The agent's MCP servers by name, before any `${VARIABLE}` is filled in."""
        return {} if self.arm.is_bridged else self.all_servers

    @cached_property
    def all_servers(self) -> dict[str, Server]:
        """`servers`, or in a twin the server that the agent reaches only through its CLI."""
        return {
            name: self.fetched.in_place_of(server, self.search_path)
            for name, server in self.configured_servers.items()
        }

    @cached_property
    def configured_servers(self) -> dict[str, Server]:
        """`all_servers` before any is changed to a fetched program, which has a local path."""
        if self.config is None:
            return {}
        file = self.experiment.resolve(self.config)
        if not file.is_file():
            raise arm_error(self.arm, f"`config` names {self.config}, but {file} is not a file")
        servers = load_servers(file, self.experiment.folder, self.arm.servers)
        if self.arm.is_bridged and len(servers) > 1:
            raise arm_error(
                self.arm,
                f"a twin is made from one server, and {self.config} has {', '.join(servers)}: "
                f"choose one in the `servers` of {self.arm.twin}",
            )
        servers = with_usable_names(servers)
        pins = self.experiment.npm
        return {name: with_pinned_program(server, pins) for name, server in servers.items()}

    def overrides(self, server: str) -> dict[str, Any] | None:
        """Return a server's settings for `overrides_main.py`, or None if it needs none."""
        arm = self.arm
        tool_filter = self.all_servers[server].tool_filter
        if not (arm.is_rewritten or tool_filter):
            return None
        prefix = tool_prefix(server)
        return {
            "hide": [safe_name(tool).removeprefix(prefix) for tool in arm.hide],
            "describe": {
                safe_name(tool).removeprefix(prefix): text for tool, text in arm.describe.items()
            },
            "instructions": arm.server_instructions,
            "filter": (tool_filter or ToolFilter(rules=[])).model_dump(),
        }

    def withholds(self, variable: str) -> bool:
        """Say whether a server is denied this variable of its `envFile`, which we may share."""
        return is_our_variable(variable) or variable in self.experiment.provider_keys

    def is_served_by_a_fixture(self, server: str) -> bool:
        """Say whether a server's URL holds a `${VARIABLE}` that only a trial's fixture can fill."""
        if self.all_servers[server].is_started_by_us:
            return False
        url = self.all_servers[server].url or ""
        return any("${" + variable in url for variable in self.arm.probe_env)

    @cached_property
    def skill_folder(self) -> Path | None:
        return find_skill_folder(self.arm, self.experiment)

    @cached_property
    def instructions(self) -> str:
        return read_instructions(self.arm, self.experiment)

    @cached_property
    def workspace(self) -> Workspace | None:
        if self.experiment.workspace is None:
            return None
        return Workspace.read(self.experiment, self.hidden)

    @cached_property
    def _tool_folders(self) -> list[Path]:
        own_folders = [self.experiment.resolve(folder) for folder in self.arm.path]
        folders = [*self.supplies.folders, *own_folders, *tool_folders(self.tool_pins)]
        if self.stand_in_folder is not None:
            folders.insert(0, self.stand_in_folder)
        return folders

    @cached_property
    def stand_in_folder(self) -> Path | None:
        """The folder of the scripts that take the place of npx and uvx, if any are needed."""
        return stand_ins(self.tool_pins, self.fetched.for_scripts)

    @cached_property
    def search_path(self) -> str:
        """The PATH of a trial: the arm's own folders first, and then the user's."""
        folders = [str(folder) for folder in self._tool_folders]
        folders += [folder for folder in os.get_exec_path() if folder.startswith("/")]
        folders += ["/usr/bin", "/bin"]
        return os.pathsep.join(dict.fromkeys(folders))

    @cached_property
    def confinement(self) -> Confinement:
        return choose_confinement(self.confine)

    @property
    def is_confined(self) -> bool:
        return self.confinement == SANDBOX

    @property
    def has_closed_network(self) -> bool:
        return self.is_confined and EVERY_HOST not in self.arm.hosts

    @cached_property
    def visibility(self) -> Visibility:
        exposed = [self.experiment.resolve(path) for path in self.arm.expose]
        if self.workspace is not None:
            exposed += self.workspace.linked
        # A stand-in passes any other call on to the real runner.
        _, _, past_stand_ins = self.search_path.partition(os.pathsep)
        runners = [tool.words[0] for tool in self.fetched.for_scripts]
        real_runners = [shutil.which(runner, path=past_stand_ins) or "" for runner in runners]
        return Visibility(
            search_path=self.search_path,
            hidden=self.hidden,
            programs=[
                *self.arm.commands,
                *self.wrapped_commands,
                *self.arm.helpers,
                *self.supplies.programs,
                *(str(tool.program) for tool in self.fetched.tools),
                *real_runners,
                "bash",
                find_bash(),
                *self.experiment.system,
            ],
            tool_folders=self._tool_folders,
            files=[*self.supplies.files, *exposed],
        )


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

    @property
    def _config_variables(self) -> dict[str, str]:
        """An MCP config may name any of the user's variables, though the agent sees few."""
        return {**os.environ, **self._own_variables}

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
        variables = self._config_variables
        servers = self._prepared_arm.all_servers
        for server in servers.values():
            for name in sorted(server.variables(required=True)):
                if not variables.get(name):
                    raise arm_error(
                        self._prepared_arm.arm,
                        f"{self._prepared_arm.config} uses ${{{name}}}, which is not set: set it "
                        "in the shell or .env, or set it in trial.env and give `probe_env` a "
                        "stand-in",
                    )
        return {name: self._expand(server, variables) for name, server in servers.items()}

    def secrets(self) -> dict[str, str]:
        """Map each credential that the trial could come across to the name of its variable."""
        secrets = secret_values(os.environ) | secret_values(self._own_variables)
        for unexpanded in self._prepared_arm.all_servers.values():
            variables = self._config_variables
            server = self._expand(unexpanded, variables)
            secrets |= secret_values(server.env) | secret_values(server.headers)
            for name in server.secrets:
                if name in variables:
                    secrets[variables[name].strip()] = name
        for name in self._prepared_arm.arm.secrets:
            secrets[os.environ[name].strip()] = name
        return secrets

    def _expand(self, server: Server, variables: Mapping[str, str]) -> Server:
        """Fill in the server's variables, and move those of its `envFile` into its `env`."""
        server = server.expand(variables, self._prepared_arm.experiment.folder)
        if server.envFile is None:
            return server
        from_file = read_env_file(Path(server.envFile))
        env = {n: value for n, value in from_file.items() if not self._prepared_arm.withholds(n)}
        return server.model_copy(update={"env": env | server.env, "envFile": None})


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
        file = server.envFile and server.expand(os.environ, prepared_arm.experiment.folder).envFile
        # Its name may depend on a trial's variables.
        in_file = read_env_file(Path(file)) if file and Path(file).is_file() else {}
        withheld = list(filter(prepared_arm.withholds, in_file))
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
            f"the `forbid` of {arm.twin} does not apply to it: its one tool runs any subcommand"
        )
    for key in arm.ignored_keys:
        notices.append(f"its own `{key}` is ignored in the deployed design")
    return [f"arm {arm.name}: {notice}" for notice in notices]
