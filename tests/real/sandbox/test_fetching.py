"""What npx and uvx would download is fetched before the run, from a registry on loopback."""

import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from starlette.responses import HTMLResponse, JSONResponse, Response

from helpers import ROOT, assert_refused, plant, require
from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.records.result import TrialKey
from pytest_clivsmcp.run.prepare_arms import fetch_tools, prepare_arms
from pytest_clivsmcp.sandbox.prepared_arm import arm_notices
from pytest_clivsmcp.store.run_folder import RunFolder

SERVER = (ROOT / "tests/notes/server.py").read_text()
# With arguments it is a CLI, and with none the notes server.
PROGRAM = f"""{SERVER.partition("if __name__")[0]}
def start():
    print("NAME VERSION", *sys.argv[1:]) if sys.argv[1:] else main()
"""


class Registry:
    """An npm registry and a Python index, which have each name that starts with "kit"."""

    def __init__(self):
        self.versions = ["1.0.0"]
        self.downloads = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await self.answer(*scope["path"].strip("/").split("/")[:3])(scope, receive, send)

    def answer(self, kind, name="", version=""):
        if not name.startswith("kit"):
            return Response(status_code=404)
        if kind == "npm":
            versions = {v: self.manifest(name, v) for v in self.versions}
            for each, manifest in versions.items():
                shasum = hashlib.sha1(self.tarball(name, each)).hexdigest()
                manifest["dist"] = {"tarball": f"{self.url}/tgz/{name}/{each}", "shasum": shasum}
            tags = {"latest": self.versions[-1]}
            return JSONResponse({"name": name, "dist-tags": tags, "versions": versions})
        if kind == "simple":
            links = [f"/wheel/{name}/{v}/{name}-{v}-py3-none-any.whl" for v in self.versions]
            return HTMLResponse("".join(f'<a href="{link}">a</a>' for link in links))
        self.downloads.append(f"{kind} {name} {version}")
        return Response(self.tarball(name, version) if kind == "tgz" else self.wheel(name, version))

    def manifest(self, name, version):
        return {"name": name, "version": version, "bin": {name: "main.py"}}

    def program(self, name, version):
        return PROGRAM.replace("NAME VERSION", f"{name} {version}")

    def tarball(self, name, version):
        files = {
            "package.json": json.dumps(self.manifest(name, version)),
            "main.py": f"#!/usr/bin/env python3\n{self.program(name, version)}\nstart()",
        }
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        return packed.getvalue()

    def wheel(self, name, version):
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": self.program(name, version),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:start\n",
            f"{info}/RECORD": "",
        }
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as wheel:
            for path, text in files.items():
                wheel.writestr(zipfile.ZipInfo(path), text)
        return packed.getvalue()


@pytest.fixture
def registry(monkeypatch):
    require(shutil.which("uvx"), "no uvx: run `make setup`")
    # The agents are still shared, but the made-up packages stay out of the developer's cache.
    npm = Path(os.environ["CLIVSMCP_CACHE_DIR"], "npm")
    shared = npm.readlink()
    npm.unlink()
    npm.mkdir()
    for agent in shared.glob("@anthropic-ai*[0-9]"):
        (npm / agent.name).symlink_to(agent)
    made = Registry()
    with serving(made) as made.url:
        monkeypatch.setenv("npm_config_registry", f"{made.url}/npm")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{made.url}/simple")
        monkeypatch.setenv("UV_PYTHON", sys.executable)
        yield made


def launcher(project, name, command):
    project.write(f"bin/{name}", f'#!/bin/sh\nexec {command} "$@"\n').chmod(0o755)


def printed(project, number):
    return (project.folder() / f"transcripts/cli/a/{number}.stderr.log").read_text().splitlines()


