"""The controller's end."""

import os
from functools import cached_property
from typing import Any

import pytest

from ...attempt import describe
from ...records.base import SetupError
from ...records.result import Result, TrialKey
from ...revision import stored_hooks
from ...store.run_folder import RunFolder, Slot, write_record
from ..desk import LocalDesk
from ..enrolment import Enrolment, enrol
from ..options import Options
from ..shared import Shared


def serve(config: pytest.Config, channel: Any, request: tuple[str, tuple[Any, ...]]) -> None:
    """Answer one worker until it is gone."""
    reception = _Reception(config)
    try:
        while True:
            channel.send(reception.answer(*request))
            request = channel.receive()
    except (EOFError, OSError):
        reception.leave(withdrawn=False)


class _Reception:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._shared = config, Shared(config)
        self._runs: dict[str, RunFolder] = {}  # by the worker's scratch folder for each
        self._entered: Slot | None = None
        self._begun = False

    def answer(self, method: str, arguments: tuple[Any, ...]) -> tuple[str, object]:
        try:
            return "value", getattr(self, method)(*arguments)
        except OSError as error:
            return "os", (error.errno, f"{error.strerror}, on the controller")
        except Exception as error:  # or the worker would wait for ever
            return "setup", describe(error)

    @cached_property
    def _desk(self) -> LocalDesk:
        return LocalDesk(self._shared)

    @property
    def _slot(self) -> Slot:
        assert self._entered
        return self._entered

    def enrol(self, root: str, texts: list[str]) -> None:
        entries = list(map(Enrolment.model_validate_json, texts))
        for entry in entries:
            if entry.experiment.is_relative_to(root):
                entry.experiment = self._config.rootpath / entry.experiment.relative_to(root)
            if not entry.experiment.is_dir():
                raise SetupError(f"a worker has an experiment that is not here: {entry.experiment}")
            run = self._runs[str(entry.run)] = Options.of(self._config).run_of(entry.experiment)
            entry.run = run.path
        with self._shared.edit() as state:
            enrol(self._shared, state, entries)

    def enter(self, scratch: str, arm: str, task: str, number: int) -> None:
        self._entered = self._runs[scratch].slot(TrialKey(arm, task, number))
        self._desk.enter(self._entered)

    def claim(self, blank: str) -> tuple[str | None, str | None]:
        settings = (run := RunFolder(self._slot.run)).settings()
        surface, hooks = settings.arms[self._slot.key.arm].surface, stored_hooks(run, settings)
        found = self._desk.claim(self._slot, Result.model_validate_json(blank), surface, hooks)
        return (found.model_dump_json(), None) if isinstance(found, Result) else (None, found)

    def begin(self, pending: str) -> None:
        self._slot.archive()
        write_record(self._slot.pending, Result.model_validate_json(pending), durable=False)
        self._begun = True

    def put(self, name: bytes, position: int, chunk: bytes) -> None:
        path = self._slot.run / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if position else "wb") as file:
            file.seek(position)
            file.write(chunk)

    def store(self, result: str) -> None:
        self._desk.store(self._slot, Result.model_validate_json(result))

    def note(self, result: str, fatal: bool) -> str | None:
        return self._desk.note(Result.model_validate_json(result), fatal=fatal)

    def stop(self, reason: str) -> None:
        self._desk.stop(reason)

    def leave(self, withdrawn: bool) -> None:
        if slot := self._entered:
            if withdrawn and self._begun:
                slot.pending.unlink(missing_ok=True)
            self._entered, self._begun = None, False
            self._desk.leave(slot)
