"""Finding the pinned Claude Code in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...sandbox.toolcache import npm_package
from ..pins import CLAUDE


def pinned_claude(pins: Mapping[str, str]) -> Path:
    """Return the path of Claude Code's program, installing it if need be."""
    modules = npm_package(CLAUDE.package, CLAUDE.version_in(pins))
    # Where npm runs no install scripts, .bin/claude is a stub that only prints an error.
    native_programs = list(modules.glob(f"{CLAUDE.package}-*/claude"))
    if len(native_programs) == 1:
        return native_programs[0]
    return modules / ".bin" / "claude"
