"""Finding the pinned Claude Code in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...sandbox.toolcache import npm_package
from . import PACKAGE

PINNED_VERSION = "2.1.288"


def pinned_claude(pins: Mapping[str, str]) -> Path:
    modules = npm_package(PACKAGE, pins.get(PACKAGE, PINNED_VERSION))
    # Where npm runs no install scripts, .bin/claude is a stub that only prints an error.
    native = list(modules.glob(f"{PACKAGE}-*/claude"))
    return native[0] if len(native) == 1 else modules / ".bin" / "claude"
