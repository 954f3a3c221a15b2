"""What the package shows to other programs today, as JSON.

`cases/released/` holds the same for the releases so far, and the tests check that none of it has
gone or changed. To record what a new release adds, run `python tests/released.py`.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import random
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from pydantic import BaseModel

import _clivsmcp_entry
import made_up
import pytest_clivsmcp
from pytest_clivsmcp import hookspecs
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.arm import ArmKeys
from pytest_clivsmcp.config.experiment import TopKeys
from pytest_clivsmcp.records.result import FirstRequest, JudgedCall, Parts

CASES = Path(__file__).parent / "cases"
RELEASED = CASES / "released"
# Keys whose text is for people, and may be reworded.
PROSE = {"sentence"}
AUDITS = {
    "claude/skill-scrape-ok": "--commands playwright-cli",
    "claude/mcp-scrape-ok": "--server playwright",
    "claude/denied-tool": "--commands playwright-cli",
    "claude/killed-midrun": "",
    "claude/api-401": "",
    "other-agents/codex-shellmcp": "--server term",
    "other-agents/opencode-shellmcp": "--server term",
}


def differences(now, released, where=""):
    """Name each place where `now` lacks or changes what was released. New keys are fine."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key not in now:
                yield f"{where}/{key} is gone"
            elif key not in PROSE:
                yield from differences(now[key], value, f"{where}/{key}")
    elif isinstance(released, list) and isinstance(now, list) and len(now) == len(released):
        for index, value in enumerate(released):
            yield from differences(now[index], value, f"{where}/{index}")
    elif isinstance(released, float):
        if now != pytest.approx(released):
            yield f"{where} was {released} and is now {now!r}"
    elif now != released:
        yield f"{where} was {released!r} and is now {now!r}"


def stored(name):
    return json.loads((RELEASED / f"{name}.json").read_bytes())


def parameters(function):
    """How each parameter may be passed, and whether it must be."""
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        how = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        need = "required" if parameter.default is parameter.empty else "optional"
        described[parameter.name] = f"{how}, {need}"
    return described


def members(cls):
    """The public fields, properties and methods that we gave a class."""
    described = {}
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            described[name] = "required" if field.is_required() else "optional"
    elif dataclasses.is_dataclass(cls):
        described = parameters(cls)
    for name, value in vars(cls).items():
        if name.startswith(("_", "model_")) or name in described:
            continue
        described[name] = parameters(value) if inspect.isfunction(value) else "attribute"
    return described


def exported_names():
    described = {}
    for name in pytest_clivsmcp.__all__:
        value = getattr(pytest_clivsmcp, name)
        described[name] = members(value) if inspect.isclass(value) else value
    return described


def pytest_options():
    parser = mock.Mock()
    _clivsmcp_entry.pytest_addoption(parser)
    options = {}
    for call in parser.getgroup().addoption.call_args_list:
        short = re.search(r"also (--[\w-]+)", call.kwargs["help"])
        options[call.args[0]] = {"dest": call.kwargs["dest"]}
        if short:
            options[call.args[0]]["short"] = short[1]
    return options


def commands():
    """Each `clivsmcp` command with its flags."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main(["--help"])
    (chooser,) = print_help.call_args.args[0]._subparsers._group_actions
    described = {}
    for name, parser in chooser.choices.items():
        described[name] = dict.fromkeys(parser._option_string_actions, "flag")
    return described


def interface():
    hooks = {}
    for name, hook in vars(hookspecs).items():
        if name.startswith("pytest_clivsmcp_"):
            hooks[name] = parameters(hook)
    fixtures = {}
    for name, value in vars(_clivsmcp_entry).items():
        if "fixture" in type(value).__name__.lower():
            fixtures[name] = "fixture"
    return {
        "names": exported_names(),
        "hooks": hooks,
        "fixtures": fixtures,
        "pytest options": pytest_options(),
        "commands": commands(),
        "experiment keys": dict.fromkeys(TopKeys.model_fields, "key"),
        "arm keys": dict.fromkeys(ArmKeys.model_fields, "key"),
    }


def printed_json(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([str(argument) for argument in arguments]) == 0
    return json.loads(output.getvalue())


def audits():
    found = {}
    for name, flags in AUDITS.items():
        found[name] = printed_json("audit", CASES / f"{name}.jsonl", "--json", *flags.split())
    return found


def varied_results(design):
    """Made-up results that fill every part of a report."""
    results = []
    for result in made_up.simulated(random.Random(7), ratio=0.7, tasks=2, trials=4, unclean=0.15):
        total = result.tokens.total
        built_in = {"Bash": 900} if result.arm == "skill" else {"Read": 300}
        facts = {
            "design": design,
            "used": ["cli" if result.arm == "skill" else "mcp"],
            "claim": "success",
            "parts": Parts(start=9000, tools={"notes get": total - 9500}, output=500),
            "first_request": FirstRequest(agent=2000, built_in_tools=built_in, tool=400),
            "start_context": 3500,
        }
        results.append(result.model_copy(update=facts))
    escape = JudgedCall(name="Bash", number=1, quote="curl x", verdict="out", reason="runs curl")
    odd = {"design": design, "trial": 5, "task": "t0"}
    results.append(made_up.result("skill", "escaped", tool_calls=[escape], **odd))
    results.append(made_up.result("mcp", "timeout", detail="stopped", **odd))
    results.append(made_up.result("mcp", "error", error="no API", **odd | {"task": "t1"}))
    return results


def reports(folder):
    runs = {"format-1": shutil.copytree(CASES / "format-1", folder / "format-1")}
    for design in ("isolated", "deployed"):
        runs[design] = made_up.store(folder / design, varied_results(design), design=design)
    return {name: printed_json("report", run, "--format", "json") for name, run in runs.items()}


def record():
    with tempfile.TemporaryDirectory() as folder:
        snapshots = {"interface": interface(), "audit": audits(), "report": reports(Path(folder))}
    for name, snapshot in snapshots.items():
        (RELEASED / f"{name}.json").write_text(json.dumps(snapshot, indent=1) + "\n")


if __name__ == "__main__":
    record()
