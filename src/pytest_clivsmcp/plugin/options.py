"""The command line's choices, typed and checked."""

import dataclasses
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from _clivsmcp_entry import SESSION, SHORT_NAMES_TAKEN

from ..records.base import PLAIN_NAME_RULE, Design, Mode, SetupError, is_plain_name
from ..records.run import RunSettings
from ..sandbox.kit import Confine
from ..store.run_folder import RunFolder, latest_run
from ..targets.github.account import Choice


class Shard(NamedTuple):
    number: int
    out_of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.out_of}"


@dataclass(frozen=True)
class Options:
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
    single_cli_command: bool
    budget: float | None
    timeout: float | None
    confine: Confine
    github: Choice | None
    claude: Path | None
    folder: Path | None
    reports: list[str]
    min_clean: float | None
    until_decided: bool
    shard: Shard | None
    report_path: Path | None

    @classmethod
    def of(cls, config: pytest.Config) -> "Options":
        def get(name: str) -> Any:
            return config.getoption(f"clivsmcp_{name}")

        def path(text: str | None) -> Path | None:
            return config.invocation_params.dir / Path(text).expanduser() if text else None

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
            mode="rehearsal" if get("rehearse") else "live",
            single_cli_command=get("single_cli_command"),
            budget=get("budget"),
            timeout=get("timeout"),
            confine=get("confine") or "auto",
            github=get("github"),
            claude=path(get("claude") and (shutil.which(get("claude")) or get("claude"))),
            folder=path(get("dir")),
            reports=["md"] * get("report") + ["html"] * get("html"),
            min_clean=get("min_clean"),
            until_decided=get("until_decided"),
            shard=get("shard") and Shard(*get("shard")),
            report_path=path(get("report_path")),
        )

    def check(self, config: pytest.Config) -> None:
        if self.run is not None and not is_plain_name(self.run):
            raise SetupError(f"--run {self.run!r} is not a plain name: use {PLAIN_NAME_RULE}")
        if self.report_path and self.report_path.is_dir():
            raise SetupError(f"--clivsmcp-report-path {self.report_path} is a folder: name a file")
        if self.folder and self.folder.is_file():
            raise SetupError(f"--clivsmcp-dir {self.folder} is a file: name a folder")
        if getattr(config, "workerinput", {}).get("clivsmcp_dist") == "each":
            raise SetupError("--dist each would run every trial once per worker: use --trials")
        if self.shard and not self.run:
            raise SetupError("--clivsmcp-shard needs --run NAME, with one name for all the shards")
        if self.shard and self.until_decided:
            raise SetupError("a shard sees too little for --clivsmcp-until-decided: leave one out")
        if self.continues and channel_of(config):
            raise SetupError("--lf cannot reach another machine's workers: resume with --run NAME")
        typed = {argument.partition("=")[0] for argument in config.invocation_params.args}
        # Taken for ours, these would let money be spent unawares.
        missed_by_name = {
            "rehearse": self.mode == "live",
            "budget": self.budget is None,
            "agent": self.agent is None,
        }
        for name, missed in missed_by_name.items():
            if missed and f"--{name}" in typed and flag(config, name) != f"--{name}":
                raise SetupError(f"--{name} belongs to another plugin here: use --clivsmcp-{name}")

    def continuing(self, run: RunSettings | None) -> "Options":
        """--lf continues a run as it was begun, except where the command says otherwise."""
        if not (self.continues and run):
            return self
        return dataclasses.replace(
            self,
            agent=self.agent or run.agent.name,
            model=self.model or run.agent.model,
            design=self.design or run.design,
            budget=run.budget if self.budget is None else self.budget,
            single_cli_command=self.single_cli_command or run.single_cli_command,
            until_decided=self.until_decided or run.looks > 1,
        )

    def runs_of(self, experiment: Path) -> Path:
        return self.folder / experiment.name if self.folder else experiment / "runs"

    def run_of(self, experiment: Path) -> RunFolder:
        runs = self.runs_of(experiment).resolve()
        if self.continues and not self.run and (latest := latest_run(runs)):
            return latest
        # The session's random tail keeps apart two commands that start in the same second.
        return RunFolder(runs / (self.run or self.session[:-4]))


def channel_of(config: pytest.Config) -> Any:
    """To the controller, if this is a worker that may not share its disk."""
    return getattr(config, "workerinput", {}).get("clivsmcp_channel")


def flag(config: pytest.Config, name: str) -> str:
    taken = name in config.stash.get(SHORT_NAMES_TAKEN, [])
    return f"--clivsmcp-{name}" if taken else f"--{name}"


def command_for(config: pytest.Config, run: str, arms: list[str]) -> str:
    """The command that was typed, for other arms of the same run."""
    replaced = {f for name in ("arm", "run") for f in (flag(config, name), f"--clivsmcp-{name}")}
    kept, arguments = [], iter(config.invocation_params.args)
    for argument in arguments:
        if argument in replaced:
            next(arguments, None)
        elif argument.partition("=")[0] not in replaced:
            kept.append(argument)
    added = [flag(config, "arm"), ",".join(arms), flag(config, "run"), run]
    return shlex.join(["pytest", *kept, *added])
