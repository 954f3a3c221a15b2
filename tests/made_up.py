"""Results for tests of the analysis, made without running anything."""

import math
import random
import struct
import zlib
from datetime import UTC, datetime

from pytest_clivsmcp import Result, Tokens
from pytest_clivsmcp.analysis.summary import summarise
from pytest_clivsmcp.records.result import Agent
from pytest_clivsmcp.records.run import ArmSettings, RunSettings
from pytest_clivsmcp.records.surface import Surface
from pytest_clivsmcp.records.tools import Cost, ToolAccount, ToolUse
from pytest_clivsmcp.store.run_folder import RunFolder

AGENT = Agent(name="claude", model="m")


def result(arm, outcome="clean", tokens=100, *, task="a", trial=1, **fields):
    known = {"cost_usd": 0.5, "turns": 2, "seconds": 3.0, "mode": "live", "agent": AGENT}
    known |= {"passed": outcome in ("clean", "escaped"), "in_surface": outcome != "escaped"}
    usage = Tokens(input=round(tokens), exact=outcome != "timeout")
    names = {"experiment": "e", "run": "r", "seed": "0", "arm": arm, "task": task, "trial": trial}
    return Result(outcome=outcome, tokens=usage, **names, **known | fields)


def settings(**fields):
    known = {"experiment": "e", "run": "r", "mode": "live", "agent": AGENT}
    known |= {"arm_order": ["skill", "mcp"], "updated_at": datetime.now(UTC)}
    return RunSettings(**known | fields)


def arms(**kinds):
    """The settings of deployed arms of these kinds."""
    made = {}
    for name, kind in kinds.items():
        surface = Surface(kind=kind, tools=["Bash"], design="deployed")
        expect = "either" if kind == "baseline" else "pass"
        made[name] = ArmSettings(surface=surface, tool_search=False, max_turns=None, expect=expect)
    return made


def summary(*results, **fields):
    return summarise(settings(**fields), results)


def store(path, results, **fields):
    run = RunFolder(path)
    run.join(settings(**fields))
    for each in results:
        run.slot(each.key).write(each)
    return path


def simulated(
    rng, *, arms=("skill", "mcp"), ratio=1.0, tasks=6, trials=5, unclean=0.05, blow_ups=0.0
):
    """Log-normal tokens, with each task's own size and spread. The first arm uses `ratio` times
    as many. A share of trials is not clean, and a share of the first arm's take ten times more."""
    results = []
    for task in range(tasks):
        size, spread = 50_000 * (1 + task), (0.1, 0.25, 0.5)[task % 3]
        for trial in range(1, trials + 1):
            for arm in arms:
                tokens = size * math.exp(rng.gauss(0, spread))
                if arm == arms[0]:
                    tokens *= ratio * (10 if rng.random() < blow_ups else 1)
                outcome = "failed" if rng.random() < unclean else "clean"
                known = {"task": f"t{task}", "trial": trial, "cost_usd": tokens / 1e6}
                results.append(result(arm, outcome, tokens, **known))
    return results


def tool_use(**reply_tokens):
    """One call to each of these tools, whose reply one later turn carried."""
    tools = [
        ToolUse(name=name, calls=1, reply_tokens=round(size), replies=Cost(tokens=size))
        for name, size in reply_tokens.items()
    ]
    return ToolAccount(tools=tools, start_rate=Cost(tokens=2))


def with_tool_tokens(rng, results):
    """The same results, each with replies whose size is independent of its total."""
    uses = (tool_use(get=1000 * math.exp(rng.gauss(0, 0.3))) for _ in results)
    return [r.model_copy(update={"tool_use": use}) for r, use in zip(results, uses, strict=True)]


def png(size, corner=b""):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + random.Random(row).randbytes(size) for row in range(size))
    rows = rows[:1] + corner + rows[1 + len(corner) :]
    header = struct.pack(">IIBBBBB", size, size, 8, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks
