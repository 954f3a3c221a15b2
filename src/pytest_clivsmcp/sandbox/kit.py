"""An arm made ready on this machine: its programs, skill, servers and confinement."""

import os
import pwd
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from ..records.arm import Arm
from ..records.base import SetupError, is_plain_name, read_user_file
from ..records.experiment import Experiment
from ..records.result import Confinement
from ..records.server_files import load_servers
from ..records.servers import Server
from ..records.surface import Surface
from . import bubblewrap
from .browser import playwright_config
from .environment import (
    CERTIFICATES,
    MODEL_CREDENTIALS,
    inherited_variables,
    read_env_file,
    secret_values,
)
from .folders import TrialFolder
from .ledger import MARKER
from .needs import Needs
from .runners import download_notice, from_the_cache
from .toolcache import npm_package, tool_folders

Confine = Literal["require", "auto", "off"]


@dataclass(frozen=True)
class Supplies:
    """What a target adds to an arm: folders for PATH, programs and files that those need,
    variables, and the versions to record."""

    folders: Sequence[Path] = ()
    programs: Sequence[str] = ()
    files: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Kit:
    """`hidden` is what the agent must not read: home, the project, task files, stored runs.
    `hidden_commands` and `hidden_servers` are programs that its shell must not find."""

    experiment: Experiment
    arm: Arm
    confine: Confine
    hidden: frozenset[Path]
    browser: Path | None
    single_cli_command: bool = False
    tier: int | None = None
    tool_pins: Mapping[str, str] = field(default_factory=dict)
    supplies: Supplies = field(default_factory=Supplies)
    hidden_commands: Sequence[str] = ()
    hidden_servers: Sequence[str] = ()

    @property
    def label(self) -> str:
        by_tier = isinstance(self.arm.config, dict)
        return f"{self.arm.name} (tier {self.tier})" if by_tier else self.arm.name

    @property
    def config(self) -> str | None:
        return self.arm.config_for(self.tier)

    @property
    def hidden_programs(self) -> list[str]:
        return [*self.hidden_commands, *self.hidden_servers]

    def with_arm(self, **changes: object) -> "Kit":
        """The same, with some of the arm's keys changed."""
        return replace(self, arm=self.arm.model_copy(update=changes))

    def check(self) -> None:
        """Raise `SetupError` for anything that the arm names and this machine lacks."""
        for key in ("path", "expose"):
            for entry in getattr(self.arm, key):
                if not (path := self.experiment.resolve(entry)).exists():
                    raise self._problem(f"`{key}` names {entry}, but {path} does not exist")
        self.refuse_credentials(MODEL_CREDENTIALS)
        if self.experiment.github:
            variables = self._variables_taken() - {*self.supplies.env}
            for name in sorted(name for name in variables if name.startswith(("GH_", "GITHUB_"))):
                raise self._problem(f"{name} may not reach an agent: github_repo sets GH_TOKEN")
        for name in self.arm.secrets:
            if not os.environ.get(name):
                raise self._problem(f"the secret {name} is not set: set it in the shell or .env")
        self.expand_servers(self.arm.probe_env)
        self.surface, self.search_path, self.confinement  # noqa: B018 - each can raise

    def _variables_taken(self) -> set[str]:
        named = (name for server in self.servers.values() for name in server.variables())
        return {*self.arm.secrets, *named}

    def refuse_credentials(self, names: Iterable[str]) -> None:
        for name in sorted(self._variables_taken().intersection(names)):
            raise self._problem(
                f"{name} is the model's credential, which no tool may see: "
                "give the tool its own under another name"
            )

    def notices(self) -> list[str]:
        found = [download_notice(name, server) for name, server in self.servers.items()]
        if self.arm.cleanup and self.confinement != "bubblewrap":
            found.append("its `cleanup` is skipped, since it runs only under bubblewrap")
        for key in self.arm.ignored_keys:
            found.append(f"its own `{key}` is ignored in the deployed design")
        return [f"arm {self.arm.name}: {notice}" for notice in found if notice]

    def _problem(self, what: str) -> SetupError:
        return SetupError(f"{self.arm.file}: arm {self.arm.name}: {what}")

    @cached_property
    def surface(self) -> Surface:
        keys = {"kind", "tools", "has_default_tools", "commands", "helpers", "forbid"}
        return Surface(
            **self.arm.model_dump(include=keys),
            servers=list(self.servers),
            skill=self._skill_name(),
            single_cli_command=self.single_cli_command and self.arm.kind in ("cli", "both"),
            design=self.experiment.terms.design,
            hidden_commands=list(self.hidden_commands),
            rules_version=self.experiment.terms.rules_version,
        )

    @cached_property
    def servers(self) -> dict[str, Server]:
        if self.config is None:
            return {}
        if not (file := self.experiment.resolve(self.config)).is_file():
            raise self._problem(f"`config` names {self.config}, but {file} is not a file")
        servers = load_servers(file, self.experiment.folder, self.arm.servers)
        return {name: from_the_cache(s, self.experiment.npm) for name, s in servers.items()}

    @cached_property
    def skill_folder(self) -> Path | None:
        if (skill := self.arm.skill) is None:
            return None
        if skill.startswith("npm:"):
            inside = skill.removeprefix("npm:")
            package = next((p for p in self.experiment.npm if inside.startswith(f"{p}/")), None)
            if package is None:
                raise self._problem(f"the package of the skill {skill} is not in `npm`: add it")
            folder = npm_package(package, self.experiment.npm[package]) / inside
        else:
            folder = self.experiment.resolve(skill)
        if not (folder / "SKILL.md").is_file():
            raise self._problem(f"`skill` must name a folder with a SKILL.md; {folder} has none")
        if self.experiment.folder.is_relative_to(folder):
            raise self._problem(
                f"the skill's folder {folder} holds the experiment, and the agent gets a copy of "
                "it: move the skill to a folder of its own"
            )
        return folder

    def _skill_name(self) -> str | None:
        if self.skill_folder is None:
            return None
        text = read_user_file(self.skill_folder / "SKILL.md")
        front = re.match(r"\s*---[ \t]*\n(.*?\n)---", text, re.S)
        if not text.strip() or (text.lstrip().startswith("---") and not front):
            raise self._problem(
                f"{self.skill_folder / 'SKILL.md'} is empty, or its front matter has no closing ---"
            )
        if front and re.search(r"^disable-model-invocation: *[\"']?true", front[1], re.M | re.I):
            raise self._problem("its skill has disable-model-invocation, so no agent could load it")
        named = front and re.search(r"""^name:[ \t]*["']?([^"'#\n]+)""", front[1], re.M)
        name = named[1].strip() if named else ""
        return name if is_plain_name(name) else self.skill_folder.name

    @cached_property
    def _tool_folders(self) -> list[Path]:
        own = map(self.experiment.resolve, self.arm.path)
        return [*self.supplies.folders, *own, *tool_folders(self.tool_pins)]

    @cached_property
    def search_path(self) -> str:
        inherited = [folder for folder in os.get_exec_path() if folder.startswith("/")]
        folders = [*map(str, self._tool_folders), *inherited, "/usr/bin", "/bin"]
        return os.pathsep.join(dict.fromkeys(folders))

    @cached_property
    def confinement(self) -> Confinement:
        if self.confine == "off":
            return "none"
        if (reason := bubblewrap.why_unavailable()) is None:
            return "bubblewrap"
        if self.confine == "require":
            raise SetupError(
                f"--clivsmcp-confine=require, but {reason}: install it, or use "
                "--clivsmcp-confine=auto to do without"
            )
        return "deny-rules+sandbox" if sys.platform == "darwin" and self.arm.hosts else "deny-rules"

    def _own_variables(self, trial_env: Mapping[str, str]) -> dict[str, str]:
        secrets = {name: os.environ[name] for name in self.arm.secrets}
        return (
            {**self.supplies.env, **self.arm.env}
            | secrets
            | {name: str(value) for name, value in trial_env.items()}
        )

    def environment(self, folder: TrialFolder, trial_env: Mapping[str, str]) -> dict[str, str]:
        variables = inherited_variables() | {
            "PATH": self.search_path,
            "HOME": str(folder.home),
            # Trials that share a TMPDIR silently share one playwright-cli browser.
            "TMPDIR": str(folder.tmp),
            # Or `tmux kill-server` in a trial would end the user's own terminals.
            "TMUX_TMPDIR": str(folder.tmp),
            "SCREENDIR": str(folder.tmp / "screen"),
            # The shell rule is bash's.
            "SHELL": shutil.which("bash", path="/bin:/usr/bin") or shutil.which("bash") or "",
        }
        if self.browser:
            config = folder.setup / "playwright.json"
            config.write_text(playwright_config(self.browser))
            variables["PLAYWRIGHT_MCP_CONFIG"] = str(config)
        return variables | self._own_variables(trial_env) | {MARKER: folder.id}

    def expand_servers(self, trial_env: Mapping[str, str]) -> dict[str, Server]:
        variables = {**os.environ, **self._own_variables(trial_env)}
        for server in self.servers.values():
            for name in sorted(server.variables(required=True)):
                if not variables.get(name):
                    raise self._problem(
                        f"{self.config} uses ${{{name}}}, which is not set: set it in the "
                        "shell or .env, or set it in trial.env and give `probe_env` a stand-in"
                    )
        return {name: self._expand(server, variables) for name, server in self.servers.items()}

    def _expand(self, server: Server, variables: Mapping[str, str]) -> Server:
        server = server.expand(variables, self.experiment.folder)
        if server.envFile is None:
            return server
        listed = read_env_file(Path(server.envFile))
        env = {name: value for name, value in listed.items() if name not in MODEL_CREDENTIALS}
        return server.model_copy(update={"env": env | server.env, "envFile": None})

    def secrets(self, trial_env: Mapping[str, str]) -> dict[str, str]:
        """Each credential that a trial of this arm could meet, with its variable's name."""
        found = secret_values(os.environ) | secret_values(self._own_variables(trial_env))
        for server in self.servers.values():
            server = self._expand(
                server, variables := {**os.environ, **self._own_variables(trial_env)}
            )
            found |= secret_values(server.env) | secret_values(server.headers)
            found |= {variables[name].strip(): name for name in server.secrets if name in variables}
        return found | {os.environ[name].strip(): name for name in self.arm.secrets}

    @cached_property
    def _shown_always(self) -> frozenset[Path]:
        needs = Needs(self.search_path, private=self.hidden)
        programs = [*self.arm.commands, *self.arm.helpers, *self.supplies.programs, "bash"]
        programs += self.experiment.system
        if self.browser:
            programs.append(str(self.browser))
        for folder in self._tool_folders:
            programs += [str(file) for file in folder.glob("*")]
        for program in programs:
            needs.add_program(program)
        for name in CERTIFICATES:
            needs.add_argument(os.environ.get(name, ""))
        exposed = map(self.experiment.resolve, self.arm.expose)
        return frozenset({*needs.paths, *self._tool_folders, *self.supplies.files, *exposed})

    def shown(self, programs: Iterable[str], servers: Iterable[Server]) -> set[Path]:
        """What a confined trial may read, beyond the system's folders."""
        needs = Needs(self.search_path, private=self.hidden)
        for program in programs:
            needs.add_program(program)
        for server in servers:
            needs.add_program(server.command or "")
            for argument in (*server.args, *server.env.values(), server.cwd or ""):
                needs.add_argument(argument)
        return needs.paths | self._shown_always

    def hidden_variables(self, trial_env: Mapping[str, str], folder: TrialFolder) -> list[str]:
        """Those of a trial's variables that name a file which bubblewrap hides."""
        shown = {
            folder.root,
            *self.shown([], self.expand_servers({**self.arm.probe_env, **trial_env}).values()),
        }
        return [
            name
            for name, value in trial_env.items()
            if str(value).startswith("/")
            and os.path.exists(value)  # noqa: PTH110 - never raises
            and not bubblewrap.is_visible(Path(value), shown, self.hidden)
        ]


def private_paths(
    root: Path, experiment: Experiment, others: Iterable[Path] = ()
) -> frozenset[Path]:
    """What no agent may read. `others` are further task files."""
    places = [experiment.folder, *experiment.folder.parents]
    checkouts = [place for place in places if (place / ".git").exists()]
    paths = [Path.home(), root, experiment.folder, experiment.folder / "runs", *checkouts, *others]
    paths += experiment.task_files
    paths += [Path(user.pw_dir) for user in pwd.getpwall() if user.pw_uid == os.getuid()]
    paths += [place / name for place in (*places, root) for name in (".env", ".git")]
    real = {path.resolve() for path in paths if path.exists()}
    # Some accounts have a system folder for a home.
    system = [folder.resolve() for folder in bubblewrap.SYSTEM]
    return frozenset(p for p in real if not any(folder.is_relative_to(p) for folder in system))
