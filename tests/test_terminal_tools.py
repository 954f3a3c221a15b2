"""The four terminal tools, each driven by its cheat sheet's own examples, with no agent."""

import json
import random
import re
import shutil
import subprocess
import sys
import time
from functools import cached_property
from types import SimpleNamespace

import pytest

from helpers import ROOT, leftovers, require, wait_until
from pytest_clivsmcp import Call, Reply, Shell, Trial, Write
from pytest_clivsmcp.agents.rehearsal.actions import ArmName
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.run.prepare_arms import prepare_arms
from pytest_clivsmcp.sandbox.arm_environment import ArmEnvironment
from pytest_clivsmcp.sandbox.folders import TrialFolder
from pytest_clivsmcp.sandbox.ledger import kill_marked

FOLDER = ROOT / "experiments" / "terminal"
EXPERIMENT = load_experiment(FOLDER)
ARMS = ["terminalcp", "terminalcp-cli", "tmux", "screen"]

# In raw mode, like a full-screen program, so that CR and LF stay apart.
APP = """
import os, sys, tty
print(*(f"line {n}." for n in range(60)), sep="\\n")
tty.setraw(0)
print(sys.argv[1:], tuple(os.get_terminal_size()), end="\\r\\n", flush=True)
with open("keys", "wb", buffering=0) as log:
    while keys := os.read(0, 4096):
        log.write(keys)
"""
# Slower than terminalcp itself would wait for.
SLOW_DAEMON = 'if (process.argv[2] == "--server") require("child_process").execSync("sleep 2")'
TYPED = {
    "Type a line and press Enter": b"hello there\r",
    "Type text exactly, with no Enter": b'a^b $c "d" e\\f;',
    "Type several lines": b"if x:\r    y\r\r",
    "Press keys": b"\x1b[A\x1b[A\r",
}
KEYS = {
    "Enter": b"\r",
    "Tab": b"\t",
    "Escape": b"\x1b",
    "Backspace": b"\x7f",
    "Up": b"\x1b[A",
    "Down": b"\x1b[B",
    "Page Up": b"\x1b[5~",
    "Page Down": b"\x1b[6~",
    "Ctrl+C": b"\x03",
    "Ctrl+D": b"\x04",
}


def require_programs():
    for program in EXPERIMENT.system:
        require(shutil.which(program), f"no {program}: run `clivsmcp setup`")


class StoreClient:
    """A trial's folders and variables, unconfined, where a script acts with no agent between."""

    read_bytes, read_text, read_json = Trial.read_bytes, Trial.read_text, Trial.read_json

    def __init__(self, arm, monkeypatch):
        require_programs()
        # tempfile remembers the first TMPDIR that it saw, and each test has its own.
        monkeypatch.setattr("tempfile.tempdir", None)
        self._prepared_arm = prepare_arms(EXPERIMENT, {arm: [None]}, "off", frozenset())[arm, None]
        self._since, self._folder = time.time(), TrialFolder("test", avoid=())
        self.arm = ArmName.of(arm, self._prepared_arm.arm.kind)
        self.workdir, self.rng, self.env = self._folder.work, random.Random(7), {}
        self.calls = []

    def close(self):
        kill_marked(self._folder.id, self._since)
        if server := self.__dict__.get("_server"):
            server.communicate()
        self._folder.close()

    @property
    def variables(self):
        return ArmEnvironment(self._prepared_arm, self.env).variables(self._folder)

    def _start(self, *command, **streams):
        place = {"cwd": self.workdir, "env": self.variables}
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, errors="replace", **place, **streams
        )

    @cached_property
    def _server(self):
        (server,) = ArmEnvironment(self._prepared_arm, {}).servers().values()
        return self._start(server.command, *server.args, stdin=subprocess.PIPE)

    def do(self, action):
        match action:
            case Shell(command):
                streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
                shell = self._start("bash", "-c", command, **streams)
                reply = Reply(shell.communicate(timeout=120)[0], shell.returncode != 0)
            case Call(tool, arguments):
                request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
                request["params"] = {"name": tool, "arguments": arguments}
                print(json.dumps(request), file=self._server.stdin, flush=True)
                said = json.loads(self._server.stdout.readline())
                error = said.get("error")
                text = error["message"] if error else said["result"]["content"][0]["text"]
                reply = Reply(text, bool(error))
            case Write(path, content):
                (self.workdir / path).write_text(content)
                reply = Reply("")
        self.calls.append(SimpleNamespace(result=reply.text))
        return reply


