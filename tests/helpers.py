import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from forked import ForkedCommand

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"

ARMS = """
[arms.baseline]
kind = "baseline"

[arms.skill]
kind = "cli"
commands = ["notes"]
skill = "skill"

[arms.mcp]
kind = "mcp"
config = "servers.json"
"""
PREAMBLE = """
import json, os, pytest
from pytest_clivsmcp import Call, Shell, Write

# Most of these tasks check nothing, since the test is about something else.
pytestmark = pytest.mark.trial(may_do_nothing=True)

def ask(trial, **order):
    return trial.run(json.dumps(order))
"""


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def weekly(*values):
    """One more variation of a slow test, which only `make test-all` has."""
    return pytest.param(*values, marks=pytest.mark.weekly)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def processes_in(folder):
    """Those that work in the folder, even if it has been removed, or name it."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) or str(folder) in " ".join(process.cmdline()):
                found.append(process)
    return found


def leftovers():
    scratch = Path(os.environ["TMPDIR"])
    ledger = Path(os.environ["CLIVSMCP_CACHE_DIR"], "ledger")
    ours = [path for path in scratch.iterdir() if path.name.startswith(("cvm-", "clivsmcp-"))]
    return [*processes_in(scratch), *ours, *ledger.glob("*")]


class Project:
    def __init__(self, root, experiment="notes"):
        self.root, self.experiment = root, root / experiment
        self._started = []
        self.has_stub = False
        self.wrapper = []  # words to put before each command
        # For a test of what gets imported. Otherwise a command is a fork, with all of it imported.
        self.starts_afresh = False
        if experiment == "notes":
            self.write("../pytest.ini", "[pytest]\n")
            self.configure()
            self.server(command=sys.executable, args=["server.py"])

    @classmethod
    def copy_of(cls, experiment, root):
        """One of our own experiments, away from the checkout's .env and stored runs."""
        for part in (experiment, "skills", "mcp_configs"):
            shutil.copytree(ROOT / part, root / part, ignore=shutil.ignore_patterns("runs"))
        (root / "pytest.ini").touch()
        return cls(root, experiment)

    def write(self, name, text):
        path = self.experiment / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), "utf-8")
        return path

    def configure(self, top="", arms=ARMS):
        if self.has_stub and "plugins" not in top:
            top = f'plugins = ["stub_agent"]\n{top}'
        self.write("experiment.toml", f'path = ["bin"]\n{top}\n{arms}')

    def server(self, **table):
        self.write("servers.json", json.dumps({"mcpServers": {"notes": table}}))

    def tasks(self, source, may_do_nothing=True):
        preamble = PREAMBLE.replace("may_do_nothing=True", f"may_do_nothing={may_do_nothing}")
        self.write("test_tasks.py", preamble + textwrap.dedent(source))

    def skip_preflight(self):
        """Save the agent's free starts before the run, which take longer than a short trial."""
        ready = "def pytest_clivsmcp_prepare(preparation): return Readiness(preparation.agent)"
        self.write("conftest.py", f"from pytest_clivsmcp import Readiness\n{ready}")

    def start(self, *arguments, module="pytest"):
        arguments = [str(argument) for argument in arguments]
        if self.wrapper or self.starts_afresh:
            command = [sys.executable, "-m", module] if module == "pytest" else [module]
            process = subprocess.Popen(
                [*self.wrapper, *command, *arguments],
                cwd=self.root,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
                # A shell's background job starts with SIGINT ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        else:
            process = ForkedCommand(module, arguments, self.root)
        self._started.append(process)
        return process

    def stop(self):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def finish(self, process):
        watchdog = threading.Timer(600, self.stop)
        watchdog.start()
        try:
            with process.stdout:
                process.out = process.stdout.read()
            process.wait()
        finally:
            watchdog.cancel()
        print(process.out)
        return process

    def pytest(self, *arguments):
        return self.finish(self.start(*arguments))

    def begin(self, *arguments, run="r"):
        where = self.experiment.relative_to(self.root)
        return self.start(where, "--run", run, "--junitxml=junit.xml", *arguments)

    def run(self, *arguments, run="r"):
        return self.finish(self.begin(*arguments, run=run))

    def cli(self, *arguments):
        return self.finish(self.start(*arguments, module="clivsmcp"))

    def folder(self, run="r"):
        return self.experiment / "runs" / run

    def full_report(self, run="r"):
        return " ".join(self.cli("report", self.folder(run), "--format", "terminal").out.split())

    def results(self, run="r"):
        files = sorted(self.folder(run).glob("results/*/*/*.json"))
        stored = (json.loads(file.read_bytes()) for file in files)
        return {f"{r['task']}[{r['arm']}-{r['trial']}]": r for r in stored}

    def result(self, run="r"):
        (only,) = self.results(run).values()
        return only

    def outcomes(self, run="r"):
        return {name: result["outcome"] for name, result in self.results(run).items()}

    def stored_text(self):
        files = [*self.folder().rglob("*"), self.root / "junit.xml"]
        return "\n".join(f"{f.name} {f.read_text(errors='replace')}" for f in files if f.is_file())

    def starts(self):
        log = self.experiment / "starts.log"
        return log.read_text().split() if log.exists() else []

    def junit(self):
        """Each case's name, with its verdict and properties."""
        cases = {}
        for case in ElementTree.parse(self.root / "junit.xml").iter("testcase"):
            verdicts = [child.tag for child in case if child.tag in ("error", "failure", "skipped")]
            properties = {p.get("name"): p.get("value") for p in case.iter("property")}
            assert case.get("name") not in cases
            cases[case.get("name")] = ("+".join(verdicts) or "passed", properties)
        return cases


def assert_refused(project, done, *phrases):
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    for phrase in phrases:
        assert done.out.count(phrase) == 1, phrase
    assert "Traceback" not in done.out
    assert not (project.experiment / "runs").exists()
    assert not list(Path(os.environ["TMPDIR"]).glob("c*-*"))


def on_a_small_disk(folder, megabytes):
    """The words before a command that give it alone a nearly empty disk of this size there."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["--size", str(megabytes * 2**20), "--tmpfs", str(folder)]
    return ["bwrap", "--dev-bind", "/", "/", *mount, "--"]


def plant(path, text="CANARY"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def read_until(process, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], f"it ended before {text!r}: {''.join(lines)}"
    return "".join(lines)
