"""Many trials of the real Claude Code against a faulty test API, with workers killed at random.

It resumes until every trial has a result, then checks that each is accounted for exactly once,
that the stored tokens are the ones the API sent, and that nothing is left behind.

    .venv/bin/python scripts/soak.py [--trials 100] [--workers 4] [--seed 1]
"""

import argparse
import collections
import contextlib
import json
import os
import random
import re
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))

from helpers import Project, leftovers  # noqa: E402
from model_api import ModelApi, bash  # noqa: E402
from pytest_clivsmcp._util.web import serving  # noqa: E402
from pytest_clivsmcp.sandbox.toolcache import cache_folder  # noqa: E402

TASK = "def test_a(trial): trial.run(f'Attempt {trial.id}')"
FAULTS = {None: 76, "brief 429": 8, "brief 529": 5, "lasting 429": 6, "hang": 2, "kill": 3}
ROUNDS = 12


class Saboteur:
    """Draws one fault for each attempt, and strikes at its second turn."""

    def __init__(self, seed: int) -> None:
        self.drawn: dict[str, str | None] = {}
        self.answered = 0
        self._rng, self._struck = random.Random(seed), set[str]()

    def __call__(self, turn: int, request: object) -> int | str | None:
        attempt = re.findall(r"Attempt (\w+)", json.dumps(request))[0]
        if attempt not in self.drawn:
            self.drawn[attempt] = self._rng.choices(list(FAULTS), list(FAULTS.values()))[0]
        fault = self.drawn[attempt] if turn else None
        if fault is None or (fault.startswith("brief") and attempt in self._struck):
            self.answered += 1
            return None
        self._struck.add(attempt)
        if fault == "kill":
            threading.Timer(0.5, kill_worker_of, [attempt]).start()
        return int(fault[-3:]) if fault[-1].isdigit() else "hang"


def kill_worker_of(attempt: str) -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "supervisor.py" in " ".join(process.cmdline()) and attempt in process.cwd():
                os.kill(process.ppid(), 9)


def isolate(scratch: Path, url: str) -> None:
    packages, path = cache_folder("npm"), os.environ["PATH"]
    os.environ.clear()
    for variable, part in (("HOME", "home"), ("TMPDIR", "t"), ("CLIVSMCP_CACHE_DIR", "cache")):
        (scratch / part).mkdir()
        os.environ[variable] = str(scratch / part)
    (scratch / "cache" / "npm").symlink_to(packages)
    os.environ.update(PATH=path, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=ModelApi.KEY)
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "2"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="for each of two arms")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--confine", default="auto")
    options = parser.parse_args()
    api, saboteur, started = ModelApi(), Saboteur(options.seed), time.monotonic()
    api.fault = saboteur
    api.steps = [bash("(setsid sleep 600 >/dev/null 2>&1 &); notes get 1")]
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as name, serving(api.app) as url:
        isolate(Path(name), url)
        shutil.copytree(TESTS / "notes", Path(name, "project", "notes"))
        project = Project(Path(name, "project"))
        project.tasks(TASK)
        flags = f"--arm skill,mcp --trials {options.trials} -n {options.workers} -qq --tb=no"
        flags += (
            f" --clivsmcp-timeout 30 --max-worker-restart 99 --clivsmcp-confine={options.confine}"
        )
        wanted = {f"a[{arm}-{n + 1}]" for arm in ("skill", "mcp") for n in range(options.trials)}
        dirty = []
        for number in range(1, ROUNDS + 1):
            project.begin(*flags.split()).communicate()
            dirty += leftovers()
            outcomes = collections.Counter(project.outcomes().values())
            print(f"command {number}: {dict(outcomes)}", flush=True)
            if outcomes.total() == len(wanted) and not outcomes["error"]:
                break
        earlier = project.folder().glob("attempts/*/*/*/*/result.json")
        attempts = [*project.results().values(), *(json.loads(f.read_bytes()) for f in earlier)]
        prompts = [f.read_text().split()[-1] for f in project.folder().rglob("*prompt.md")]
        checks = {
            "each trial has one result": set(project.results()) == wanted and not outcomes["error"],
            "junit has each trial once": set(project.junit()) == {f"test_{n}" for n in wanted},
            "each attempt that the API saw is stored once": sorted(prompts)
            == sorted(saboteur.drawn),
            "only errors ran again": all(a["outcome"] == "error" for a in attempts[len(wanted) :]),
            "stored turns are those answered": sum(a["turns"] for a in attempts)
            == saboteur.answered,
            "stored output tokens are those sent": sum(a["tokens"]["output"] for a in attempts)
            == api.output_sent,
            "no process, folder or ledger entry is left": not dirty,
        }
    print(f"faults drawn: {dict(collections.Counter(saboteur.drawn.values()))}")
    print(f"{len(attempts)} attempts in {time.monotonic() - started:.0f} s")
    for claim, holds in checks.items():
        print(f"{'ok' if holds else 'FAILED':<7}{claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