@pytest.fixture
def open_desk(monkeypatch):
    desks = []
    yield lambda arm: desks.append(StoreClient(arm, monkeypatch)) or desks[-1]
    for desk in desks:
        desk.close()
    assert leftovers() == []


def sections(arm):
    """Each heading of a sheet, with its examples."""
    found = {}
    for section in EXPERIMENT.arms[arm].sheet.split("\n## ")[1:]:
        blocks = re.findall(r"^```\w+\n(.*?)\n```", section, re.M | re.S)
        found[section.partition("\n")[0]] = "\n".join(blocks).splitlines()
    return found


class Reader:
    """Copies a sheet's examples. `unused` has those that it has not yet run."""

    def __init__(self, desk):
        self.desk, self.examples = desk, sections(desk.arm)
        self.unused = {(name, n) for name, all_ in self.examples.items() for n in range(len(all_))}
        app = desk.workdir / "app"
        app.write_text(f"#!{sys.executable}{APP}")
        app.chmod(0o755)
        self.keys = desk.workdir / "keys"

    def attempt(self, heading, number=0, swap=("", "")):
        self.unused.discard((heading, number))
        example = self.examples[heading][number].replace(*swap)
        if self.desk.arm.kind == "mcp":
            return self.desk.do(Call("terminalcp", json.loads(example)))
        return self.desk.do(Shell(example))

    def run(self, *arguments, **swap):
        reply = self.attempt(*arguments, **swap)
        assert not reply.is_error, reply.text
        return reply.text

    def start(self):
        self.run("Start a program")
        wait_until(self.keys.exists)

    def received(self, heading, size, **swap):
        before = self.keys.stat().st_size
        self.run(heading, **swap)
        wait_until(lambda: self.keys.stat().st_size >= before + size)
        return self.keys.read_bytes()[before:]

    def lists_demo(self):
        return "demo" in self.attempt("List the terminals").text


def lines_in(text):
    return [int(number) for number in re.findall(r"line (\d+)\.", text)]


def test_the_sheets_have_one_structure_and_a_like_length():
    assert len({tuple(sections(arm)) for arm in ARMS}) == 1
    lengths = [len(EXPERIMENT.arms[arm].sheet) for arm in ARMS]
    assert max(lengths) < 1.2 * min(lengths)


@pytest.mark.parametrize("arm", ARMS)
def test_every_example_does_what_its_sheet_says_even_with_a_slow_daemon(arm, open_desk):
    reader = Reader(open_desk(arm))
    (delay := reader.desk.workdir / "delay.js").write_text(SLOW_DAEMON)
    reader.desk.env["NODE_OPTIONS"] = f"--require {delay}"
    reader.start()
    wait_until(lambda: "['--fast'] (80, 24)" in reader.attempt("Wait for a program").text)
    screen = wait_until(lambda: lines_in(reader.run("Read the screen")))
    assert screen == list(range(screen[0], 60))
    assert len(screen) in (22, 23)
    wait_until(lambda: lines_in(reader.run("Read earlier output")) == list(range(60)))
    if arm.startswith("terminalcp"):
        assert lines_in(reader.run("Read earlier output", 1)) == list(range(60))
        assert lines_in(reader.run("Read earlier output", 1)) == []

    for heading, keys in TYPED.items():
        assert reader.received(heading, len(keys)) == keys, heading
    table = dict(re.findall(r"^\| (.+) \| `(.+)` \|$", EXPERIMENT.arms[arm].sheet, re.M))
    gap = " " if arm in ("tmux", "terminalcp-cli") else ""
    example = gap.join(table[key] for key in ("Up", "Up", "Enter"))
    swap, keys = (example, gap.join(table.values())), b"".join(KEYS.values())
    assert list(table) == list(KEYS)
    assert reader.received("Press keys", len(keys), swap=swap) == keys
    long = reader.received("Type a line and press Enter", 700, swap=("hello there", "x" * 699))
    assert long == b"x" * 699 + b"\r"

    assert reader.lists_demo()
    reader.run("Stop a terminal")
    wait_until(lambda: not reader.lists_demo())
    assert reader.unused == set()


@pytest.mark.parametrize("arm", ARMS)
def test_two_trials_do_not_see_each_others_terminals(arm, open_desk):
    first, second = Reader(open_desk(arm)), Reader(open_desk(arm))
    first.start()
    # An MCP server that is asked this before it has a daemon could never start a program.
    assert not second.lists_demo()
    second.start()
    second.run("Stop a terminal")
    assert first.lists_demo()
