"""Workers that share no disk with the controller.

Such a worker runs trials in a scratch folder. Its client sends each step over a channel to a
server thread in the controller, which does it on the controller's disk. So there is still one
store, one budget and one stop rule.

A request is a method's name and its arguments. A reply is a kind and a value: "value" with what
the method returned, "os" with the number and text of an OSError, or "setup" with any other error.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_session import SESSION, shared_folder

from ..agents.hooks import Hooks
from ..records.base import SetupError
from ..records.result import Result, TrialKey
from ..records.surface import Surface
from ..run.faults import describe_exception
from ..run.limits import Hold, LocalStoreClient
from ..run.loading import stored_hooks
from ..run.session_state import SessionStateFile
from ..run.start import RunRegistration, register_runs
from ..sandbox.ledger import CleanupAction, LedgerEntry
from ..store.kept import files_in
from ..store.run_folder import RunFolder, Slot
from .options import read_options

_CHUNK_BYTES = 4 * 2**20
_UPLOAD_INTERVAL_SECONDS = 0.25

Request = tuple[str, tuple[Any, ...]]


class RemoteStoreClient:
    """The `StoreClient` of a remote worker. Its slots are in a scratch folder."""

    def __init__(self, config: pytest.Config, channel: Any) -> None:
        self._root = config.rootpath
        self._channel = channel
        # The uploading thread uses the channel too.
        self._channel_lock = threading.Lock()
        self._background_upload = ExitStack()
        self._bytes_sent: dict[Path, int] = {}
        self._scratch = shared_folder(config).resolve()
        removal = CleanupAction(
            owner=config.stash[SESSION], since=time.time(), folder=self._scratch
        )
        entry = LedgerEntry.open(removal)

        def remove_scratch() -> None:
            entry.settle()

        config.add_cleanup(remove_scratch)
        self._scratch.mkdir(mode=0o700, exist_ok=True)

    def scratch_run(self, number: int, run: RunFolder) -> RunFolder:
        """Return a scratch folder with the run's name. `number` keeps the experiments apart."""
        return RunFolder(self._scratch / str(number) / run.path.name)

    def register(self, registrations: list[RunRegistration]) -> None:
        """Have the controller add these trials to the real runs."""
        texts = [registration.model_dump_json() for registration in registrations]
        self._call("register", str(self._root), texts)

    def wait_for_turn(self, slot: Slot) -> None:
        self._call("wait_for_turn", str(slot.run), *slot.key)

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | Hold | None:
        stored, hold = self._call("claim")
        if stored:
            return Result.model_validate_json(stored)
        return Hold(*hold) if hold else None

    def begin(self, slot: Slot) -> None:
        self._bytes_sent.clear()
        self._call("begin", slot.pending.read_text("utf-8").rstrip())
        self._background_upload.enter_context(self._uploading_transcript(slot))

    def spend(self, slot: Slot, dollars: float) -> str | None:
        reason_to_stop: str | None = self._call("spend", dollars)
        return reason_to_stop

    def write_pending(self, slot: Slot, result: Result) -> None:
        self._background_upload.close()
        for file in (slot.prompt, slot.transcript):
            self._upload(slot, file)
        self._call("write_pending", result.model_dump_json())

    def store(self, slot: Slot, result: Result) -> None:
        self._background_upload.close()
        for file in (slot.prompt, slot.transcript, slot.stderr, *files_in(slot.files)):
            self._upload(slot, file)
        self._call("store", result.model_dump_json())

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        reason_to_stop: str | None = self._call("count_result", result.model_dump_json(), fatal)
        return reason_to_stop

    def stop(self, reason: str) -> None:
        self._call("stop", reason)

    def release(self, slot: Slot) -> None:
        self._background_upload.close()
        was_withdrawn = not slot.pending.exists()
        self._call("release", was_withdrawn)
        slot.discard()

    def _call(self, method: str, *arguments: object) -> Any:
        """Call a method of the controller's `_WorkerServer`, and raise here what it raised."""
        try:
            with self._channel_lock:
                self._channel.send((method, arguments))
                kind, value = self._channel.receive()
        except EOFError:
            raise OSError(0, "the controller is gone") from None
        if kind == "os":
            raise OSError(*value)
        if kind == "setup":
            raise SetupError(value)
        return value

    @contextmanager
    def _uploading_transcript(self, slot: Slot) -> Iterator[None]:
        """Send the transcript as it grows, so that its tokens count even if this worker is lost."""
        done = threading.Event()

        def upload_until_done() -> None:
            while not done.wait(_UPLOAD_INTERVAL_SECONDS):
                with suppress(OSError):  # `store` meets the error again, and reports it
                    self._upload(slot, slot.prompt)
                    self._upload(slot, slot.transcript)

        thread = threading.Thread(target=upload_until_done, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _upload(self, slot: Slot, path: Path) -> None:
        """Send the part of a file that has not been sent yet."""
        if not path.exists():
            return
        name = bytes(path.relative_to(slot.run))
        with path.open("rb") as file:
            file.seek(self._bytes_sent.get(path, 0))
            while True:
                position = file.tell()
                chunk = file.read(_CHUNK_BYTES)
                # An empty file is sent once, so that it exists on the controller too.
                if not chunk and path in self._bytes_sent:
                    return
                self._call("write_chunk", name, position, chunk)
                self._bytes_sent[path] = file.tell()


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
        options = read_options(self._config)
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

    def claim(self) -> tuple[str | None, tuple[object, ...] | None]:
        """Return the stored result and the `Hold`, as plain values. At most one is set."""
        run = RunFolder(self._slot.run)
        settings = run.settings()
        surface = settings.arms[self._slot.key.arm].surface
        found = self._store_client.claim(self._slot, surface, stored_hooks(run, settings))
        if isinstance(found, Result):
            return found.model_dump_json(), None
        return None, tuple(found) if found else None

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

    def write_pending(self, result: str) -> None:
        self._store_client.write_pending(self._slot, Result.model_validate_json(result))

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
