"""The adapter for Claude Code."""

from collections.abc import Iterable

from ...hookspecs import hookimpl
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ..launch import Launch, Preparation, Readiness
from .stream import read_stream

# Reading a transcript needs no web server, so the rest is imported when an agent is started.


@hookimpl(trylast=True)
def pytest_clivsmcp_prepare(preparation: Preparation) -> Readiness:
    from .preflight import prepare

    return prepare(preparation)


@hookimpl(trylast=True)
def pytest_clivsmcp_run_agent(launch: Launch) -> AgentExit:
    from .runner import run_claude

    return run_claude(launch)


@hookimpl(trylast=True)
def pytest_clivsmcp_parse(lines: Iterable[str]) -> Transcript | None:
    return read_stream(lines)
