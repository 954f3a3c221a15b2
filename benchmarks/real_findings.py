"""Print the findings for a large model's graded transcripts, as a live run would give them.

The transcripts are those of https://github.com/kunchenguid/axi, at 29cb5f1. Each arm is named with
its tool: a command, or `mcp:` and a server. The grader's reason stands for the failed check, and a
trial in which the grader crashed is an error.

    .venv/bin/python benchmarks/real_findings.py AXI/bench-github/published-results \
        cli=gh axi=gh-axi mcp-no-toolsearch=mcp:github mcp-with-toolsearch=mcp:github \
        mcp-with-code-mode=tsx
    .venv/bin/python benchmarks/real_findings.py AXI/bench-browser/published-results \
        agent-browser=agent-browser agent-browser-axi=agent-browser-axi \
        chrome-devtools-mcp=mcp:chrome-devtools chrome-devtools-mcp-search=mcp:chrome-devtools \
        chrome-devtools-mcp-compressed-cli=chrome-devtools chrome-devtools-mcp-code=tsx
"""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path

from pytest_clivsmcp.agents.hooks import Hooks
from pytest_clivsmcp.analysis.findings import findings_in
from pytest_clivsmcp.records.result import Agent, Result
from pytest_clivsmcp.records.run import RunSettings
from pytest_clivsmcp.records.surface import Surface
from pytest_clivsmcp.report.tools import describe
from pytest_clivsmcp.scoring.measures import measure_usage
from pytest_clivsmcp.scoring.tool_use import account_for_tools
from pytest_clivsmcp.store.transcripts import Lines

AGENT = Agent(name="claude", model="claude-sonnet-4-6")
RUN = {"experiment": "axi", "run": "published", "mode": "live", "agent": AGENT}


def surface_of(tool: str) -> Surface:
    if tool.startswith("mcp:"):
        return Surface(kind="mcp", tools=[], servers=[tool.removeprefix("mcp:")])
    return Surface(kind="cli", tools=["Bash"], commands=[tool])


def read_trial(folder: Path, surface: Surface) -> Result:
    """Read ARM/TASK/runN."""
    grade = json.loads((folder / "grade.json").read_text())
    transcript = Hooks().parse(Lines(folder / "agent_output.txt"))
    usage = measure_usage(transcript, "live", AGENT)
    outcome = "clean" if grade["task_success"] else "failed"
    if grade["details"].startswith("Judge process failed"):
        outcome = "error"
    return Result(
        **RUN,
        arm=folder.parent.parent.name,
        task=folder.parent.name,
        trial=int(folder.name.removeprefix("run")),
        seed="",
        outcome=outcome,
        detail=None if grade["task_success"] else grade["details"],
        tokens=usage.tokens,
        tool_use=account_for_tools(transcript, surface, AGENT, usage.cost_usd),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arms", nargs="+", metavar="ARM=TOOL")
    arguments = parser.parse_args()
    tools = dict(arm.split("=") for arm in arguments.arms)
    results = [
        read_trial(file.parent, surface_of(tool))
        for arm, tool in tools.items()
        for file in sorted(arguments.folder.glob(f"{arm}/*/run*/agent_output.txt"))
    ]
    findings = findings_in(RunSettings(**RUN, updated_at=datetime.now(UTC)), results)
    print(f"{len(results)} transcripts")
    for arm in tools:
        print()
        for number, finding in enumerate((each for each in findings if each.arm == arm), 1):
            place = f"{finding.trial}, call {finding.call}" if finding.call else finding.trial
            print(f"{number}. [{finding.kind}] {describe(finding)} See {place}.")


if __name__ == "__main__":
    main()
