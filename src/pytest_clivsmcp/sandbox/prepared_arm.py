"""An arm, resolved on this machine: its servers, its skill and the PATH to its programs."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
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
from .instructions import read_instructions
from .runners import Fetched, stand_ins, with_pinned_program
from .skills import find_skill_folder, read_skill_commands, read_skill_name
from .supplies import Supplies
from .system_packages import find_bash
from .toolcache import tool_folders
from .visibility import Visibility
from .workspace import Workspace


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
        """All the programs that the agent's shell must not find."""
        return [*self.hidden_commands, *self.hidden_servers]

    @cached_property
    def surface(self) -> Surface:
        """What the agent may use in this arm."""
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
        if self.arm.is_bridged:
            return {}
        return self.all_servers

    @cached_property
    def all_servers(self) -> dict[str, Server]:
        """The same, or in a twin the server that the agent reaches only through its CLI."""
        return {
            name: self.fetched.in_place_of(server, self.search_path)
            for name, server in self.configured_servers.items()
        }

    @cached_property
    def configured_servers(self) -> dict[str, Server]:
        """The same before any is changed to a fetched program, whose path is this machine's."""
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
        """Return a server's for `overrides_main.py`, or None if it is reached directly."""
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

    def is_served_by_a_fixture(self, server: str) -> bool:
        """Say whether a server's URL holds a `${VARIABLE}` that only a trial's fixture can fill."""
        if self.all_servers[server].is_started_by_us:
            return False
        url = self.all_servers[server].url or ""
        return any("${" + variable in url for variable in self.arm.probe_env)

    @cached_property
    def skill_folder(self) -> Path | None:
        """The folder that holds the arm's SKILL.md, if it has a skill."""
        return find_skill_folder(self.arm, self.experiment)

    @cached_property
    def instructions(self) -> str:
        """The text of the arm's project instructions, which is empty if it has none."""
        return read_instructions(self.arm, self.experiment)

    @cached_property
    def workspace(self) -> Workspace | None:
        """The folder of which each trial gets a copy, if the experiment names one."""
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
        """What keeps the agent from the user's files."""
        return choose_confinement(self.confine)

    @property
    def is_confined(self) -> bool:
        return self.confinement == SANDBOX

    @property
    def has_closed_network(self) -> bool:
        return self.is_confined and EVERY_HOST not in self.arm.hosts

    @cached_property
    def visibility(self) -> Visibility:
        """Which files a confined agent can read."""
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
