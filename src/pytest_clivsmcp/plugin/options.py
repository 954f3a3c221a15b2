"""The values of our options, typed and checked. `src/_clivsmcp_options.py` declares them."""

import dataclasses
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from _clivsmcp_options import is_short_name_taken, option_names
from _clivsmcp_session import DIST_KEY, SESSION, channel_to_controller, worker_input

from ..config.arm import Proposals
from ..config.experiment import DEFAULT_AGENT
from ..records.base import PLAIN_NAME_RULE, Design, Mode, SetupError, is_plain_name
from ..records.run import RunSettings
from ..replay.playback import Recording
from ..run.plan import RunChoices
from ..sandbox.confinement import Confine
from ..store.run_folder import RunFolder, latest_run, read_record
from ..targets.registry import TARGET_NAMES


class Shard(NamedTuple):
    """Which part of a run this command does, such as the second of four."""

    number: int
    out_of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.out_of}"


@dataclass(frozen=True)
class Options:
    """What the command line chose. A field is None or empty if its option was not given.

    Attributes:
        session: The id of this pytest command.
        continues: Whether --lf was given.
        replay: The value of --replay: the name of a run, or the path of its folder.
        started_in: The folder in which pytest was started.
        target_choices: The values of the targets' own options, by target name.
        folder: The value of --clivsmcp-dir.
        findings_file: Where `clivsmcp doctor` wants to hear what is wrong with the tasks.
        proposals: The arms and tasks that `clivsmcp improve` wants to have run.
        reports: The formats of the reports to write in the run's folder.
    """

    session: str
    arms: list[str]
    tiers: list[int]
    trials: int | None
    run: str | None
    continues: bool
    agent: str | None
    model: str | None
    design: Design | None
    mode: Mode
    replay: str | None
    accept: bool
    rerecord: bool
    started_in: Path
    single_cli_command: bool
    budget: float | None
    timeout: float | None
    confine: Confine
    target_choices: dict[str, str]
    claude: Path | None
    folder: Path | None
    reports: list[str]
    min_clean: float | None
    until_decided: bool
    shard: Shard | None
    report_path: Path | None
    findings_file: Path | None
    proposals: Proposals | None

    @classmethod
    def of(cls, config: pytest.Config) -> "Options":
        """Read them from pytest's config."""

        def get(name: str) -> Any:
            return config.getoption(f"clivsmcp_{name}", None)

        def as_path(text: str | None) -> Path | None:
            if not text:
                return None
            return config.invocation_params.dir / Path(text).expanduser()

        proposals_file = as_path(get("proposals"))
        claude = get("claude")
        if claude:
            claude = shutil.which(claude) or claude
        reports = []
        if get("report"):
            reports.append("md")
        if get("html"):
            reports.append("html")
        mode: Mode = "live"
        if get("rehearse"):
            mode = "rehearsal"
        elif get("replay") is not None and not get("rerecord"):
            mode = "replay"
        return cls(
            session=config.stash[SESSION],
            arms=get("arm") or [],
            tiers=get("tier") or [],
            trials=get("trials"),
            run=get("run"),
            continues=bool(config.getoption("lf", False)),
            agent=get("agent"),
            model=get("model"),
            design=get("design"),
            mode=mode,
            replay=get("replay"),
            accept=get("accept"),
            rerecord=get("rerecord"),
            started_in=config.invocation_params.dir,
            single_cli_command=get("single_cli_command"),
            budget=get("budget"),
            timeout=get("timeout"),
            confine=get("confine") or "auto",
            target_choices={name: get(name) for name in TARGET_NAMES if get(name)},
            claude=as_path(claude),
            folder=as_path(get("dir")),
            reports=reports,
            min_clean=get("min_clean"),
            until_decided=get("until_decided"),
            shard=Shard(*get("shard")) if get("shard") else None,
            report_path=as_path(get("report_path")),
            findings_file=as_path(get("try_tasks")),
            proposals=read_record(proposals_file, Proposals) if proposals_file else None,
        )

    def check(self, config: pytest.Config) -> None:
        """Raise `SetupError` for a value that cannot work, or for options that do not mix."""
        if self.run is not None and not is_plain_name(self.run):
            raise SetupError(f"--run {self.run!r} is not a plain name: use {PLAIN_NAME_RULE}")
        if self.report_path and self.report_path.is_dir():
            raise SetupError(f"--clivsmcp-report-path {self.report_path} is a folder: name a file")
        if self.folder and self.folder.is_file():
            raise SetupError(f"--clivsmcp-dir {self.folder} is a file: name a folder")
        if worker_input(config).get(DIST_KEY) == "each":
            raise SetupError("--dist each would run every trial once per worker: use --trials")
        if self.shard and not self.run:
            raise SetupError("--clivsmcp-shard needs --run NAME, with one name for all the shards")
        if self.shard and self.until_decided:
            raise SetupError("a shard sees too little for --clivsmcp-until-decided: leave one out")
        if self.continues and channel_to_controller(config):
            raise SetupError("--lf cannot reach another machine's workers: resume with --run NAME")
        if self.replay is not None:
            self._check_replay()
        for name in ("accept", "rerecord"):
            if getattr(self, name) and self.replay is None:
                raise SetupError(f"--clivsmcp-{name} needs --replay RUN")
            if getattr(self, name) and channel_to_controller(config):
                raise SetupError(f"--clivsmcp-{name} cannot use another machine's workers")
        # A user who took one of these for ours would spend money without meaning to.
        if self.mode == "live":
            _refuse_if_typed_for_another_plugin(config, "rehearse")
            _refuse_if_typed_for_another_plugin(config, "replay")
        if self.budget is None:
            _refuse_if_typed_for_another_plugin(config, "budget")
        if self.agent is None:
            _refuse_if_typed_for_another_plugin(config, "agent")

    def _check_replay(self) -> None:
        if not self.replay:
            raise SetupError("--replay is empty: name a live run")
        others = {
            "--rehearse": self.mode == "rehearsal",
            "--lf": self.continues,
            "--clivsmcp-until-decided": self.until_decided,
        }
        for option, is_given in others.items():
            if is_given:
                raise SetupError(f"--replay does not go with {option}: leave one out")
        if self.accept and self.rerecord:
            raise SetupError(
                "give --clivsmcp-accept first, and --clivsmcp-rerecord in a later command"
            )

    def recording_of(self, experiment: Path) -> Recording | None:
        """Read the run that --replay names: a folder, or else one of the experiment's runs."""
        if self.replay is None:
            return None
        path = self.started_in / Path(self.replay).expanduser()
        if is_plain_name(self.replay) and not (path / "run.json").is_file():
            path = self.runs_of(experiment) / self.replay
        return Recording(path)

    def replaying(self, recording: Recording | None) -> "Options":
        """In a replay, take the agent, the model and the rules from the recording."""
        if recording is None:
            return self
        recorded = recording.settings
        chosen_and_recorded = {
            "--agent": (self.agent, recorded.agent.name),
            "--model": (self.model, recorded.agent.model),
            "--design": (self.design, recorded.design),
            "--single-cli-command": (self.single_cli_command, recorded.single_cli_command),
        }
        for option, (chosen, value) in chosen_and_recorded.items():
            if chosen and chosen != value:
                raise SetupError(f"{option} differs from the recording's ({value}): leave it out")
        target_choices = {}
        for backend in (recorded.backend or "").split():
            target, _, choice = backend.partition(":")
            target_choices[target] = choice
        return dataclasses.replace(
            self,
            agent=recorded.agent.name,
            model=recorded.agent.model,
            design=recorded.design,
            single_cli_command=recorded.single_cli_command,
            target_choices=target_choices | self.target_choices,
            budget=self.budget if self.rerecord else None,  # a replay's dollars are not spent
        )

    def continuing(self, stored: RunSettings | None) -> "Options":
        """Under --lf, fill in what the command leaves out from the run that it continues."""
        if not self.continues or stored is None:
            return self
        return dataclasses.replace(
            self,
            agent=self.agent or stored.agent.name,
            model=self.model or stored.agent.model,
            design=self.design or stored.design,
            budget=stored.budget if self.budget is None else self.budget,
            single_cli_command=self.single_cli_command or stored.single_cli_command,
            until_decided=self.until_decided or stored.looks > 1,
        )

    def run_choices(self) -> RunChoices:
        """Return the options that `run/` needs."""
        return RunChoices(
            session=self.session,
            mode=self.mode,
            agent=self.agent or DEFAULT_AGENT,
            model=self.model,
            executable=self.claude,
            confine=self.confine,
            single_cli_command=self.single_cli_command,
            budget=self.budget,
            until_decided=self.until_decided,
            shard=str(self.shard) if self.shard else None,
            target_choices=self.target_choices,
        )

    def runs_of(self, experiment: Path) -> Path:
        """Return the folder that holds this experiment's runs."""
        if self.folder:
            return self.folder / experiment.name
        return experiment / "runs"

    def run_of(self, experiment: Path) -> RunFolder:
        """Return the run that the command means: the named one, the latest under --lf, or a new."""
        runs = self.runs_of(experiment).resolve()
        if self.run:
            return RunFolder(runs / self.run)
        if self.continues:
            latest = latest_run(runs)
            if latest is not None:
                return latest
        # The id is a timestamp and eight random digits. Four of them are enough to keep apart
        # two commands that start in the same second.
        return RunFolder(runs / self.session[:-4])


def _refuse_if_typed_for_another_plugin(config: pytest.Config, name: str) -> None:
    was_typed = f"--{name}" in option_names(config.invocation_params.args)
    if was_typed and is_short_name_taken(config, name):
        raise SetupError(f"--{name} belongs to another plugin here: use --clivsmcp-{name}")


def flag(config: pytest.Config, name: str) -> str:
    """Return the shortest way to type one of our options in this project."""
    if is_short_name_taken(config, name):
        return f"--clivsmcp-{name}"
    return f"--{name}"


def command_for(config: pytest.Config, run: str, arms: list[str]) -> str:
    """Return the command that was typed, changed so that it adds other arms to the same run."""
    arm_flag = flag(config, "arm")
    run_flag = flag(config, "run")
    replaced = {arm_flag, run_flag, "--clivsmcp-arm", "--clivsmcp-run"}
    kept = []
    arguments = iter(config.invocation_params.args)
    for argument in arguments:
        if argument in replaced:
            next(arguments, None)  # its value
        elif argument.partition("=")[0] not in replaced:
            kept.append(argument)
    return shlex.join(["pytest", *kept, arm_flag, ",".join(arms), run_flag, run])
