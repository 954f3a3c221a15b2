"""The adapter for Codex.

Start with runner.py, which prepares and runs it with the files from config.py. stream.py reads what
it prints, completed by session_log.py. In a rehearsal, translator.py turns a script's actions into
its tool calls. plain_tools.py translates for a model that is not OpenAI's.
"""

from collections.abc import Iterable

from ...records.surface import Surface
from ...records.transcript import Transcript
from ...sandbox.process import AgentExit
from ...store.transcripts import Scrubber
from ..launch import Launch, Preparation, Readiness
from .stream import CodexReader, StreamScrubber

NAME = CodexReader.agent


class CodexAdapter:
    """Drives Codex. The runner is imported late, since most commands only read streams."""

    name = NAME

    def prepare(self, preparation: Preparation) -> Readiness:
        from .runner import prepare

        return prepare(preparation)

    def run(self, launch: Launch) -> AgentExit:
        from .runner import run_codex

        return run_codex(launch)

    def parse(self, lines: Iterable[str]) -> Transcript | None:
        return CodexReader.read(lines)

    def scrubber(self, surface: Surface) -> Scrubber:
        return StreamScrubber(surface)
