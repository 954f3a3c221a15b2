"""Working out which files a program needs in order to run, wherever it is installed."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar", ".php", ".pl"}


class ProgramFiles:
    """Gathers paths to show. It takes no folder that holds a `private` one, such as the
    project or the user's home, but only the needed files in it."""

    def __init__(self, search_path: str, private: Collection[Path]) -> None:
        self.paths: set[Path] = set()
        self._search_path, self._private = search_path, private
        self._seen: set[Path] = set()

    def add_program(self, name: str) -> None:
        if found := shutil.which(name, path=self._search_path):
            self._add_code(Path(found).absolute())

    def add_argument(self, argument: str) -> None:
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if value.startswith("/") and os.path.exists(value):  # noqa: PTH110 - never raises
            path = Path(os.path.normpath(value))
            if path.suffix in SCRIPT_SUFFIXES:
                self._add_code(path)
            else:
                self._add(path)

    def _add(self, path: Path) -> None:
        real = path.resolve()
        if path.exists() and not any(folder.is_relative_to(real) for folder in self._private):
            self.paths.add(path)

    def _add_code(self, file: Path) -> None:
        if file in self._seen or not file.is_file():
            return
        self._seen.add(file)
        self._add(file)
        for folder in self._installation(file):
            self._add(folder)
        if file.is_symlink():
            self._add_code(Path(os.path.normpath(file.parent.resolve() / file.readlink())))
        elif os.access(file, os.R_OK):
            with file.open("rb") as opened:
                self._add_interpreter(opened.read(2048).decode(errors="replace"))

    def _add_interpreter(self, head: str) -> None:
        # pip starts scripts in a long or spaced path with a shell line that names the Python.
        if long_form := re.match(r"#!/bin/sh\n'''exec' [\"']?(/.+?)[\"']? \"\$0\"", head):
            self.add_program(long_form[1])
        elif shebang := re.match(r"#! *(?:\S*/env +(?:-\S+ +)*)?(\S+)", head):
            self.add_program(shebang[1])
        # A launcher of one line, such as `clivsmcp init` writes.
        if launcher := re.fullmatch(r'#!/bin/sh\nexec (.+) "\$@"\n', head):
            with contextlib.suppress(ValueError):
                program, *arguments = shlex.split(launcher[1])
                self.add_program(program)
                for argument in arguments:
                    self.add_argument(argument)

    def _installation(self, file: Path) -> Iterator[Path]:
        folder, prefix = file.parent, file.parent.parent
        if modules := [parent for parent in file.parents if parent.name == "node_modules"]:
            yield modules[-1]
        elif (prefix / "pyvenv.cfg").is_file():
            yield from self._virtualenv(prefix)
        elif folder.name == "shims":  # pyenv and its kin choose a version at run time
            yield prefix
        elif folder.name == "bin" and (prefix / "lib").is_dir():
            yield from (prefix / part for part in ("bin", "lib", "lib64", "libexec"))
            if prefix.name != ".local":  # whose share holds keyrings
                yield prefix / "share"
        else:
            yield from self._package(file)

    def _package(self, file: Path) -> Iterator[Path]:
        """A program run from its source, or unpacked: its folder, and what Node looks for."""
        if file.parent.parent != Path.home():  # ~/Downloads is no program's own folder
            yield file.parent
        for parent in file.parents:
            if (parent / "package.json").is_file():
                yield from (parent, parent / "package.json", parent / "node_modules")

    def _virtualenv(self, root: Path) -> Iterator[Path]:
        yield root
        self._add_code(root / "bin" / "python")
        if home := re.search(r"^home *= *(.+)", _text(root / "pyvenv.cfg"), re.M):
            self._add_code(Path(home[1]) / "python3")
        # An editable install leaves its code where it was written.
        for pointer in root.glob("lib/*/site-packages/*.pth"):
            yield from map(Path, re.findall(r"^/.+", _text(pointer), re.M))
        for finder in root.glob("lib/*/site-packages/__editable__*finder.py"):
            mapping = "".join(re.findall(r"^MAPPING.*", _text(finder), re.M))
            for module in re.findall(r"'(/[^']+)'", mapping):
                yield from (Path(module), Path(f"{module}.py"))


def _text(file: Path) -> str:
    return file.read_text(errors="replace")
