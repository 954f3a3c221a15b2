"""The version of each agent that we pin, and what to do when a model is newer than it."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..records.base import SetupError
from .launch import Preparation, Readiness


class Pin(NamedTuple):
    """An agent's npm package, and the version that runs unless the experiment names another."""

    package: str
    version: str

    def version_in(self, npm: Mapping[str, str]) -> str:
        """Return the version that an experiment with this `npm` key gets."""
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

# A cloud's name for a model has more in front, or a date after "@". No maker's API serves gpt-oss.
_MAKERS_NAME = re.compile(r"(?:claude-|gpt-(?!oss))[\w.-]+(?:\[\w+\])?")
# A gateway's own names can begin in the same way, but have no version where the makers put one.
_NAME_WITH_VERSION = re.compile(r"(?:claude-[a-z]+|gpt)-\d")
_GATEWAY_VARIABLES = {"claude": "ANTHROPIC_BASE_URL", "gpt": "OPENAI_BASE_URL"}


def refuse_unknown_model(pin: Pin, preparation: Preparation, readiness: Readiness) -> None:
    """Raise `SetupError` if our own choice of version would change how the model is run.

    An agent gives a model that it does not know another prompt and other settings.
    """
    user_chose_version = preparation.executable or pin.package in preparation.experiment.npm
    if readiness.knows_model is not False or user_chose_version or not preparation.measures_model:
        return
    if _is_makers_name(preparation.model):
        raise SetupError(
            f"{readiness.name} {pin.version} does not know the model {preparation.model}, so the "
            "figures would not be those that the model's users get. Check the name, or get a newer "
            f"agent: {pin.how_to_upgrade()}. To run it anyway, give {pin.version} there."
        )


def _is_makers_name(model: str) -> bool:
    """Say whether Anthropic or OpenAI would call a model so, as against a gateway or a cloud."""
    if not _MAKERS_NAME.fullmatch(model):
        return False
    family = model.partition("-")[0]
    has_gateway = bool(os.environ.get(_GATEWAY_VARIABLES[family], "").strip())
    return not has_gateway or bool(_NAME_WITH_VERSION.match(model))
