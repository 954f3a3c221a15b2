"""Our pytest options. `pytest_clivsmcp.plugin.options` reads their values.

Every option is --clivsmcp-NAME. The common ones are also --NAME, unless someone else has that.
"""

import argparse
import itertools
import math
from functools import partial
from pathlib import Path
from typing import Any

import pytest

# The short options that this command uses and that are ours, such as "--arm".
_OUR_SHORT_OPTIONS = pytest.StashKey[set[str]]()
_REPORT_SWITCHES = {
    "--clivsmcp-html": "To put it elsewhere, run `clivsmcp report RUN --output FILE.html`.",
    "--clivsmcp-report": "To put it elsewhere, use --clivsmcp-report-path FILE.",
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _number(text: str, kind: type[int] | type[float], least: int) -> float:
    """Read a finite number of at least `least`. A dollar sign may come first."""
    try:
        value = kind(text.removeprefix("$"))
    except ValueError:
        value = math.nan
    if least <= value < math.inf:
        return value
    wanted = "a whole number" if kind is int else "a number"
    raise argparse.ArgumentTypeError(f"give {wanted} of {least} or more, not {text!r}")


def _tiers(text: str) -> list[float]:
    return [_number(name, int, least=0) for name in _names(text)]


def _rate(text: str) -> float:
    """Read a share, written as 90% or as 0.9."""
    try:
        rate = float(text.removesuffix("%"))
    except ValueError:
        rate = math.nan
    if text.endswith("%"):
        rate /= 100
    if 0 <= rate <= 1:
        return rate
    raise argparse.ArgumentTypeError(f"give a rate such as 90% or 0.9, not {text!r}")


def _shard(text: str) -> tuple[int, int]:
    number, _, out_of = text.partition("/")
    if number.isdecimal() and out_of.isdecimal() and 1 <= int(number) <= int(out_of):
        return int(number), int(out_of)
    raise argparse.ArgumentTypeError(f"give I/N, from 1/N to N/N, not {text!r}")


# Each value is the keyword arguments for `addoption`.
_WITH_SHORT_NAMES: dict[str, dict[str, Any]] = {
    "arm": {
        "help": "run only these arms, separated by commas",
        "action": "extend",
        "type": _names,
        "metavar": "NAME",
    },
    "trials": {
        "help": "how many times to run each task in each arm (default 1)",
        "type": partial(_number, kind=int, least=1),
        "metavar": "N",
    },
    "run": {"help": "the run to start or resume (default: a timestamp)", "metavar": "NAME"},
    "tier": {
        "help": "run only tasks of these tiers",
        "action": "extend",
        "type": _tiers,
        "metavar": "N",
    },
    "agent": {
        "help": "the agent: claude (the default), codex, opencode or one from a plugin",
        "metavar": "NAME",
    },
    "model": {"help": "the model (default: the experiment's)", "metavar": "MODEL"},
    "design": {
        "help": "isolated gives each arm only its own tool, and deployed also gives it the agent's "
        "usual tools (default: the experiment's)",
        "choices": ["isolated", "deployed"],
    },
    "rehearse": {"help": "use a scripted model: no key, no cost", "action": "store_true"},
    "replay": {
        "help": "play the passed trials of this live run again, against today's tool: no key, "
        "no cost",
        "metavar": "RUN",
    },
    "single-cli-command": {
        "help": "tell CLI arms to put one command in each shell call, and count more as an escape",
        "action": "store_true",
    },
    "budget": {
        "help": "stop once the run has spent this (default: $25 for one command)",
        "type": partial(_number, kind=float, least=0),
        "metavar": "USD",
    },
}
_LONG_ONLY: dict[str, dict[str, Any]] = {
    "timeout": {
        "help": "each trial's time limit",
        "type": partial(_number, kind=float, least=1),
        "metavar": "SECONDS",
    },
    "confine": {
        "help": "which trials may run without a sandbox: none (require), rehearsals (auto, the "
        "default) or all (off)",
        "choices": ["require", "auto", "off"],
    },
    "accept": {
        "help": "with --replay, store what has changed as what to expect from now on",
        "action": "store_true",
    },
    "rerecord": {
        "help": "with --replay, run the changed and broken trials live, and copy the others",
        "action": "store_true",
    },
    "github": {
        "help": "real GitHub, or the embedded one (default: real if GITHUB_SANDBOX_OWNER is set)",
        "choices": ["real", "local"],
    },
    "claude": {"help": "use this Claude Code, not the pinned one", "metavar": "PATH"},
    "dir": {
        "help": "keep runs in DIR/EXPERIMENT/, not in the experiment's runs/",
        "metavar": "DIR",
    },
    "report": {"help": "write report.md in the run's folder", "action": "store_true"},
    "html": {"help": "write report.html in the run's folder", "action": "store_true"},
    "min-clean": {
        "help": "exit with 0 if each arm but the baselines has at least this share of clean trials",
        "type": _rate,
        "metavar": "RATE",
    },
    "until-decided": {
        "help": "stop before --trials once the results give a verdict",
        "action": "store_true",
    },
    "shard": {
        "help": "run only part I of N of the trials; needs --run",
        "type": _shard,
        "metavar": "I/N",
    },
    # For `clivsmcp doctor`: run no trial, but write to this file what is wrong with the tasks.
    "try-tasks": {"help": argparse.SUPPRESS},
    # For `clivsmcp improve`: a JSON file of further arms, and of the only tasks to run.
    "proposals": {"help": argparse.SUPPRESS},
    "report-path": {"help": "write the Markdown report to this file", "metavar": "FILE"},
}


def add_long_options(parser: pytest.Parser) -> None:
    for name, settings in _WITH_SHORT_NAMES.items():
        description = f"{settings['help']}; also --{name}"
        _add_option(parser, f"--clivsmcp-{name}", name, settings | {"help": description})
    for name, settings in _LONG_ONLY.items():
        _add_option(parser, f"--clivsmcp-{name}", name, settings)


def add_short_options(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Add each --NAME that was typed and that no one else has added, so that none can clash."""
    ours = config.stash.setdefault(_OUR_SHORT_OPTIONS, set())
    short_options = {f"--{name}": name for name in _WITH_SHORT_NAMES}
    if option_names(args).isdisjoint(short_options):
        return
    _, unknown = parser.parse_known_and_unknown_args(_with_spaced_values_apart(args))
    for option in option_names(unknown).intersection(short_options):
        name = short_options[option]
        _add_option(parser, option, name, _WITH_SHORT_NAMES[name] | {"help": argparse.SUPPRESS})
        ours.add(option)


def refuse_file_after_a_report_switch(args: list[str]) -> None:
    """Explain what pytest would otherwise report as a missing path, or as no tests."""
    for option, word in itertools.pairwise(args):
        is_a_task = "tasks" in Path(word).parts
        names_a_report = word.lower().endswith((".html", ".htm", ".md")) and not is_a_task
        if option in _REPORT_SWITCHES and names_a_report and not word.startswith("-"):
            raise pytest.UsageError(
                f"{option} takes no file name, so pytest would look for tests in {word}. Leave "
                f"that out, and the report is in the run's folder. {_REPORT_SWITCHES[option]}"
            )


def _with_spaced_values_apart(args: list[str]) -> list[str]:
    """Split `--arm=a, b` in two. argparse takes an unknown word with a space in it for a path."""
    words = []
    for argument in args:
        option, _, value = argument.partition("=")
        if option.removeprefix("--") in _WITH_SHORT_NAMES and " " in value:
            words += [option, value]
        else:
            words.append(argument)
    return words


def option_names(args: list[str] | tuple[str, ...]) -> set[str]:
    """Return the words of a command line, with any `=VALUE` cut off."""
    return {argument.partition("=")[0] for argument in args}


def is_short_name_taken(config: pytest.Config, name: str) -> bool:
    """Whether --NAME belongs to another plugin or to a conftest."""
    option = f"--{name}"
    if option in config.stash.get(_OUR_SHORT_OPTIONS, set()):
        return False
    unknown = object()
    return config.getoption(option, default=unknown) is not unknown


def any_option_given(config: pytest.Config) -> bool:
    options = vars(config.option)
    return any(value for name, value in options.items() if name.startswith("clivsmcp_"))


def _add_option(parser: pytest.Parser, option: str, name: str, settings: dict[str, Any]) -> None:
    group = parser.getgroup("clivsmcp", "agent trials, CLI against MCP")
    group.addoption(option, dest=f"clivsmcp_{name.replace('-', '_')}", **settings)
