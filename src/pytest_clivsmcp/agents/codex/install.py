"""Finding the pinned Codex in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.toolcache import npm_package
from . import PACKAGE

PINNED_VERSION = "0.177.3"


def version_of(pins: Mapping[str, str]) -> str:
    """Return the version that the experiment pins, or else ours."""
    return pins.get(PACKAGE, PINNED_VERSION)


def pinned_codex(pins: Mapping[str, str]) -> Path:
    """Return the path of Codex's program, installing it if need be.

    This is the program itself, since its launcher would come between us and its signals.
    """
    modules = npm_package(PACKAGE, version_of(pins))
    program = next(modules.glob(f"{PACKAGE}-*/vendor/*/*/codex"), None)
    if program is None:
        raise SetupError(f"{modules} holds no Codex for this machine")
    return program
