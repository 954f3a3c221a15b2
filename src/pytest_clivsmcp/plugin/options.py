"""Reading and checking our options. `src/_clivsmcp_options.py` declares them."""

import shlex
import shutil
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_options import is_short_name_taken, option_names
from _clivsmcp_session import DIST_KEY, SESSION, channel_to_controller, worker_input

from ..config.arm import Proposals
from ..records.base import PLAIN_NAME_RULE, Mode, SetupError, is_plain_name
from ..run.options import Options, Shard
from ..store.files import read_record
from ..targets.registry import TARGET_NAMES


def read_options(config: pytest.Config) -> Options:
    def get(name: str) -> Any:
        return config.getoption(f"clivsmcp_{name}", None)

    def as_path(text: str | None) -> Path | None:
        return config.invocation_params.dir / Path(text).expanduser() if text else None

    proposals_file = as_path(get("proposals"))
    claude = get("claude")
    if claude:
        claude = shutil.which(claude) or claude
    mode: Mode = "live"
    if get("rehearse"):
        mode = "rehearsal"
    elif get("replay") is not None and not get("rerecord"):
        mode = "replay"
    return Options(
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
        executable=as_path(claude),
        folder=as_path(get("dir")),
        reports=[suffix for suffix, option in (("md", "report"), ("html", "html")) if get(option)],
        min_clean=get("min_clean"),
        until_decided=get("until_decided"),
        shard=Shard(*get("shard")) if get("shard") else None,
        report_path=as_path(get("report_path")),
        findings_file=as_path(get("try_tasks")),
        proposals=read_record(proposals_file, Proposals) if proposals_file else None,
    )


def check_options(options: Options, config: pytest.Config) -> None:
    """Raise `SetupError` for a value that cannot work, or for options that do not mix."""
    if options.run is not None and not is_plain_name(options.run):
        raise SetupError(f"--run {options.run!r} is not a plain name: use {PLAIN_NAME_RULE}")
    if options.report_path and options.report_path.is_dir():
        raise SetupError(f"--clivsmcp-report-path {options.report_path} is a folder: name a file")
    if options.folder and options.folder.is_file():
        raise SetupError(f"--clivsmcp-dir {options.folder} is a file: name a folder")
    if worker_input(config).get(DIST_KEY) == "each":
        raise SetupError("--dist each would run every trial once per worker: use --trials")
    if options.shard and not options.run:
        raise SetupError("--clivsmcp-shard needs --run NAME, with one name for all the shards")
    if options.shard and options.until_decided:
        raise SetupError(
            "--clivsmcp-until-decided needs all the results, and a shard has only some: "
            "leave one of the two options out"
        )
    if options.continues and channel_to_controller(config):
        raise SetupError("--lf cannot reach another machine's workers: resume with --run NAME")
    if options.replay is not None:
        _check_replay(options)
    for name in ("accept", "rerecord"):
        if getattr(options, name) and options.replay is None:
            raise SetupError(f"--clivsmcp-{name} needs --replay RUN")
        if getattr(options, name) and channel_to_controller(config):
            raise SetupError(f"--clivsmcp-{name} cannot use another machine's workers")
    # A user who took one of these for ours would spend money without meaning to.
    if options.mode == "live":
        _refuse_if_typed_for_another_plugin(config, "rehearse")
        _refuse_if_typed_for_another_plugin(config, "replay")
    if options.budget is None:
        _refuse_if_typed_for_another_plugin(config, "budget")
    if options.agent is None:
        _refuse_if_typed_for_another_plugin(config, "agent")


def _check_replay(options: Options) -> None:
    if not options.replay:
        raise SetupError("--replay is empty: name a live run")
    others = {
        "--rehearse": options.mode == "rehearsal",
        "--lf": options.continues,
        "--clivsmcp-until-decided": options.until_decided,
    }
    for option, is_given in others.items():
        if is_given:
            raise SetupError(f"--replay does not go with {option}: leave one out")
    if options.accept and options.rerecord:
        raise SetupError("give --clivsmcp-accept first, and --clivsmcp-rerecord in a later command")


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
