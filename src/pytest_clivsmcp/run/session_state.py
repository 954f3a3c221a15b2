"""The state that the controller and workers of one pytest command share, in a temporary folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from .._util.locks import locked
from ..records.result import Agent, FirstRequest, TrialKey
from ..records.run import RunSettings
from ..records.tools import Definition
from ..store.files import write_atomically
from ..store.run_folder import Slot


class PreparedAgent(BaseModel):
    """What the first worker learned about the agent, from its `Readiness`.

    `definitions` are large and every trial reads this file, so only a replay has them.
    """

    agent: Agent
    deny_rules: bool
    tool_search: bool
    first_requests: dict[str, FirstRequest]
    definitions: dict[str, list[Definition]] = {}


class RunState(BaseModel):
    """A run that this command adds to. The fields after `skipped` serve `until_decided`.

    Attributes:
        skipped: The tasks that have skipped themselves, by arm. run.json gets them at the end.
        running: The names of the trials that are under way.
        ended: The names of those that are over.
        last_tested: The last round after which the results were tested for a verdict.
        decided_after: The round that gave a verdict, if one has.
    """

    until_decided: bool
    skipped: dict[str, set[str]] = {}
    running: set[str] = set()
    ended: set[str] = set()
    last_tested: int = 0
    decided_after: int | None = None

    def add_skipped_to(self, settings: RunSettings) -> RunSettings:
        skipped = dict(settings.skipped)
        for arm, tasks in sorted(self.skipped.items()):
            skipped[arm] = [*skipped.get(arm, ()), *sorted(tasks)]
        return settings.model_copy(update={"skipped": skipped})


class SessionState(BaseModel):
    """The content of the state file.

    Attributes:
        problem: Why the first worker refused to start, if it did.
        agents: The agents that this machine has prepared, one for each experiment.
        header: Lines to show before the first trial.
        total: The number of trials in the command.
        spent: The known dollars of the live attempts that this command has stored.
        working_arms: The arms that are expected to pass, each as "EXPERIMENT ARM".
        stop: Why no further trial may start, once that is so.
        errors_in_a_row: The current streaks of errors: for each arm, and for all together.
    """

    problem: str | None = None
    agents: list[PreparedAgent] = []
    runs: dict[Path, RunState] = {}
    header: list[str] = []
    total: int = 0
    budget: float | None = None
    spent: float = 0.0
    working_arms: list[str] = []
    stop: str | None = None
    errors_in_a_row: dict[str, int] = {}


class SessionStateFile:
    """Reads and edits the `SessionState` in a folder. Each process has its own such object."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._file = folder / "state.json"
        self._lock_file = folder / "lock"
        self._slots_file = folder / "slots.json"
        self._last_content = b""
        self._last_state = SessionState()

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
        with locked(self._lock_file):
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
        places = json.loads(self._slots_file.read_bytes())
        return {node: Slot(Path(run), TrialKey(*key)) for node, (run, key) in places.items()}
