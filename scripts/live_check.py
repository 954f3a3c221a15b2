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
from urllib.parse import urlsplit

from pytest_clivsmcp.agents import ollama

# Claude Code puts the status and the commits' subjects in its prompt, so the task asks for neither.
# It is in Python because a Markdown task also asks for TASK_COMPLETE, and a 3B model then writes
# its tool call as plain text. Such a model also needs the tool named, so each arm is told of both.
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
# The final usage of a reply, in each of the three APIs. It may hold further objects.
USAGE = re.compile(rb'"usage":(\{(?:[^{}]|\{[^{}]*\})*\})')


def make_git_experiment(folder: Path) -> Path:
    experiment = folder / "experiments" / "git"
    if experiment.exists():
        return experiment
    init = ["clivsmcp", "init", "git", "--cli", "git", "--mcp", "mcp-server-git"]
    subprocess.run(init, cwd=folder, check=True)
    (experiment / "tasks" / "example.md").unlink()
    (experiment / "test_tasks.py").write_text(TASKS.lstrip())
    (experiment / "skill" / "SKILL.md").write_text(SKILL)
    settings = experiment / "experiment.toml"
    # A small model reads slowly, and an agent's default tools are over 15,000 tokens.
    short = 'tools = ["Bash", "Skill"]\ntimeout = 420\nmax_turns = 4\n'
    settings.write_text(short + settings.read_text())
    return experiment


class CountingProxy:
    """Passes bytes between the agents and Ollama unchanged, and logs each reply's usage."""

    def __init__(self, log: Path) -> None:
        self._log, self._server = log, urlsplit(ollama.address())

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection(self._server.hostname, self._server.port)
        await asyncio.gather(self._copy(reader, requests), self._copy(answers, writer, count=True))

    async def _copy(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, count: bool = False
    ) -> None:
        unfinished = b""
        try:
            while data := await source.read(2**16):
                sink.write(data)
                if count:
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    for line in lines:
                        self._note(line)
        except ConnectionError:
            pass
        finally:
            sink.close()

    def _note(self, line: bytes) -> None:
        found = USAGE.search(line)
        if found is None or b'"message_start"' in line:  # which holds only an estimate
            return
        usage = json.loads(found[1])
        read = usage.get("input_tokens", usage.get("prompt_tokens", 0))
        read += usage.get("cache_read_input_tokens", 0)
        written = usage.get("output_tokens", usage.get("completion_tokens", 0))
        with self._log.open("a") as log:
            print(json.dumps({"time": time.time(), "input": read, "output": written}), file=log)


async def run_through_proxy(command: list[str], folder: Path, log: Path) -> None:
    async with await asyncio.start_server(CountingProxy(log).connect, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        env = os.environ | {"OLLAMA_HOST": f"127.0.0.1:{port}"}
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=env)
        await process.wait()


def compare(run: Path, log: Path) -> bool:
    """Print each trial's count beside the server's. Trials ran one at a time, so a reply belongs
    to the trial during which it ended."""
    replies = [json.loads(line) for line in log.read_text().splitlines()]
    agreed = True
    for file in sorted(run.glob("results/*/*/*.json")):
        result = json.loads(file.read_text())
        start = datetime.fromisoformat(result["started_at"]).timestamp()
        own = [reply for reply in replies if start <= reply["time"] <= file.stat().st_mtime]
        served = sum(reply["input"] + reply["output"] for reply in own)
        tokens = result["tokens"] or {"total": 0, "exact": False}
        if not tokens["exact"]:
            remark = "cut short: the server tells nothing of the last reply"
        elif (tokens["total"], result["turns"]) == (served, len(own)):
            remark = "the same"
        else:
            remark, agreed = "DIFFERENT", False
        name = f"{result['task']}[{result['arm']}-{result['trial']}]"
        print(f"{name:<26}{result['outcome']:<9}{tokens['total']:>8,}{served:>8,}  {remark}")
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--experiment", type=Path)
    parser.add_argument("--run", default="live")
    arguments, for_pytest = parser.parse_known_args()
    if not any(ollama.PREFIX in word for word in for_pytest):
        parser.error("give --model ollama/NAME: this check must cost nothing")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    experiment = folder / (arguments.experiment or make_git_experiment(folder))
    log = folder / "server-counts.jsonl"
    log.touch()
    command = [sys.executable, "-m", "pytest", str(experiment), "--run", arguments.run]
    asyncio.run(run_through_proxy([*command, *for_pytest], folder, log))
    run = experiment / "runs" / arguments.run
    if not any(run.glob("results/*/*/*.json")):
        return 1
    print(f"\n{'trial':<35}{'ours':>8}{'server':>8}")
    return 0 if compare(run, log) else 1


if __name__ == "__main__":
    sys.exit(main())
