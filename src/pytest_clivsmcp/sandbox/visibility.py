"""Which of this machine's files an agent can read, and which are kept from it."""

import itertools
import os
import pwd
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ..config.experiment import Experiment
from ..config.servers import Server
from ..config.task_file import TaskFolder
from . import bubblewrap
from .environment import CERTIFICATES

SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar", ".php", ".pl"}
SHELL = re.compile(r"(?:ba|da|z|k)?sh")

# The program in `#!/usr/bin/python3` or `#!/usr/bin/env -S node`.
_SHEBANG = re.compile(r"#! *(?:\S*/env +(?:-\S+ +)*)?(\S+)")
# If Python's path is long or has spaces, pip starts a script with a shell line that names it.
_PIP_SHELL_HEADER = re.compile(r"#!/bin/sh\n'''exec' [\"']?(/.+?)[\"']? \"\$0\"")
# A whole script that only starts another command, such as `clivsmcp init` writes.
_ONE_LINE_LAUNCHER = re.compile(r'#!/bin/sh\nexec (.+) "\$@"\n')

_MOST_FOLDERS_SEARCHED = 20_000
_ERROR_SEARCHED = 4000  # characters, from the end
_IS_MISSING = re.compile(r"(?i)no such file|not found|ENOENT|cannot find|(?:can't|cannot) open")
# An absolute path, in quotes or not, or a program as Python, a shell or Node.js reports it.
_FILE_NAME = re.compile(
    r"""['"](/[^'"]+|[\w.+-]+)['"]|(?<![\w.])(/[^\s:'",]+)"""
    r"|(?<!\S)([\w.+-]+)(?=: (?:command )?not found| ENOENT)"
)


@dataclass(frozen=True)
class Visibility:
    """What one arm's agent may read under confinement, beyond the system's folders.

    Attributes:
        hidden: What it must not read, even to run a program.
        programs: Programs that it must be able to run.
        tool_folders: Folders whose programs it must all be able to run.
        files: Further files and folders that it may read.
    """

    search_path: str
    hidden: frozenset[Path]
    programs: Sequence[str]
    tool_folders: Sequence[Path]
    files: Sequence[Path]

    def shown(self, programs: Iterable[str], servers: Iterable[Server]) -> set[Path]:
        """Return the paths to show to a process that also runs these programs and servers."""
        needed = _ProgramFiles(self.search_path, private=self.hidden)
        for program in programs:
            needed.add_program(program)
        for server in servers:
            needed.add_program(server.command or "")
            for argument in (*server.args, *server.env.values(), server.cwd or ""):
                needed.add_argument(argument)
            needed.add_argument(str(server.own_module() or ""))
        return needed.paths | self._always_shown

    @cached_property
    def _always_shown(self) -> frozenset[Path]:
        needed = _ProgramFiles(self.search_path, private=self.hidden)
        for program in self.programs:
            needed.add_program(program)
        for folder in self.tool_folders:
            for file in folder.glob("*"):
                needed.add_program(str(file))
        for name in CERTIFICATES:
            needed.add_argument(os.environ.get(name, ""))
        return frozenset({*needed.paths, *self.tool_folders, *self.files})

    def hidden_variables(
        self, variables: Mapping[str, str], trial_root: Path, servers: Iterable[Server]
    ) -> list[str]:
        """Name the variables whose value is a file that exists, but that bubblewrap hides."""
        shown = {trial_root, *self.shown([], servers)}
        names = []
        for name, value in variables.items():
            is_a_file = str(value).startswith("/") and _exists(value)
            if is_a_file and not bubblewrap.is_visible(Path(value), shown, self.hidden):
                names.append(name)
        return names

    def advice_on_hidden_file(
        self, error: str, trial_root: Path, servers: Iterable[Server] = (), failed_call: str = ""
    ) -> str | None:
        """Point to `expose` if an error says that a file is missing which confinement only hides.

        A file that `failed_call` names was the caller's idea, and is not one that the tool needs.
        """
        lines = list(filter(_IS_MISSING.search, error[-_ERROR_SEARCHED:].splitlines()))
        if not lines:
            return None
        shown = {trial_root, *self.shown([], servers)}
        for line in reversed(lines):
            for name in map("".join, reversed(_FILE_NAME.findall(line))):
                found = name if "/" in name else shutil.which(name, path=self.search_path)
                if not found or not _exists(found) or name in failed_call:
                    continue
                path = Path(os.path.normpath(found))
                if path not in self.hidden and not bubblewrap.is_visible(path, shown, self.hidden):
                    return (
                        f"{path} exists, but confinement hides it: add it or its folder to `expose`"
                    )
        return None