def test_a_run_keeps_its_versions_and_its_trials_need_no_registry(stubbed, registry, bwrap):
    launcher(stubbed, "one", "npx -y -p kita@1.0.0 -p kitb@1.0.0 kitb")
    launcher(stubbed, "two", "uv tool run --from kitc --with kitd kitc")
    stubbed.write("skill/SKILL.md", "---\nname: a\n---\n`npx -y kite@latest <a>`, `npx <name>`")
    arm = '[arms.cli]\nkind = "cli"\ncommands = ["one", "two", "npx"]\nskill = "skill"'
    stubbed.configure('env = {npm_config_offline = "true", UV_OFFLINE = "1"}', arm)
    stubbed.tasks("def test_a(trial): ask(trial, program='(one 1; two 2; npx kite 3) >&2')")
    first = ["kitb 1.0.0 1", "kitc 1.0.0 2", "kite 1.0.0 3"]

    stubbed.run()
    assert printed(stubbed, 1) == first
    settings = RunFolder(stubbed.folder()).settings()
    assert settings.versions.items() >= {("npx kite", "1.0.0"), ("uvx kitc kitd", "1.0.0, 1.0.0")}

    registry.versions.append("2.0.0")
    shutil.rmtree(Path(os.environ["CLIVSMCP_CACHE_DIR"], "uvx"))
    stubbed.run("--trials", "2")
    assert printed(stubbed, 2) == first
    assert registry.downloads.count("tgz kite 1.0.0") == 1

    # A new run, or another machine, finds the new release.
    stubbed.configure(arms='[arms.cli]\nkind = "cli"\ncommands = ["two"]')
    experiment = load_experiment(stubbed.experiment)
    (tool,) = fetch_tools(experiment, ["cli"], held={})["cli"].tools
    elsewhere = settings.model_copy(update={"fetched": tool.locks})
    (change,) = settings.changes(elsewhere, [TrialKey("cli", "a", 1)])
    assert change.endswith("was kitc==1.0.0, kitd==1.0.0 and is now kitc==2.0.0, kitd==2.0.0")


def test_servers_rehearse_confined_with_their_own_registry(project, registry, bwrap, monkeypatch):
    env = {name: os.environ[name] for name in ("npm_config_registry", "UV_DEFAULT_INDEX")}
    for name in env:
        monkeypatch.setenv(name, f"{registry.url}/none")
    env |= {"npm_config_offline": "true", "UV_OFFLINE": "1"}
    servers = {
        "a": {"command": "npx", "args": ["-y", "kita@latest"], "env": env},
        "b": {"command": shutil.which("uvx"), "args": ["${PACKAGE:-kitb}"], "env": env},
    }
    project.write("servers.json", json.dumps({"mcpServers": servers}))
    project.tasks("""
        def script(prompt, arm):
            first = yield Call("mcp__a__get", {})
            second = yield Call("mcp__b__get", {})
            return first.text + second.text

        def test_a(trial):
            assert trial.run("Go.", rehearsal=script).answer.count("blue") == 2
    """)
    project.run("--rehearse", "--arm", "mcp")
    assert project.result()["outcome"] == "clean"


def test_a_hidden_cli_is_reached_by_a_tasks_commands_but_not_by_the_shell(stubbed, registry):
    launcher(stubbed, "notes", "uvx kita")
    stubbed.configure('design = "deployed"\nenv = {UV_OFFLINE = "1"}')
    order = json.dumps({"run": "uvx kita shell > said"})
    checks = "checks:\n  - command: notes check | grep 'kita 1.0.0 check'"
    stubbed.write("tasks/a.md", f"---\nmay_do_nothing: true\n{checks}\n---\n{order}")
    stubbed.run("--arm", "baseline")
    assert stubbed.result()["outcome"] == "clean"
    assert (stubbed.folder() / "results/baseline/a/1/said").read_text() == ""


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("npx missing", "npm cannot find missing"),
        ("uvx missing", "check the name, and the network"),
        ("uvx --from kita other", "kita has no program other"),
    ],
)
def test_what_cannot_be_fetched_stops_the_run(stubbed, registry, command, phrase):
    launcher(stubbed, "notes", command)
    stubbed.tasks("def test_a(trial): ask(trial)")
    done = stubbed.run("--arm", "skill")
    assert_refused(stubbed, done, f"arm skill: cannot fetch what `{command}` runs", phrase)


@pytest.mark.parametrize(
    ("server", "notices"),
    [
        ({"command": "npx", "args": ["kita"], "cwd": "./own"}, 0),
        ({"command": "uvx", "args": ["--from", "./own", "kita"]}, 1),
        ({"command": "sh", "args": ["-c", "pipx run kita"]}, 1),
    ],
)
def test_a_projects_own_package_is_not_taken_from_the_registry(project, registry, server, notices):
    plant(project.experiment / "own/node_modules/.bin/kita")
    project.server(**server)
    experiment = load_experiment(project.experiment)
    prepared_arm = prepare_arms(experiment, {"mcp": [None]}, "off", frozenset())["mcp", None]
    assert (prepared_arm.servers["notes"].command, registry.downloads) == (server["command"], [])
    assert len(arm_notices(prepared_arm)) == notices


def test_init_and_setup_fetch_it_too(here, registry, bwrap, capsys):
    assert main(["init", "x", "--cli", "uvx kita", "--mcp", "uvx kitb"]) == 0
    assert "kita 1.0.0 --help" in Path("experiments/x/skill/SKILL.md").read_text()
    assert main(["setup"]) == 0
    assert "x: uvx kitb 1.0.0" in capsys.readouterr().out
