"""The adapter for Claude Code."""

import re
from collections.abc import Iterable

from ...hookspecs import hookimpl
from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from ..launch import Launch, Preparation, Readiness
from .scrubber import StreamScrubber
from .stream import read_stream

NAME = "claude"
PACKAGE = "@anthropic-ai/claude-code"

_ALIAS = re.compile(r"(?:default|best|sonnet|opus|opusplan|haiku|fable)(?:\[\w+\])?")


def is_claude(model: str) -> bool:
    """Whether this names a Claude model: in full, by an alias, or as a Bedrock profile."""
    if model.startswith("ollama/"):
        return False
    name = model.lower()
    return "claude" in name or name.startswith("arn:") or bool(_ALIAS.fullmatch(name))


@hookimpl(trylast=True)
def pytest_clivsmcp_prepare(preparation: Preparation) -> Readiness | None:
    if preparation.agent != NAME:
        return None
    from .runner import prepare

    return prepare(preparation)


@hookimpl(trylast=True)
def pytest_clivsmcp_run_agent(launch: Launch) -> AgentExit | None:
    if launch.agent != NAME:
        return None
    from .runner import run_claude

    return run_claude(launch)


@hookimpl(trylast=True)
def pytest_clivsmcp_parse(lines: Iterable[str]) -> Transcript | None:
    return read_stream(lines)


@hookimpl(trylast=True)
def pytest_clivsmcp_scrubber(surface: Surface) -> Scrubber:
    return StreamScrubber(surface)
