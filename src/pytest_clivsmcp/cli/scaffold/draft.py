"""An experiment that is being put together, and what its CLI and MCP arms both need."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.runner_calls import read_call
from ...sandbox.runners import pinnable_package
from ...sandbox.toolcache import main_program, own_programs, published_version
from .writing import Files

_SHELL_OPERATORS = {"|", "&&", "||", ";", ">", "<"}


@dataclass
class Draft:
    """An experiment for the user's own tool, before it is written.

    Attributes:
        texts: The text of each file, by its path from the experiment's folder.
        npm_pins: The version of each npm package that the tool runs through npx.
        advice: What the user must still do.
        secrets: The credentials that the user typed, by the variables that stand for them.
    """

    name: str
    texts: dict[str, str] = field(default_factory=dict)
    npm_pins: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """The experiment's folder, from the user's."""
        return Path("experiments", self.name)

    def files_to_write(self) -> Files:
        """Return each file's bytes, by its path from the user's folder."""
        return {self.folder / path: text.encode() for path, text in sorted(self.texts.items())}

    def pin_npx_package(self, command: list[str]) -> Path | None:
        """If the command is `npx PACKAGE`, pin that package and put it in the tool cache.

        Return the package's program, if there is one to run in place of npx.
        """
        package = pinnable_package(read_call(command))
        if package is None:
            return None
        name, wanted = package
        version = self.npm_pins[name] = published_version(name, wanted, settings={})
        program = main_program(name, version)
        return own_programs(name, version) / program if program else None

    def path_to(self, path: Path) -> str:
        """Return a path as the experiment's files should give it.

        It is relative to the experiment if it is in the user's project, and otherwise absolute.
        """
        path = Path(os.path.abspath(path))  # noqa: PTH100 - a virtualenv's link must stay a link
        if path.is_relative_to(Path.cwd()):
            return os.path.relpath(path, self.folder)
        return str(path)


def split_command(option: str, command: str) -> list[str]:
    """Split the value of --cli or --mcp into words. Raise SetupError unless it is one command."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise SetupError(f"{option}: cannot read {command!r}: {error}") from None
    if not words or _SHELL_OPERATORS.intersection(words):
        raise SetupError(
            f"{option} takes one command, with no pipe or chain: put those in a script"
        )
    return words
