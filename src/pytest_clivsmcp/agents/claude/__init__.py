"""The adapter for Claude Code.

Start with runner.py, which prepares and runs it with the command line from command.py and the
credentials from login.py. stream.py reads what it prints, and scrubber.py removes what must not be
stored. In a rehearsal, translator.py turns a script's actions into its tool calls.
"""

import re
from collections.abc import Iterable

from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from .. import ollama
from ..launch import Launch, Preparation, Readiness
from .scrubber import StreamScrubber
from .stream import read_stream

NAME = "claude"
PACKAGE = "@anthropic-ai/claude-code"

# Claude Code's short names for models, such as "sonnet" or "sonnet[1m]".
_ALIAS = re.compile(r"(?:default|best|sonnet|opus|opusplan|haiku|fable)(?:\[\w+\])?")


def is_claude(model: str) -> bool:
    """Say whether this names a Claude model: in full, by an alias, or as a Bedrock profile."""
    if ollama.serves(model):
        return False
    name = model.lower()
    return "claude" in name or name.startswith("arn:") or bool(_ALIAS.fullmatch(name))


class ClaudeAdapter:
    """Drives Claude Code. The runner is imported late, since most commands only read streams."""

    name = NAME

    def prepare(self, preparation: Preparation) -> Readiness:
        from .runner import prepare

        return prepare(preparation)

    def run(self, launch: Launch) -> AgentExit:
        from .runner import run_claude

        return run_claude(launch)

    def parse(self, lines: Iterable[str]) -> Transcript | None:
        return read_stream(lines)

    def scrubber(self, surface: Surface) -> Scrubber:
        return StreamScrubber(surface)
