"""Noticing a tool that keeps its data outside the trial's folder, where trials would share it.

Confinement prevents that. Without it, we watch the files beside the tool's code and those that its
arguments name.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..agents.launch import Launch
from ..sandbox import bubblewrap
from ..sandbox.copies import paths_named_by
from ..sandbox.program_files import SCRIPT_SUFFIXES

# People edit such files during a run, and programs write such reports, with no harm to a trial.
_HARMLESS_SUFFIXES = {*SCRIPT_SUFFIXES, ".md", ".toml", ".log", ".xml", ".html"}


class StateWatch:
    """Remembers the state of those files from the moment that it is made."""

    def __init__(self, launch: Launch) -> None:
        self._places: set[Path] = set()
        if not launch.prepared_arm.is_confined:
            self._places = _places_to_watch(launch)
        self._before = self._snapshot()

    def changed_file(self) -> Path | None:
        """Return a file that has been made or changed since, if any has."""
        changed = self._snapshot().items() - self._before.items()
        return min((file for file, _ in changed), default=None)

    def _snapshot(self) -> dict[Path, tuple[int, int]]:
        """Return the time and size of each watched file, and of each file in a watched folder."""
        states = {}
        for place in self._places:
            with suppress(OSError):
                for file in list(place.iterdir()) if place.is_dir() else [place]:
                    is_harmless = file.suffix in _HARMLESS_SUFFIXES or file.name.startswith(".")
                    if not is_harmless and file.is_file():
                        status = file.stat()
                        states[file] = (status.st_mtime_ns, status.st_size)
        return states


def _places_to_watch(launch: Launch) -> set[Path]:
    programs = [*launch.arm.commands, *launch.prepared_arm.wrapped_commands]
    places = set()
    for server in launch.all_servers.values():
        programs.append(server.command or "")
        for path in paths_named_by(server):
            places.add(path.parent if path.suffix in SCRIPT_SUFFIXES else path)
    for name in programs:
        program = shutil.which(name, path=launch.prepared_arm.search_path)
        if program:
            places.add(Path(os.path.realpath(program)).parent)
    unwatched = (*bubblewrap.SYSTEM, launch.folder.root)
    return {place for place in places if not any(map(place.is_relative_to, unwatched))}
