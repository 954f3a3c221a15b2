"""The controller's end of the channel."""

import os
from functools import cached_property
from typing import Any

import pytest

from _clivsmcp_session import shared_folder

from ...records.base import SetupError
from ...records.result import Result, TrialKey
from ...run.registration import RunRegistration, register_runs
from ...run.session_state import SessionStateFile
from ...run.store_client import LocalStoreClient
from ...run.stored_plugins import stored_hooks
from ...store.run_folder import RunFolder, Slot
from ...trial.faults import describe_exception
from ..options import Options

Request = tuple[str, tuple[Any, ...]]


def serve_worker(config: pytest.Config, channel: Any, first_request: Request) -> None:
    """Answer one remote worker's requests until it is gone."""
    server = _WorkerServer(config)
    request = first_request
    try:
        while True:
            channel.send(server.answer(request))
            request = channel.receive()
    except (EOFError, OSError):
        server.release(was_withdrawn=False)


class _WorkerServer:
    """Does on the controller's disk what one `RemoteStoreClient` asks. Records travel as JSON."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._state_file = SessionStateFile(shared_folder(config))
        self._runs_by_scratch_folder: dict[str, RunFolder] = {}
        self._current_slot: Slot | None = None
        self._attempt_has_begun = False

    def answer(self, request: Request) -> tuple[str, object]:
        """Call the requested method, and return the reply to send."""
        method, arguments = request
        try:
            return "value", getattr(self, method)(*arguments)
        except OSError as error:
            return "os", (error.errno, f"{error.strerror}, on the controller")
        except Exception as error:  # without a reply, the worker would wait for ever
            return "setup", describe_exception(error)

    @cached_property
    def _store_client(self) -> LocalStoreClient:
        """Made on first use, since it reads what `register` writes."""
        return LocalStoreClient(self._state_file)

    @property
    def _slot(self) -> Slot:
        assert self._current_slot is not None
        return self._current_slot

    def register(self, workers_root: str, texts: list[str]) -> None:
        """Translate the worker's paths into ours, and add its trials to the runs."""
        options = Options.of(self._config)
        registrations = [RunRegistration.model_validate_json(text) for text in texts]
        for registration in registrations:
            experiment = registration.experiment
            if experiment.is_relative_to(workers_root):
                experiment = self._config.rootpath / experiment.relative_to(workers_root)
            if not experiment.is_dir():
                raise SetupError(f"a worker has an experiment that is not here: {experiment}")
            run = options.run_of(experiment)
            self._runs_by_scratch_folder[str(registration.run)] = run
            registration.experiment = experiment
            registration.run = run.path
        with self._state_file.edit() as state:
            register_runs(self._state_file, state, registrations)

    def wait_for_turn(self, scratch_folder: str, arm: str, task: str, number: int) -> None:
        """Make this trial the one that the later requests are about, and wait for its turn."""
        run = self._runs_by_scratch_folder[scratch_folder]
        self._current_slot = run.slot(TrialKey(arm, task, number))
        self._store_client.wait_for_turn(self._slot)

    def claim(self) -> tuple[str | None, str | None]:
        """Return the stored result and the reason to skip the trial. At most one is set."""
        run = RunFolder(self._slot.run)
        settings = run.settings()
        surface = settings.arms[self._slot.key.arm].surface
        found = self._store_client.claim(self._slot, surface, stored_hooks(run, settings))
        if isinstance(found, Result):
            return found.model_dump_json(), None
        return None, found

    def begin(self, pending: str) -> None:
        self._slot.archive()
        self._slot.write_pending(Result.model_validate_json(pending))
        self._attempt_has_begun = True

    def write_chunk(self, name: bytes, position: int, chunk: bytes) -> None:
        """Write part of a file in the run's folder. Position 0 starts the file afresh."""
        path = self._slot.run / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = "wb" if position == 0 else "r+b"
        with path.open(mode) as file:
            file.seek(position)
            file.write(chunk)

    def spend(self, dollars: float) -> str | None:
        return self._store_client.spend(self._slot, dollars)

    def secure(self, result: str) -> None:
        self._store_client.secure(self._slot, Result.model_validate_json(result))

    def store(self, result: str) -> None:
        self._store_client.store(self._slot, Result.model_validate_json(result))

    def count_result(self, result: str, fatal: bool) -> str | None:
        return self._store_client.count_result(Result.model_validate_json(result), fatal=fatal)

    def stop(self, reason: str) -> None:
        self._store_client.stop(reason)

    def release(self, was_withdrawn: bool) -> None:
        """Unlock the current trial, if any. A withdrawn attempt leaves no pending result."""
        slot = self._current_slot
        if slot is None:
            return
        if was_withdrawn and self._attempt_has_begun:
            slot.pending.unlink(missing_ok=True)
        self._current_slot = None
        self._attempt_has_begun = False
        self._store_client.release(slot)
