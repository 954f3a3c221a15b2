"""The little state that the controller and workers of one pytest command share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pytest
from pydantic import BaseModel

from _clivsmcp_entry import shared_folder

from ..records.result import Agent, FirstRequest, TrialKey
from ..sandbox.locks import locked
from ..store.run_folder import Slot


class PreparedRun(BaseModel):
    path: Path
    until_decided: bool


class PreparedAgent(BaseModel):
    agent: Agent
    deny_rules: bool
    tool_search: bool
    first_requests: dict[str, FirstRequest]


class Rounds(BaseModel):
    """One run under the stop rule: its trials by name, the last round looked at, and the one
    that decided."""

    running: set[str] = set()
    ended: set[str] = set()
    looked: int = 0
    decided: int | None = None


class State(BaseModel):
    """`runs` is keyed by the experiment's folder. `problem` is why preparation refused them.
    `agents` are those that this machine has prepared, one for each experiment.

    `stop` is why no further trial may start. `errors_in_a_row` is by arm, and under "" for all.
    """

    problem: str | None = None
    agents: list[PreparedAgent] = []
    runs: dict[str, PreparedRun] = {}
    header: list[str] = []
    total: int = 0
    budget: float | None = None
    working_arms: list[str] = []
    stop: str | None = None
    errors_in_a_row: dict[str, int] = {}
    rounds: dict[str, Rounds] = {}


class Shared:
    def __init__(self, config: pytest.Config) -> None:
        self.folder = shared_folder(config)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._file = self.folder / "state.json"
        self._lock = self.folder / "lock"
        self._latest = b"", State()

    def lock(self) -> AbstractContextManager[bool]:
        return locked(self._lock)

    def name_slots(self, slots: Mapping[str, tuple[Path, TrialKey]]) -> None:
        """Record each item's run and trial, since the controller collects no items."""
        (self.folder / "slots.json").write_text(json.dumps(slots, default=str))

    @cached_property
    def slots(self) -> dict[str, Slot]:
        named = json.loads((self.folder / "slots.json").read_bytes())
        return {node: Slot(Path(run), TrialKey(*key)) for node, (run, key) in named.items()}

    def read(self) -> State:
        """For looking at: it is asked for before each trial, so it is parsed only when changed."""
        with suppress(FileNotFoundError):
            if (content := self._file.read_bytes()) != self._latest[0]:
                self._latest = content, State.model_validate_json(content)
        return self._latest[1]

    @contextmanager
    def edit(self) -> Iterator[State]:
        with self.lock():
            before = self.read()
            state = before.model_copy(deep=True)
            yield state
            if state != before:
                draft = self._file.with_suffix(".draft")
                draft.write_text(state.model_dump_json(), "utf-8")
                draft.replace(self._file)
