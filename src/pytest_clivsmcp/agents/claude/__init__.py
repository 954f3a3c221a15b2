"""The adapter for Claude Code.

Start with runner.py, which prepares and runs it with the command line from command.py and the
credentials from login.py. stream.py reads what it prints, and scrubber.py removes what must not be
stored. In a rehearsal, translator.py turns a script's actions into its tool calls. session_log.py
reads the logs of a user's own sessions.
"""

from collections.abc import Iterable

from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from ..launch import Launch, Preparation, Readiness
from .stream import StreamScrubber, read_stream

NAME = "claude"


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
