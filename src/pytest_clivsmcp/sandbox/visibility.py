"""Which of this machine's files an agent can read, and which are kept from it."""

import itertools
import os
import pwd
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ..config.experiment import Experiment
from ..config.servers import Server
from . import bubblewrap
from .environment import CERTIFICATES
from .program_files import ProgramFiles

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
        search_path: The PATH on which programs are looked for.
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
        needed = ProgramFiles(self.search_path, private=self.hidden)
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
        needed = ProgramFiles(self.search_path, private=self.hidden)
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
            # Unlike Path.exists, this never raises, whatever the value is.
            is_a_file = str(value).startswith("/") and os.path.exists(value)  # noqa: PTH110
            if is_a_file and not bubblewrap.is_visible(Path(value), shown, self.hidden):
                names.append(name)
        return names

    def advice_on_hidden_file(
        self, error: str, trial_root: Path, servers: Iterable[Server] = (), own_words: str = ""
    ) -> str | None:
        """Point to `expose` if an error says that a file is missing which confinement only hides.

        `own_words` is the call that failed. A file that it names was the caller's idea, and is not
        one that the tool needs.
        """
        lines = list(filter(_IS_MISSING.search, error[-_ERROR_SEARCHED:].splitlines()))
        if not lines:
            return None
        shown = {trial_root, *self.shown([], servers)}
        for line in reversed(lines):
            for name in map("".join, reversed(_FILE_NAME.findall(line))):
                found = name if "/" in name else shutil.which(name, path=self.search_path)
                # Unlike Path.exists, this never raises, whatever the name is.
                if not found or not os.path.exists(found) or name in own_words:  # noqa: PTH110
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
    paths += [*task_files, *experiment.task_files]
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
    return frozenset(path for path in existing if not _holds_a_system_folder(path))


def is_a_stored_run(folder: Path) -> bool:
    """Say whether a folder holds transcripts, and so answers, as a committed recording does."""
    return all(os.path.exists(folder / name) for name in ("run.json", "transcripts"))  # noqa: PTH110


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


def _holds_a_system_folder(path: Path) -> bool:
    return any(folder.resolve().is_relative_to(path) for folder in bubblewrap.SYSTEM)
