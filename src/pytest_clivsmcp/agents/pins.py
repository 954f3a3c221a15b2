"""The version of each agent that we pin."""

from collections.abc import Mapping
from typing import NamedTuple


class Pin(NamedTuple):
    """An agent's npm package, and the version that runs unless the experiment names another."""

    package: str
    version: str

    def version_in(self, npm: Mapping[str, str]) -> str:
        return npm.get(self.package, self.version)

    def how_to_upgrade(self, version: str | None = None) -> str:
        """Say how to get this version of the agent, or else the newest."""
        line = f'npm = ["{self.package}@{version or "VERSION"}"]'
        advice = f"put {line} at the top of experiment.toml"
        if version is None:
            advice += f", with the VERSION that `npm view {self.package} version` prints"
        return advice


CLAUDE = Pin("@anthropic-ai/claude-code", "2.1.358")
CODEX = Pin("@openai/codex", "0.177.4")
OPENCODE = Pin("opencode-ai", "1.19.5")
