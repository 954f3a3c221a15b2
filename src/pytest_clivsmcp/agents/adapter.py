"""What a built-in agent adapter is, and how one is attached to our hooks."""

from collections.abc import Iterable
from typing import Protocol

from ..hookspecs import hookimpl
from ..records.surface import Surface
from ..records.transcript import Transcript
from ..sandbox.process import AgentExit
from ..store.transcripts import Scrubber
from .launch import Launch, Preparation, Readiness


class Adapter(Protocol):
    """Drives one agent program. `name` is what users give to --agent."""

    name: str

    def prepare(self, preparation: Preparation) -> Readiness:
        """Install the agent and check that it starts with each arm, free of charge."""

    def run(self, launch: Launch) -> AgentExit:
        """Run the agent on one prompt, and give each line that it prints to `launch.record`."""

    def parse(self, lines: Iterable[str]) -> Transcript | None:
        """Read what the agent printed. Return None if the lines are another agent's."""

    def scrubber(self, surface: Surface) -> Scrubber:
        """Return a function that removes from each event what must not be stored."""


class AdapterHooks:
    """Implements our hooks with an adapter. They run last, so a user's plugin can replace them."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    @hookimpl(trylast=True)
    def pytest_clivsmcp_prepare(self, preparation: Preparation) -> Readiness | None:
        if preparation.agent != self._adapter.name:
            return None
        return self._adapter.prepare(preparation)

    @hookimpl(trylast=True)
    def pytest_clivsmcp_run_agent(self, launch: Launch) -> AgentExit | None:
        if launch.agent != self._adapter.name:
            return None
        return self._adapter.run(launch)

    @hookimpl(trylast=True)
    def pytest_clivsmcp_parse(self, lines: Iterable[str]) -> Transcript | None:
        return self._adapter.parse(lines)

    @hookimpl(trylast=True)
    def pytest_clivsmcp_scrubber(self, surface: Surface) -> Scrubber:
        return self._adapter.scrubber(surface)
