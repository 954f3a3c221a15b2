"""Finding the pinned Claude Code in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...sandbox.toolcache import npm_package
from . import PACKAGE

PINNED_VERSION = "2.1.288"


def version_of(pins: Mapping[str, str]) -> str:
    """Return the version that the experiment pins, or else ours."""
    return pins.get(PACKAGE, PINNED_VERSION)


def pinned_claude(pins: Mapping[str, str]) -> Path:
    """Return the path of Claude Code's program, installing it if need be."""
    modules = npm_package(PACKAGE, version_of(pins))
    # Where npm runs no install scripts, .bin/claude is a stub that only prints an error.
    native_programs = list(modules.glob(f"{PACKAGE}-*/claude"))
    if len(native_programs) == 1:
        return native_programs[0]
    return modules / ".bin" / "claude"
