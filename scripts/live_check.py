"""Run live trials on a model that Ollama serves, and check our token counts against the server's.

    python scripts/live_check.py FOLDER --model ollama/NAME --trials 5
    python scripts/live_check.py FOLDER --model ollama/NAME --agent codex --run codex --arm mcp

In FOLDER it makes the tutorial's git experiment, with a read-only task that a small model can
manage. mcp-server-git must be on PATH. Further arguments go to pytest. With --experiment it runs
that one in FOLDER instead. It exits with 1 if an exact count of ours is not the server's.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_clivsmcp.agents import ollama
from pytest_clivsmcp.records.models import OLLAMA_PREFIX

# Claude Code puts git's status and the commits' subjects in its prompt, so the task asks for
# neither. The task is in Python because a Markdown task also asks for TASK_COMPLETE, and a 3B model
# then writes its tool call as plain text. Such a model also needs the tool named, so each arm is
# told of both tools.
TASKS = """
import subprocess

PROMPT = (
    "Start with the <tool_call> tag. Call mcp__git__git_log for {folder} if you have it, "
    "or else call Bash to run: git log. Then say only the author's name."
)


def git(trial, *arguments):
    subprocess.run(["git", *arguments], cwd=trial.workdir, check=True)


def start_repository(trial, author):
    git(trial, "init", "-q", "-b", "main")
    git(trial, "config", "user.name", "Tutorial")
    git(trial, "config", "user.email", "tutorial@example.com")
    git(trial, "commit", "-q", "--allow-empty", "-m", "Start", f"--author={author} <a@example.com>")


def test_author(trial):
    author = f"builder{trial.rng.randint(1000, 9999)}"
    start_repository(trial, author)
    assert author in trial.run(PROMPT.format(folder=trial.workdir)).answer
"""
SKILL = """---
name: git
description: How to use the git command.
---

Run git with the Bash tool. `git log` shows each commit with its author.
"""
# A small model reads slowly, and an agent's default tools are over 15,000 tokens.
SMALL_MODEL_SETTINGS = 'tools = ["Bash", "Skill"]\ntimeout = 420\nmax_turns = 4\n'

# The final usage of a reply, in each of the three APIs that the agents speak. It matches
# `"usage":{...}`, with one level of further objects inside.
USAGE = re.compile(rb'"usage":(\{(?:[^{}]|\{[^{}]*\})*\})')
RESULT_FILES = "results/*/*/*.json"


def make_git_experiment(folder: Path) -> Path:
    """Make the git experiment in this folder, unless it is there, and return its path."""
    experiment = folder / "experiments" / "git"
    if experiment.exists():
        return experiment
    init = ["clivsmcp", "init", "git", "--cli", "git", "--mcp", "mcp-server-git"]
    subprocess.run(init, cwd=folder, check=True)
    (experiment / "tasks" / "example.md").unlink()
    (experiment / "test_tasks.py").write_text(TASKS.lstrip())
    (experiment / "skill" / "SKILL.md").write_text(SKILL)
    settings = experiment / "experiment.toml"
    settings.write_text(SMALL_MODEL_SETTINGS + settings.read_text())
    return experiment


class CountingProxy:
    """Passes bytes between the agents and Ollama unchanged, and logs each reply's usage."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._server = urlsplit(ollama.address())

    async def connect(
        self, from_agent: asyncio.StreamReader, to_agent: asyncio.StreamWriter
    ) -> None:
        """Join one of an agent's connections to Ollama, until both have closed it."""
        from_server, to_server = await asyncio.open_connection(
            self._server.hostname, self._server.port
        )
        await asyncio.gather(
            self._copy(from_agent, to_server, logs_usage=False),
            self._copy(from_server, to_agent, logs_usage=True),
        )

    async def _copy(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, *, logs_usage: bool
    ) -> None:
        """Pass on all that comes in one direction."""
        unfinished_line = b""
        try:
            while True:
                data = await source.read(2**16)
                if not data:
                    return
                sink.write(data)
                if logs_usage:
                    *lines, unfinished_line = (unfinished_line + data).split(b"\n")
                    for line in lines:
                        self._log_usage(line)
        except ConnectionError:
            pass
        finally:
            sink.close()

    def _log_usage(self, line: bytes) -> None:
        """If this line holds a reply's final usage, add that to the log, with the time."""
        match = USAGE.search(line)
        if match is None:
            return
        if b'"message_start"' in line:  # this event holds only an estimate
            return
        usage = json.loads(match[1])
        input_tokens = usage.get("input_tokens", usage.get("prompt_tokens", 0))
        input_tokens += usage.get("cache_read_input_tokens", 0)
        output_tokens = usage.get("output_tokens", usage.get("completion_tokens", 0))
        entry = {"time": time.time(), "input": input_tokens, "output": output_tokens}
        with self._log.open("a") as log:
            print(json.dumps(entry), file=log)


