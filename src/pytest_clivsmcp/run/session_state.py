"""The state that the controller and workers of one pytest command share, in a temporary folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from .._util.locks import locked
from ..records.result import Agent, FirstRequest, TrialKey
from ..records.tools import Definition
from ..store.run_folder import Slot, write_atomically


class PreparedRun(BaseModel):
    """A run that this command adds to, and whether it stops once the verdict is in."""

    path: Path
    until_decided: bool


class PreparedAgent(BaseModel):
    """What the first worker learned about the agent, from its `Readiness`.

    Only a replay has `definitions`, since every trial reads the file that holds this.
    """

    agent: Agent
    deny_rules: bool
    tool_search: bool
    first_requests: dict[str, FirstRequest]
    definitions: dict[str, list[Definition]] = {}


class RoundProgress(BaseModel):
    """How far a run under --clivsmcp-until-decided has got.

    Attributes:
        running: The names of the trials that are under way.
        ended: The names of those that are over.
        skipped: The tasks that have skipped themselves, by arm.
        last_tested: The last round after which the results were tested for a verdict.
        decided_after: The round that gave a verdict, if one has.
    """

    running: set[str] = set()
    ended: set[str] = set()
    skipped: dict[str, set[str]] = {}
    last_tested: int = 0
    decided_after: int | None = None


class SessionState(BaseModel):
    """The content of the state file.

    Attributes:
        problem: Why the first worker refused to start, if it did.
        agents: The agents that this machine has prepared, one for each experiment.
        runs: The runs, by their experiment's folder.
        header: Lines to show before the first trial.
        total: The number of trials in the command.
        spent: The known dollars of the live attempts that this command has stored.
        working_arms: The arms that are expected to pass, each as "EXPERIMENT ARM".
        stop: Why no further trial may start, once that is so.
        errors_in_a_row: The current streaks of errors: for each arm, and for all together.
        rounds: The progress of each run that stops at a verdict, by its folder.
    """

    problem: str | None = None
    agents: list[PreparedAgent] = []
    runs: dict[str, PreparedRun] = {}
    header: list[str] = []
    total: int = 0
    budget: float | None = None
    spent: float = 0.0
    working_arms: list[str] = []
    stop: str | None = None
    errors_in_a_row: dict[str, int] = {}
    rounds: dict[str, RoundProgress] = {}


class SessionStateFile:
    """Reads and edits the `SessionState` in a folder. Each process has its own such object."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.folder = folder
        self._file = folder / "state.json"
        self._lock_file = folder / "lock"
        self._slots_file = folder / "slots.json"
        self._last_content = b""
        self._last_state = SessionState()

    def lock(self) -> AbstractContextManager[bool]:
        """Keep the other processes from changing anything in the folder."""
        return locked(self._lock_file)

    def read(self) -> SessionState:
        """Return the state, which the caller must not change: `edit` is for that."""
        try:
            content = self._file.read_bytes()
        except FileNotFoundError:
            return self._last_state
        # This is called before every trial, so the file is parsed only when it has changed.
        if content != self._last_content:
            self._last_state = SessionState.model_validate_json(content)
            self._last_content = content
        return self._last_state

    @contextmanager
    def edit(self) -> Iterator[SessionState]:
        """Yield the state under the lock, and then write it if it was changed."""
        with self.lock():
            before = self.read()
            state = before.model_copy(deep=True)
            yield state
            if state != before:
                write_atomically(self._file, [state.model_dump_json().encode()], durable=False)

    def write_slots(self, places: Mapping[str, tuple[Path, TrialKey]]) -> None:
        """Record the run and trial of each node id, for the controller, which collects no tests."""
        self._slots_file.write_text(json.dumps(places, default=str))

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Where each trial is stored, by pytest's node id."""
        slots = {}
        for node_id, (run, key) in json.loads(self._slots_file.read_bytes()).items():
            slots[node_id] = Slot(Path(run), TrialKey(*key))
        return slots
