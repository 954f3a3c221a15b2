"""Finding the pinned Codex in the tool cache."""

from collections.abc import Mapping
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.toolcache import npm_package
from ..pins import CODEX


def pinned_codex(pins: Mapping[str, str]) -> Path:
    """Return the path of Codex's program, installing it if need be.

    This is the program itself, since its launcher would come between us and its signals.
    """
    modules = npm_package(CODEX.package, CODEX.version_in(pins))
    program = next(modules.glob(f"{CODEX.package}-*/vendor/*/*/codex"), None)
    if program is None:
        raise SetupError(f"{modules} holds no Codex for this machine")
    return program
