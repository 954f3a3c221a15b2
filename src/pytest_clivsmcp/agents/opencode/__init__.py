"""The adapter for OpenCode.

Start with runner.py, which prepares and runs it with the files and variables from config.py.
stream.py reads what it prints, and scrubber.py removes what must not be stored. In a rehearsal,
translator.py turns a script's actions into its tool calls.
"""

from collections.abc import Iterable

from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from ..launch import Launch, Preparation, Readiness
from .stream import OpenCodeReader, StreamScrubber

NAME = OpenCodeReader.agent


class OpenCodeAdapter:
    """Drives OpenCode. The runner is imported late, since most commands only read streams."""

    name = NAME

    def prepare(self, preparation: Preparation) -> Readiness:
        from .runner import prepare

        return prepare(preparation)

    def run(self, launch: Launch) -> AgentExit:
        from .runner import run_opencode

        return run_opencode(launch)

    def parse(self, lines: Iterable[str]) -> Transcript | None:
        return OpenCodeReader.read(lines)

    def scrubber(self, surface: Surface) -> Scrubber:
        return StreamScrubber(surface)
