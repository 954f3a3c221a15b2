"""The options of one pytest command. `plugin/options.py` reads them from the command line."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..config.arm import Proposals
from ..config.experiment import DEFAULT_AGENT
from ..records.base import Design, Mode, SetupError, is_plain_name
from ..records.run import RunSettings
from ..replay.playback import Recording
from ..sandbox.confinement import Confine
from ..store.run_folder import RunFolder, latest_run


class Shard(NamedTuple):
    number: int
    out_of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.out_of}"


@dataclass(frozen=True)
class Options:
    """What the command line chose. A field is None or empty if its option was not given.

    Attributes:
        session: The id of this command, which marks what it must clean up.
        continues: Whether --lf was given.
        replay: The name of a run, or the path of its folder.
        target_choices: The values of the targets' own options, by target name.
        executable: The agent's program, from --clivsmcp-claude.
        folder: The value of --clivsmcp-dir.
        reports: The formats of the reports to write in the run's folder.
        findings_file: Where `clivsmcp doctor` wants to hear what is wrong with the tasks.
        proposals: The arms and tasks that `clivsmcp improve` wants to have run.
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
    executable: Path | None
    folder: Path | None
    reports: list[str]
    min_clean: float | None
    until_decided: bool
    shard: Shard | None
    report_path: Path | None
    findings_file: Path | None
    proposals: Proposals | None

    @property
    def agent_or_default(self) -> str:
        return self.agent or DEFAULT_AGENT

    def runs_of(self, experiment: Path) -> Path:
        if self.folder:
            return self.folder / experiment.name
        return experiment / "runs"

    def run_of(self, experiment: Path) -> RunFolder:
        """Return the named run, or the latest under --lf, or else a new one."""
        runs = self.runs_of(experiment).resolve()
        if self.run:
            return RunFolder(runs / self.run)
        if self.continues and (latest := latest_run(runs)):
            return latest
        # The id is a timestamp and eight random digits. Four of them are enough to keep apart
        # two commands that start in the same second.
        return RunFolder(runs / self.session[:-4])

    def recording_of(self, experiment: Path) -> Recording | None:
        """Read the run that --replay names: a folder, or else one of the experiment's runs."""
        if self.replay is None:
            return None
        path = self.started_in / Path(self.replay).expanduser()
        if is_plain_name(self.replay) and not (path / "run.json").is_file():
            path = self.runs_of(experiment) / self.replay
        return Recording(path)

    def continuing(self, stored: RunSettings) -> "Options":
        """Fill in what the command leaves out from the run that it continues."""
        return dataclasses.replace(
            self,
            agent=self.agent or stored.agent.name,
            model=self.model or stored.agent.model,
            design=self.design or stored.design,
            budget=stored.budget if self.budget is None else self.budget,
            single_cli_command=self.single_cli_command or stored.single_cli_command,
            until_decided=self.until_decided or stored.looks > 1,
        )

    def replaying(self, recorded: RunSettings) -> "Options":
        """Take the agent, the model and the rules from the recording."""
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
