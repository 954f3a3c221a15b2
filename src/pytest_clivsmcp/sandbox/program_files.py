"""Working out which files a program needs in order to run, wherever it is installed."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar", ".php", ".pl"}
SHELL = re.compile(r"(?:ba|da|z|k)?sh")

# How much of a file to read in looking for its interpreter.
_HEADER_BYTES = 2048
# The program in `#!/usr/bin/python3` or `#!/usr/bin/env -S node`.
_SHEBANG = re.compile(r"#! *(?:\S*/env +(?:-\S+ +)*)?(\S+)")
# If Python's path is long or has spaces, pip starts a script with a shell line that names it.
_PIP_SHELL_HEADER = re.compile(r"#!/bin/sh\n'''exec' [\"']?(/.+?)[\"']? \"\$0\"")
# A whole script that only starts another command, such as `clivsmcp init` writes.
_ONE_LINE_LAUNCHER = re.compile(r'#!/bin/sh\nexec (.+) "\$@"\n')


def interpreter_of(text: str) -> str | None:
    """Return the program that the first lines of a script name."""
    found = _PIP_SHELL_HEADER.match(text) or _SHEBANG.match(text)
    return found[1] if found else None


class ProgramFiles:
    """Gathers in `paths` what a confined agent must be able to read in order to run programs.

    A folder that holds a `private` one, such as the project or the user's home, is never added
    whole. Only the files in it that are needed are added.
    """

    def __init__(self, search_path: str, private: Collection[Path]) -> None:
        self.paths: set[Path] = set()
        self._search_path = search_path
        self._private = private
        self._visited: set[Path] = set()

    def add_program(self, name: str) -> None:
        """Add a program, given by name or path, with all that it needs. Ignore a missing one."""
        program = shutil.which(name, path=self._search_path)
        if program:
            self._add_executable(Path(program).absolute())

    def add_argument(self, argument: str) -> None:
        """Add what a command's argument names, if it is /a/path or --option=/a/path."""
        value = argument
        if argument.startswith("-"):
            value = argument.partition("=")[2]
        # Unlike Path.exists, os.path.exists never raises.
        if not value.startswith("/") or not os.path.exists(value):  # noqa: PTH110
            return
        path = Path(os.path.normpath(value))
        if path.suffix in SCRIPT_SUFFIXES:
            self._add_executable(path)
        else:
            self._add_path(path)

    def _add_path(self, path: Path) -> None:
        """Add one file or folder, unless it is missing, is private or holds a private folder."""
        real_path = path.resolve()
        holds_private_folder = any(folder.is_relative_to(real_path) for folder in self._private)
        if path.exists() and not holds_private_folder:
            self.paths.add(path)

    def _add_executable(self, file: Path) -> None:
        """Add a program or a script, its installation, and what it links to or is run by."""
        if file in self._visited or not file.is_file():
            return
        self._visited.add(file)
        self._add_path(file)
        self._add_installation(file)
        if file.is_symlink():
            # Follow one link at a time, since the sandbox needs every link of a chain.
            target = file.parent.resolve() / file.readlink()
            self._add_executable(Path(os.path.normpath(target)))
        elif os.access(file, os.R_OK):
            with file.open("rb") as opened:
                header = opened.read(_HEADER_BYTES).decode(errors="replace")
            self._add_interpreter(header)
            self._add_launched_command(header)

    def _add_interpreter(self, header: str) -> None:
        """If the file is a script, add the program that its first lines name."""
        interpreter = interpreter_of(header)
        if interpreter:
            self.add_program(interpreter)

    def _add_launched_command(self, header: str) -> None:
        """If the file is a one-line launcher, add the command that it starts."""
        launcher = _ONE_LINE_LAUNCHER.fullmatch(header)
        if launcher is None:
            return
        with contextlib.suppress(ValueError):  # The line is not a valid command.
            program, *arguments = shlex.split(launcher[1])
            self.add_program(program)
            for argument in arguments:
                self.add_argument(argument)

    def _add_installation(self, file: Path) -> None:
        """Add the folders that were installed with a file, going by where it lies."""
        folder = file.parent
        prefix = folder.parent
        node_modules = [parent for parent in file.parents if parent.name == "node_modules"]
        if node_modules:
            outermost = node_modules[-1]
            self._add_path(outermost)
        elif (prefix / "pyvenv.cfg").is_file():
            self._add_virtualenv(prefix)
        elif folder.name == "shims":
            # pyenv and its like choose a version at run time, so add them all.
            self._add_path(prefix)
        elif folder.name == "bin" and (prefix / "lib").is_dir():
            self._add_prefix(prefix)
        else:
            self._add_source_folder(file)

    def _add_prefix(self, prefix: Path) -> None:
        """Add an installation that is laid out like /usr."""
        for name in ("bin", "lib", "lib64", "libexec"):
            self._add_path(prefix / name)
        if prefix.name != ".local":  # ~/.local/share holds keyrings.
            self._add_path(prefix / "share")

    def _add_source_folder(self, file: Path) -> None:
        """Add the folder of a program that is only checked out or unpacked, and what Node needs."""
        # A folder directly in the home, such as ~/Downloads, is no program's own.
        if file.parent.parent != Path.home():
            self._add_path(file.parent)
        for parent in file.parents:
            if (parent / "package.json").is_file():
                self._add_path(parent)
                # These two are still needed if the folder itself is private.
                self._add_path(parent / "package.json")
                self._add_path(parent / "node_modules")

    def _add_virtualenv(self, root: Path) -> None:
        """Add a virtualenv, the Python that it was made from, and its editable installs."""
        self._add_path(root)
        self._add_executable(root / "bin" / "python")
        base_python = re.search(r"^home *= *(.+)", _read_text(root / "pyvenv.cfg"), re.MULTILINE)
        if base_python:
            self._add_executable(Path(base_python[1]) / "python3")
        for path in _editable_sources(root):
            self._add_path(path)


def _editable_sources(virtualenv: Path) -> Iterator[Path]:
    """Yield the places of editable installs, which leave their code where it was written."""
    for pth_file in virtualenv.glob("lib/*/site-packages/*.pth"):
        for folder in re.findall(r"^/.+", _read_text(pth_file), re.MULTILINE):
            yield Path(folder)
    # setuptools may instead write a module with a line such as MAPPING = {'name': '/src/name'}.
    for finder in virtualenv.glob("lib/*/site-packages/__editable__*finder.py"):
        mapping = "".join(re.findall(r"^MAPPING.*", _read_text(finder), re.MULTILINE))
        for module in re.findall(r"'(/[^']+)'", mapping):
            yield Path(module)
            yield Path(f"{module}.py")


def _read_text(file: Path) -> str:
    """Read a file, replacing any bytes that cannot be decoded."""
    return file.read_text(errors="replace")
