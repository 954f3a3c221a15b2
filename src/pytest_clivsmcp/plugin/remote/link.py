"""The worker's end."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_entry import shared_folder

from ...agents.hooks import Hooks
from ...records.base import SetupError
from ...records.result import Result
from ...records.surface import Surface
from ...sandbox.ledger import Debt, Entry
from ...store.kept import files_in
from ...store.run_folder import Slot
from ..enrolment import Enrolment

_CHUNK = 4 * 2**20
_RELAY_SECONDS = 0.25


class RemoteDesk:
    def __init__(self, config: pytest.Config, channel: Any, owner: str) -> None:
        self._root, self._channel = config.rootpath, channel
        self._turn = threading.Lock()
        self._relay = ExitStack()
        self._sent: dict[Path, int] = {}
        self.scratch = shared_folder(config).resolve()
        debt = Debt(owner=owner, since=time.time(), folder=self.scratch)
        self._debt = Entry.open(debt)
        config.add_cleanup(self._close)
        self.scratch.mkdir(mode=0o700, exist_ok=True)

    def _close(self) -> None:
        self._debt.settle()

    def _ask(self, method: str, *arguments: object) -> Any:
        try:
            with self._turn:
                self._channel.send((method, arguments))
                kind, value = self._channel.receive()
        except EOFError:
            raise OSError(0, "the controller is gone") from None
        if kind == "os":
            raise OSError(*value)
        if kind == "setup":
            raise SetupError(value)
        return value

    def enrol(self, entries: list[Enrolment]) -> None:
        self._ask("enrol", str(self._root), [entry.model_dump_json() for entry in entries])

    def enter(self, slot: Slot) -> None:
        self._ask("enter", str(slot.run), *slot.key)

    def claim(
        self, slot: Slot, blank: Result, surface: Surface, hooks: Hooks
    ) -> Result | str | None:
        stored, refusal = self._ask("claim", blank.model_dump_json())
        return Result.model_validate_json(stored) if stored else str(refusal or "") or None

    def begin(self, slot: Slot) -> None:
        self._sent.clear()
        self._ask("begin", slot.pending.read_text("utf-8"))
        self._relay.enter_context(self._relaying(slot))

    @contextmanager
    def _relaying(self, slot: Slot) -> Iterator[None]:
        """The transcript travels as it grows, so a lost worker's tokens are still counted."""
        done = threading.Event()

        def relay() -> None:
            while not done.wait(_RELAY_SECONDS):
                with suppress(OSError):  # `store` meets it again, and says so
                    self._send(slot, slot.prompt, slot.transcript)

        (thread := threading.Thread(target=relay, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _send(self, slot: Slot, *files: Path) -> None:
        for path in filter(Path.exists, files):
            with path.open("rb") as file:
                position = file.seek(self._sent.get(path, 0))
                while (chunk := file.read(_CHUNK)) or path not in self._sent:
                    self._ask("put", bytes(path.relative_to(slot.run)), position, chunk)
                    position = self._sent[path] = file.tell()

    def store(self, slot: Slot, result: Result) -> None:
        self._relay.close()
        self._send(slot, slot.prompt, slot.transcript, slot.stderr, *files_in(slot.files))
        self._ask("store", result.model_dump_json())

    def note(self, result: Result, *, fatal: bool) -> str | None:
        return str(self._ask("note", result.model_dump_json(), fatal) or "") or None

    def stop(self, reason: str) -> None:
        self._ask("stop", reason)

    def leave(self, slot: Slot) -> None:
        self._relay.close()
        # An attempt that was skipped has taken its pending result back.
        self._ask("leave", not slot.pending.exists())
        slot.discard()
