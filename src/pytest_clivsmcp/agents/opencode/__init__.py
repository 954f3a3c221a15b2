"""The adapter for OpenCode."""

from collections.abc import Iterable

from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from ..launch import Launch, Preparation, Readiness
from .stream import OpenCodeReader, scrubber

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
        return scrubber(surface)
