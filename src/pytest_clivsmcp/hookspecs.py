"""The hooks by which a plugin adds an agent, judges tool calls or hears of results.

The built-in agents and the built-in surface rule are attached by these same hooks.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .agents.launch import Launch, Preparation, Readiness
    from .records.result import Result
    from .records.surface import Judgement, Surface
    from .records.transcript import ToolCall, Transcript
    from .sandbox.process import AgentExit
    from .store.transcripts import Scrubber

# Under pytest's project name, so that one implementation serves pytest and `clivsmcp` alike.
hookspec = pluggy.HookspecMarker("pytest")
hookimpl = pluggy.HookimplMarker("pytest")


@hookspec(firstresult=True)
def pytest_clivsmcp_prepare(preparation: Preparation) -> Readiness | None:
    """Get the agent ready for an experiment, free of charge, before any trial starts.

    Return None if `preparation.agent` is not your agent. Raise `SetupError` to refuse the run.
    A plugin that runs every trial itself, whichever agent was chosen, can leave this hook out.
    Its agent is then recorded as "custom".
    """


@hookspec(firstresult=True)
def pytest_clivsmcp_run_agent(launch: Launch) -> AgentExit | None:
    """Run the agent on one prompt, and give each line of its stream to `launch.record`.

    Return None if `launch.agent` is not your agent.
    """


@hookspec(firstresult=True)
def pytest_clivsmcp_parse(lines: Iterable[str]) -> Transcript | None:
    """Read an agent's stream, or return None if it is another agent's.

    `lines` starts from the top each time that it is iterated.
    """


@hookspec
def pytest_clivsmcp_scrubber(surface: Surface) -> Scrubber | None:
    """Return a function that filters the JSON events of one stream before they are stored.

    The function gets each event, and returns it as it may be kept, or None to drop it. It should
    return other agents' events unchanged.
    """


@hookspec(firstresult=True)
def pytest_clivsmcp_classify(call: ToolCall, surface: Surface) -> Judgement | None:
    """Judge one tool call, or return None to leave it to the built-in rule."""


@hookspec
def pytest_clivsmcp_result(result: Result) -> None:
    """Receive a new result once it is stored, in the process that ran the trial."""
