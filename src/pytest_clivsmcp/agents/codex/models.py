"""Codex's catalogue of models. A model's entry there decides its prompt and its tools."""

import json
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from ...records.base import SetupError
from ..launch import Launch
from ..pins import CODEX

DEFAULT_MODEL = "gpt-6.2-sol"
# Codex gives a model that it does not know no tool to write a file with, which would leave an MCP
# arm unable to do a task. Such a model gets this one's entry, with every schema sent up front.
PLAIN_MODEL = "gpt-5.5"
# This switches off what only OpenAI's models are sure to take. Others refuse a request that has it.
_NO_OPENAI_SETTINGS: dict[str, Any] = {
    "default_reasoning_level": None,
    "supported_reasoning_levels": [],
    "support_verbosity": False,
    "default_verbosity": None,
}
# How the names of OpenAI's models begin, as in gpt-5, o3 and openai/codex-mini.
_OPENAI_MODEL = re.compile(r"(?:openai/)?(?:gpt-\d|o\d|codex-)")


@cache
def catalogue(program: Path) -> dict[str, dict[str, Any]]:
    """Return the entry of each model that this Codex knows, by the model's name."""
    with tempfile.TemporaryDirectory() as home:
        command = [str(program), "debug", "models", "--bundled"]
        listing = subprocess.run(command, env={"HOME": home}, capture_output=True)
    if listing.returncode:
        raise SetupError(f"{program} cannot list its models: pin Codex {CODEX.version} or later")
    return {model["slug"]: model for model in json.loads(listing.stdout)["models"]}


def is_foreign(launch: Launch, program: Path) -> bool:
    """Say whether the model is not OpenAI's, and so gets a plainer request."""
    return launch.model not in catalogue(program) and not _OPENAI_MODEL.match(launch.model)


def model_entry(launch: Launch, program: Path) -> dict[str, Any]:
    """Return the model's entry, changed so that the model has only the arm's tools."""
    arm = launch.arm
    known_models = catalogue(program)
    if launch.model in known_models:
        entry = dict(known_models[launch.model])
    else:
        entry = known_models[PLAIN_MODEL] | {"supports_search_tool": False}
    entry["experimental_supported_tools"] = []
    if is_foreign(launch, program):
        entry.update(_NO_OPENAI_SETTINGS)
    if not arm.tool_search:
        entry["supports_search_tool"] = False
    if "Write" not in arm.tools and "Edit" not in arm.tools:
        entry["apply_patch_tool_type"] = None
    if not arm.tools and not launch.servers:
        entry["tool_mode"] = None
    return entry
