"""Finding the pinned OpenCode in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...sandbox.toolcache import npm_package

PACKAGE = "opencode-ai"
PINNED_VERSION = "1.19.5"


def version_of(pins: Mapping[str, str]) -> str:
    """Return the version that the experiment pins, or else ours."""
    return pins.get(PACKAGE, PINNED_VERSION)


def pinned_opencode(pins: Mapping[str, str]) -> Path:
    """Return the path of OpenCode's program, installing it if need be."""
    modules = npm_package(PACKAGE, version_of(pins))
    return (modules / ".bin" / "opencode").resolve()
