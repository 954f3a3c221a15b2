"""The four terminal tools, each driven by its cheat sheet's own examples, with no agent."""

import json
import re
import sys

import pytest
from unconfined_trial import EXPERIMENT, UnconfinedTrial

from helpers import leftovers, wait_until, weekly
from pytest_clivsmcp import Call, Shell

ARMS = ["terminalcp", "terminalcp-cli", "tmux", "screen"]
TESTED_ARMS = [weekly(arm) if arm == "terminalcp-cli" else arm for arm in ARMS]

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


@pytest.fixture
def new_trial(monkeypatch):
    trials = []

    def new(arm):
        trials.append(UnconfinedTrial(arm, monkeypatch))
        return trials[-1]

    yield new
    for trial in trials:
        trial.close()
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

    def __init__(self, trial):
        self.trial, self.examples = trial, sections(trial.arm)
        self.unused = {(name, n) for name, all_ in self.examples.items() for n in range(len(all_))}
        app = trial.workdir / "app"
        app.write_text(f"#!{sys.executable}{APP}")
        app.chmod(0o755)
        self.keys = trial.workdir / "keys"

    def attempt(self, heading, number=0, swap=("", "")):
        self.unused.discard((heading, number))
        example = self.examples[heading][number].replace(*swap)
        if self.trial.arm.kind == "mcp":
            return self.trial.do(Call("terminalcp", json.loads(example)))
        return self.trial.do(Shell(example))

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


@pytest.mark.parametrize("arm", TESTED_ARMS)
def test_every_example_does_what_its_sheet_says_even_with_a_slow_daemon(arm, new_trial):
    reader = Reader(new_trial(arm))
    (delay := reader.trial.workdir / "delay.js").write_text(SLOW_DAEMON)
    reader.trial.env["NODE_OPTIONS"] = f"--require {delay}"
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


@pytest.mark.parametrize("arm", TESTED_ARMS)
def test_two_trials_do_not_see_each_others_terminals(arm, new_trial):
    first, second = Reader(new_trial(arm)), Reader(new_trial(arm))
    first.start()
    # An MCP server that is asked this before it has a daemon could never start a program.
    assert not second.lists_demo()
    second.start()
    second.run("Stop a terminal")
    assert first.lists_demo()
