"""Rehearse one task on the newest agents and on our pins, and exit with 1 if a pin should move.

    python scripts/newest_agents.py

A newer version alone is no reason, as there is one most weeks. A pin should move if the newest
agent knows other models, or takes another number of tokens. It asks npm, and calls no model.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pytest_clivsmcp.agents.codex.runner import catalogue, pinned_codex
from pytest_clivsmcp.agents.pins import CLAUDE, CODEX, OPENCODE, Pin
from pytest_clivsmcp.config.experiment import DEFAULT_MODEL
from pytest_clivsmcp.sandbox.toolcache import published_version

ROOT = Path(__file__).resolve().parent.parent
# Claude Code turns each alias into the newest model of that family that it knows.
REHEARSALS = [
    *((CLAUDE, f"--model {alias}") for alias in ("sonnet", "opus", "haiku", "fable")),
    (CODEX, "--agent codex"),
    (OPENCODE, "--agent opencode"),
]
MOST_DRIFT = 0.05


def rehearse(pin: Pin, version: str, options: str) -> dict[str, Any]:
    """Return each arm's result on one task of the Playwright example. Exit if one is not clean."""
    with tempfile.TemporaryDirectory() as scratch:
        for part in ("experiments/playwright", "skills", "mcp_configs"):
            ignored = shutil.ignore_patterns("runs", ".env")
            shutil.copytree(ROOT / part, Path(scratch, part), ignore=ignored)
        experiment = Path(scratch, "experiments/playwright")
        file = experiment / "experiment.toml"
        pinned = f'npm = ["{pin.package}@{version}",'
        file.write_text(file.read_text().replace("npm = [", pinned))
        arguments = f"--rehearse --run r -k scrape --arm skill,mcp {options}".split()
        done = subprocess.run(
            [sys.executable, "-m", "pytest", experiment, *arguments],
            cwd=scratch,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{done.stdout}\n{pin.package} {version} does not rehearse with {options}")
        files = experiment.glob("runs/r/results/*/*/1.json")
        results = [json.loads(file.read_bytes()) for file in files]
    return {result["arm"]: result for result in results}


def differences(pinned: dict[str, Any], newest: dict[str, Any]) -> list[str]:
    """Say how each arm's trial differs under the newest agent."""
    found = []
    for arm, old in pinned.items():
        new = newest[arm]
        if new["models"].keys() != old["models"].keys():
            found.append(f"{arm} runs {', '.join(new['models'])}, not {', '.join(old['models'])}")
        ratio = new["tokens"]["total"] / old["tokens"]["total"]
        if abs(ratio - 1) > MOST_DRIFT:
            found.append(f"{arm} takes {ratio:.2f}x the tokens")
    return found


def main() -> int:
    """Print a line on each rehearsal, and then each reason to move a pin."""
    newest = {pin: published_version(pin.package, None) for pin in (CLAUDE, CODEX, OPENCODE)}
    reasons = []
    for pin, options in REHEARSALS:
        results = rehearse(pin, newest[pin], options)
        label = f"{pin.package} {newest[pin]} with {options}"
        print(f"{label}: clean; our pin is {pin.version}", flush=True)
        if newest[pin] != pin.version:
            pinned_results = rehearse(pin, pin.version, options)
            reasons += [f"{label}: {each}" for each in differences(pinned_results, results)]
        if options == "--model sonnet" and DEFAULT_MODEL not in results["mcp"]["models"]:
            reasons.append(f"our default model, {DEFAULT_MODEL}, is not the newest Sonnet")

    newest_models = catalogue(pinned_codex({CODEX.package: newest[CODEX]}))
    for model in sorted(newest_models.keys() - catalogue(pinned_codex({})).keys()):
        reasons.append(f"{CODEX.package} {newest[CODEX]} knows {model}, and our pin does not")
    for reason in reasons:
        print(f"OUT OF DATE: {reason}")
    return 1 if reasons else 0


if __name__ == "__main__":
    sys.exit(main())