def private_paths(
    root: Path, experiment: Experiment, task_files: Iterable[Path] = ()
) -> frozenset[Path]:
    """Return what no agent may read: home, the project at `root`, its tasks, runs and secrets."""
    paths = [Path.home(), root, experiment.folder, experiment.folder / "runs"]
    paths += [*task_files, *experiment.folder.glob("test_*.py")]
    paths += TaskFolder.of(experiment.folder).tasks
    paths += [root / ".env", root / ".git"]
    paths += [run for run in _stored_runs_in(root) if run.parent != experiment.folder / "runs"]
    for folder in (experiment.folder, *experiment.folder.parents):
        paths += [folder / ".env", folder / ".git"]
        if (folder / ".git").exists():
            paths.append(folder)
    # HOME may have been pointed somewhere else.
    for user in pwd.getpwall():
        if user.pw_uid == os.getuid():
            paths.append(Path(user.pw_dir))
    existing = {path.resolve() for path in paths if path.exists()}
    # Some accounts have a system folder for a home, and no program runs without those.
    system = [folder.resolve() for folder in bubblewrap.SYSTEM]
    return frozenset(p for p in existing if not any(each.is_relative_to(p) for each in system))


def is_a_stored_run(folder: Path) -> bool:
    """Say whether a folder holds transcripts, and so answers, as a committed recording does."""
    return all(_exists(folder / name) for name in ("run.json", "transcripts"))


@cache
def _stored_runs_in(root: Path) -> list[Path]:
    """Look for runs in a project, nearest its top first, since it may be very large."""
    runs = []
    folders = [root]
    for folder in itertools.islice(folders, _MOST_FOLDERS_SEARCHED):
        with suppress(OSError), os.scandir(folder) as entries:
            is_a_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
            if "run.json" in is_a_folder and is_a_stored_run(folder):
                runs.append(folder)
            elif "pyvenv.cfg" not in is_a_folder:
                names = filter(is_a_folder.get, is_a_folder.keys() - {".git", "node_modules"})
                folders += [folder / name for name in sorted(names)]
    return runs


def interpreter_of(text: str) -> str | None:
    """Return the program that the first lines of a script name."""
    found = _PIP_SHELL_HEADER.match(text) or _SHEBANG.match(text)
    return found[1] if found else None


class _ProgramFiles:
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
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if not value.startswith("/") or not _exists(value):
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
                header = opened.read(2048).decode(errors="replace")
            if interpreter := interpreter_of(header):
                self.add_program(interpreter)
            if launcher := _ONE_LINE_LAUNCHER.fullmatch(header):
                with suppress(ValueError):  # the line is not a valid command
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
            self._add_path(node_modules[-1])  # the outermost
        elif (prefix / "pyvenv.cfg").is_file():
            self._add_virtualenv(prefix)
        elif folder.name == "shims":
            # pyenv and its like choose a version at run time, so add them all.
            self._add_path(prefix)
        elif folder.name == "bin" and (prefix / "lib").is_dir():  # it is laid out like /usr
            for name in ("bin", "lib", "lib64", "libexec"):
                self._add_path(prefix / name)
            if prefix.name != ".local":  # ~/.local/share holds keyrings
                self._add_path(prefix / "share")
        else:
            self._add_source_folder(file)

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


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (unlike Path.exists, it never raises)


def _read_text(file: Path) -> str:
    return file.read_text(errors="replace")