async def run_through_proxy(command: list[str], folder: Path, log: Path) -> None:
    """Run the command to its end, with OLLAMA_HOST set to a counting proxy."""
    proxy = await asyncio.start_server(CountingProxy(log).connect, "127.0.0.1")
    async with proxy:
        port = proxy.sockets[0].getsockname()[1]
        env = os.environ | {"OLLAMA_HOST": f"127.0.0.1:{port}"}
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=env)
        await process.wait()


def compare_counts(run: Path, log: Path) -> bool:
    """Print each trial's count beside the server's. Return whether all the exact ones agree."""
    replies = [json.loads(line) for line in log.read_text().splitlines()]
    print(f"\n{'trial':<35}{'ours':>8}{'server':>8}")
    agreements = [compare_trial(file, replies) for file in sorted(run.glob(RESULT_FILES))]
    return all(agreements)


def compare_trial(result_file: Path, replies: list[dict[str, Any]]) -> bool:
    """Print one trial's line. Return False if its count is exact, and is not the server's."""
    result = json.loads(result_file.read_text())
    # Trials ran one at a time, so a reply belongs to the trial during which it ended.
    started = datetime.fromisoformat(result["started_at"]).timestamp()
    ended = result_file.stat().st_mtime
    trial_replies = [reply for reply in replies if started <= reply["time"] <= ended]
    server_total = sum(reply["input"] + reply["output"] for reply in trial_replies)
    tokens = result["tokens"] or {"total": 0, "exact": False}

    agrees = True
    if not tokens["exact"]:
        remark = "cut short: the server tells nothing of the last reply"
    elif tokens["total"] == server_total and result["turns"] == len(trial_replies):
        remark = "the same"
    else:
        remark = "DIFFERENT"
        agrees = False
    name = f"{result['task']}[{result['arm']}-{result['trial']}]"
    print(f"{name:<26}{result['outcome']:<9}{tokens['total']:>8,}{server_total:>8,}  {remark}")
    return agrees


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    """Return this script's own arguments, and those that go to pytest."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where to run, and keep the server's counts")
    parser.add_argument(
        "--experiment", type=Path, help="an experiment in that folder (default: a new one on git)"
    )
    parser.add_argument("--run", default="live", help="the run's name (default: live)")
    arguments, for_pytest = parser.parse_known_args()
    if not any(OLLAMA_PREFIX in word for word in for_pytest):
        parser.error("give --model ollama/NAME: this check must cost nothing")
    return arguments, for_pytest


def main() -> int:
    """Run the trials and compare the counts. Return 1 if they differ, or there is no result."""
    arguments, for_pytest = parse_arguments()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    experiment = folder / (arguments.experiment or make_git_experiment(folder))
    log = folder / "server-counts.jsonl"
    log.touch()
    command = [sys.executable, "-m", "pytest", str(experiment), "--run", arguments.run, *for_pytest]
    asyncio.run(run_through_proxy(command, folder, log))

    run = experiment / "runs" / arguments.run
    if not any(run.glob(RESULT_FILES)):
        return 1
    return 0 if compare_counts(run, log) else 1


if __name__ == "__main__":
    sys.exit(main())
