"""Resolving an experiment's arms on this machine.

That includes fetching, before the run, whatever npx or uvx would download in a trial.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..agents import claude
from ..agents.hooks import tool_pins
from ..config.arm import Arm, arm_error
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..config.server_files import load_servers
from ..config.servers import Server
from ..records.base import SetupError, read_user_file
from ..records.models import is_claude
from ..sandbox import bridge
from ..sandbox.confinement import Confine
from ..sandbox.prepared_arm import PreparedArm, Supplies
from ..sandbox.runners import (
    Fetched,
    FetchedTool,
    Locks,
    RunnerCall,
    fetch,
    pinnable_package,
    read_call,
    runner_of,
    with_pinned_program,
)
from ..sandbox.toolcache import require_programs
from ..sandbox.visibility import SHELL, interpreter_of
from ..scoring.shell_syntax import commands_anywhere
from ..scoring.surface import PLACEHOLDER, examples
from ..targets.base import Target
from ..targets.registry import targets_of

_BEFORE_THE_PROGRAM = re.compile(r"exec|(?:.*/)?env|\w+=.*")
_MOST_LAUNCHER_BYTES = 4096
_NEEDED_BY_EVERY_SHELL = {"bash", "sh", "env"}

# By the arm's name and a task's tier.
PreparedArms = dict[tuple[str, int | None], PreparedArm]


def prepare_arms(
    experiment: Experiment,
    tiers: Mapping[str, Collection[int | None]],
    confine: Confine,
    hidden: frozenset[Path],
    *,
    single_cli_command: bool = False,
    held: Mapping[str, list[str]] | None = None,
) -> PreparedArms:
    """Prepare each arm that `tiers` names, for each of its tiers there.

    An arm's tiers share one `PreparedArm`, unless they have different MCP configs. `held` has
    the versions that the run has fetched before.
    """
    if single_cli_command and experiment.design == "deployed":
        raise SetupError(
            "--single-cli-command is a rule of the isolated design: in the deployed one any shell "
            "command is in surface. Leave it out, or add --design isolated"
        )
    require_programs(experiment.system)
    commands, servers = _programs_to_hide(experiment)
    targets = targets_of(experiment)
    fetched = fetch_tools(experiment, tiers, held or {})
    prepared_arms: PreparedArms = {}
    for name, arm in experiment.arms.items():
        by_config: dict[str | None, PreparedArm] = {}
        for tier in tiers.get(name, ()):
            config = arm.config_for(tier)
            if config not in by_config:
                can_run_programs = bool(arm.tools or config)
                prepared_arm = PreparedArm(
                    experiment=experiment,
                    arm=arm,
                    confine=confine,
                    hidden=hidden,
                    single_cli_command=single_cli_command,
                    tier=tier,
                    tool_pins=tool_pins(experiment) if can_run_programs else {},
                    fetched=fetched[name],
                    hidden_commands=sorted(commands.difference(arm.commands)),
                    hidden_servers=sorted(servers.difference(arm.commands)),
                )
                by_config[config] = _with_supplies(prepared_arm, targets)
            prepared_arms[name, tier] = by_config[config]
    return prepared_arms


def distinct(prepared_arms: PreparedArms) -> list[PreparedArm]:
    """List each prepared arm once, though several tiers may share it."""
    by_identity = {id(prepared_arm): prepared_arm for prepared_arm in prepared_arms.values()}
    return list(by_identity.values())


def _with_supplies(prepared_arm: PreparedArm, targets: Sequence[Target]) -> PreparedArm:
    supplies = Supplies()
    if prepared_arm.arm.is_bridged:
        supplies = bridge.supplies(prepared_arm.arm.commands[0])
    with contextlib.suppress(SetupError):  # a fault in the config is reported by `check_arm`
        if any(map(prepared_arm.overrides, prepared_arm.all_servers)):
            python, *_, script = bridge.overrides_command()
            supplies = supplies.combined_with(Supplies(programs=[python], files=[Path(script)]))
    for target in targets:
        supplies = supplies.combined_with(target.supplies(prepared_arm))
    return prepared_arm.rebuilt(supplies=supplies)


def _programs_to_hide(experiment: Experiment) -> tuple[set[str], set[str]]:
    """Name all the arms' CLIs, and all their servers' programs.

    In the deployed design every arm has a shell, which must not find another arm's tool. The
    isolated design hides nothing.
    """
    commands: set[str] = set()
    programs: set[str] = set()
    if experiment.design == "deployed":
        for arm in experiment.arms.values():
            commands.update(arm.commands)
            with contextlib.suppress(SetupError):  # it is reported when that arm is checked
                for server in servers_of_all_tiers(experiment, arm):
                    programs.add(
                        Path(with_pinned_program(server, experiment.npm).command or "").name
                    )
    # A program without "mcp" in its name may be a runtime that tasks need, such as python.
    return commands - _NEEDED_BY_EVERY_SHELL, {name for name in programs if "mcp" in name.lower()}


def servers_of_all_tiers(experiment: Experiment, arm: Arm) -> list[Server]:
    """A faulty config is skipped here, and reported when its arm is checked."""
    servers: list[Server] = []
    for config in filter(None, map(arm.config_for, arm.config_tiers)):
        with contextlib.suppress(SetupError):
            servers += load_servers(
                experiment.resolve(config), experiment.folder, arm.servers
            ).values()
    return servers


def suited_to_model(experiment: Experiment, agent: str | None, model: str | None) -> Experiment:
    """Note the chosen model, and turn tool search off by default if Claude Code cannot use it.

    That is so with a model that is not Claude: only Anthropic's API shows the model a schema that
    a search has found.
    """
    agent = agent or DEFAULT_AGENT
    if model:
        experiment = experiment.model_copy(update={"models": experiment.models | {agent: model}})
    model = experiment.models.get(agent) or experiment.model
    # A plugin that stands in for Claude Code is stored, and so resumed by --lf, as "custom".
    is_claude_code = agent in (claude.NAME, "custom")
    if not is_claude_code or is_claude(model):
        return experiment
    arms = dict(experiment.arms)
    for name, arm in arms.items():
        if not arm.chose_tool_search:
            arms[name] = arm.model_copy(update={"tool_search": False})
    return experiment.model_copy(update={"arms": arms})


def fetch_tools(
    experiment: Experiment, arms: Collection[str], held: Mapping[str, list[str]]
) -> dict[str, Fetched]:
    """Fetch what these arms need, and return it by arm.

    `held` has the versions that the run has fetched before. Each arm also gets what the other
    arms' CLIs need, since a task's own commands may run them.
    """
    locks = dict(held)
    fetchers = {name: _ArmFetcher(experiment, arm, locks) for name, arm in experiment.arms.items()}
    for_clis = []
    for name, fetcher in fetchers.items():
        try:
            for_clis += fetcher.fetch_for_cli()
        except SetupError:
            if name in arms:
                raise
    fetched = {}
    for name in arms:
        for_servers, for_scripts = fetchers[name].fetch_for_servers()
        notices = list(dict.fromkeys(fetchers[name].notices))
        fetched[name] = Fetched(for_servers, for_scripts + for_clis, notices)
    return fetched


class _ArmFetcher:
    """Fetches for one arm. `notices` tells of each call that cannot be fetched ahead."""

    def __init__(self, experiment: Experiment, arm: Arm, locks: Locks) -> None:
        self.notices: list[str] = []
        self._experiment = experiment
        self._arm = arm
        self._locks = locks
        self._prepared_arm = PreparedArm(experiment, arm, "off", frozenset())

    def fetch_for_cli(self) -> list[FetchedTool]:
        """Fetch for the arm's launchers. If its command is a runner, go by its instructions."""
        commands = []
        for command in self._arm.commands:
            commands += self._launched_by([command])
        if {"npx", "uvx", "uv"}.intersection(self._arm.commands):
            for words in self._examples():
                if read_call(words) and words[0] in self._arm.commands:
                    commands.append(words)
            is_a_runner = {"npx", "uvx"}.intersection(self._arm.commands)
            if is_a_runner and not commands and not self._experiment.npm:
                self.notices.append(
                    f"nothing is fetched for {min(is_a_runner)} before the run: "
                    "show the whole command in the arm's skill"
                )
        return self._fetch_for_script(commands, self._arm.env)

    def fetch_for_servers(self) -> tuple[list[FetchedTool], list[FetchedTool]]:
        """Return the tools of the servers that call a runner, and of those whose script does."""
        direct = []
        in_scripts = []
        variables = {**os.environ, **self._arm.probe_env, **self._arm.env}
        # Those of every tier, so that a run holds the same versions whichever tier comes first.
        for tier in self._arm.config_tiers:
            for written in self._prepared_arm.rebuilt(tier=tier).configured_servers.values():
                server = written.expand(variables, self._experiment.folder)
                words = [server.command or "", *server.args]
                env = self._arm.env | server.env
                in_scripts += self._fetch_for_script(self._launched_by(words), env)
                call = self._call_to_fetch(words, server.cwd)
                if call is not None:
                    as_written = [written.command or "", *written.args][: len(call.words)]
                    direct.append(self._fetch(call, env, as_written))
        return direct, in_scripts

    def _fetch_for_script(
        self, commands: Sequence[list[str]], env: Mapping[str, str]
    ) -> list[FetchedTool]:
        tools = {}
        for words in commands:
            call = self._call_to_fetch(words, cwd=None)
            if call is None or tuple(call.words) in tools:
                continue
            # Our stand-in for the runner is found on PATH, and knows a call by its exact words.
            if "/" in words[0] or "$" in "".join(call.words):
                self._leave_to_runner(words)
            else:
                tools[tuple(call.words)] = self._fetch(call, env, call.words)
        return list(tools.values())

    def _call_to_fetch(self, words: list[str], cwd: str | None) -> RunnerCall | None:
        if runner_of(words) is None:
            return None
        call = read_call(words)
        if call is None:
            self._leave_to_runner(words)
        elif self._is_installed_already(call, cwd):
            return None
        return call

    def _fetch(self, call: RunnerCall, env: Mapping[str, str], words: Sequence[str]) -> FetchedTool:
        search_path = env.get("PATH", self._prepared_arm.search_path)
        try:
            tool = fetch(call, env, search_path, self._experiment.npm, self._locks)
        except SetupError as error:
            raise arm_error(self._arm, str(error)) from None
        return dataclasses.replace(tool, words=words)

    def _leave_to_runner(self, words: list[str]) -> None:
        self.notices.append(
            f"its call of {runner_of(words)} cannot be fetched before the run: "
            "install the tool, and name its program"
        )

    def _is_installed_already(self, call: RunnerCall, cwd: str | None) -> bool:
        """Say whether npx would run the project's or a global program of that name.

        The registry's package of that name may be another version, or a stranger's.
        """
        name, version = pinnable_package(call) or ("", None)
        if not name or version or call.words[-1] != name:
            return False
        npx = shutil.which(call.words[0], path=self._prepared_arm.search_path)
        if npx and (Path(npx).parent / name).exists():
            return True
        folders = [Path(cwd), *Path(cwd).parents] if cwd else []
        if not cwd and self._experiment.workspace:
            folders = [self._experiment.resolve(self._experiment.workspace)]
        return any(_project_has(folder, name) for folder in folders)

    def _launched_by(self, words: list[str]) -> list[list[str]]:
        """Return the commands to which `env`, `sh -c` or a launcher script hands over."""
        name = Path(words[0]).name
        if name == "env":
            return [_without_wrappers(words)]
        if SHELL.fullmatch(name) and "-c" in words[:-1]:
            return list(_commands_in(words[words.index("-c") + 1]))
        program = shutil.which(words[0], path=self._prepared_arm.search_path)
        if program is None or runner_of(words) or not os.access(program, os.R_OK):
            return []
        if Path(program).stat().st_size > _MOST_LAUNCHER_BYTES:
            return []
        script = Path(program).read_text(errors="replace")
        if not SHELL.fullmatch(Path(interpreter_of(script) or "").name):
            return []
        return [command for command in _commands_in(script) if "$@" in command]

    def _examples(self) -> Iterator[list[str]]:
        """Yield the commands that the arm's cheat sheet, instructions and skill show."""
        texts = [self._arm.sheet, self._prepared_arm.instructions]
        skill_folder = self._prepared_arm.skill_folder
        if skill_folder is not None:
            texts += map(read_user_file, sorted(skill_folder.rglob("*.md")))
        for text in texts:
            for example in examples(text, self._prepared_arm.surface):
                # A <placeholder> is no package, and no redirect either.
                yield from _commands_in(PLACEHOLDER.sub("$VALUE", example.command))


def _commands_in(script: str) -> Iterator[list[str]]:
    for words in commands_anywhere(script):
        yield _without_wrappers([word.text for word in words])


def _without_wrappers(words: list[str]) -> list[str]:
    return list(itertools.dropwhile(_BEFORE_THE_PROGRAM.fullmatch, words))


def _project_has(folder: Path, name: str) -> bool:
    """Say whether a Node project has a package or program of this name, or is that package."""
    if (folder / "node_modules" / name).exists() or (folder / "node_modules/.bin" / name).exists():
        return True
    with contextlib.suppress(OSError, ValueError):
        manifest = dict(json.loads((folder / "package.json").read_bytes()))
        programs = manifest.get("bin")
        return manifest.get("name") == name or (isinstance(programs, dict) and name in programs)
    return False
