"""The remote worker's end of the channel."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_session import shared_folder

from ...agents.hooks import Hooks
from ...records.base import SetupError
from ...records.result import Result
from ...records.surface import Surface
from ...run.registration import RunRegistration
from ...sandbox.ledger import CleanupAction, LedgerEntry
from ...store.kept import files_in
from ...store.run_folder import RunFolder, Slot

_CHUNK_BYTES = 4 * 2**20
_UPLOAD_INTERVAL_SECONDS = 0.25


class RemoteStoreClient:
    """The `StoreClient` of a remote worker. Its slots are in a scratch folder."""

    def __init__(self, config: pytest.Config, channel: Any, session: str) -> None:
        self._root = config.rootpath
        self._channel = channel
        # The uploading thread uses the channel too.
        self._channel_lock = threading.Lock()
        self._background_upload = ExitStack()
        self._bytes_sent: dict[Path, int] = {}
        self._scratch = shared_folder(config).resolve()
        removal = CleanupAction(owner=session, since=time.time(), folder=self._scratch)
        self._scratch_entry = LedgerEntry.open(removal)
        config.add_cleanup(self._remove_scratch)
        self._scratch.mkdir(mode=0o700, exist_ok=True)

    def scratch_runs(self, runs: Mapping[Path, RunFolder]) -> dict[Path, RunFolder]:
        """Return a scratch folder of the same name for each experiment's run."""
        scratch_runs = {}
        for number, (experiment, run) in enumerate(runs.items()):
            scratch_runs[experiment] = RunFolder(self._scratch / str(number) / run.path.name)
        return scratch_runs

    def register(self, registrations: list[RunRegistration]) -> None:
        """Have the controller add these trials to the real runs."""
        texts = [registration.model_dump_json() for registration in registrations]
        self._call("register", str(self._root), texts)

    def wait_for_turn(self, slot: Slot) -> None:
        self._call("wait_for_turn", str(slot.run), *slot.key)

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | str | None:
        reply: tuple[str | None, str | None] = self._call("claim")
        stored, reason_to_skip = reply
        if stored:
            return Result.model_validate_json(stored)
        return reason_to_skip

    def begin(self, slot: Slot) -> None:
        self._bytes_sent.clear()
        self._call("begin", slot.pending.read_text("utf-8").rstrip())
        self._background_upload.enter_context(self._uploading_transcript(slot))

    def spend(self, slot: Slot, dollars: float) -> str | None:
        reason_to_stop: str | None = self._call("spend", dollars)
        return reason_to_stop

    def secure(self, slot: Slot, result: Result) -> None:
        self._background_upload.close()
        for file in (slot.prompt, slot.transcript):
            self._upload(slot, file)
        self._call("secure", result.model_dump_json())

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

    def _remove_scratch(self) -> None:
        self._scratch_entry.settle()
