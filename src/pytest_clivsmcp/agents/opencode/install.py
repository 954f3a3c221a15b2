"""Finding the pinned OpenCode in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...sandbox.toolcache import npm_package
from ..pins import OPENCODE


def pinned_opencode(pins: Mapping[str, str]) -> Path:
    """Return the path of OpenCode's program, installing it if need be."""
    modules = npm_package(OPENCODE.package, OPENCODE.version_in(pins))
    return (modules / ".bin" / "opencode").resolve()
