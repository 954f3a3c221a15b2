"""Reading the passed trials of a live run, so that they can be played again."""

from dataclasses import dataclass
from pathlib import Path

from ..agents.built_in import ADAPTERS
from ..agents.hooks import Hooks
from ..records.base import SetupError
from ..records.result import Result, TrialKey
from ..records.tools import Definition
from ..records.transcript import Transcript
from ..store.run_folder import RunFolder, Slot
from ..store.transcripts import Lines


@dataclass(frozen=True)
class RecordedTrial:
    """One passed trial of a live run.

    Attributes:
        definitions: What its model was told about the tool, as far as that was recorded.
    """

    slot: Slot
    result: Result
    definitions: list[Definition]

    def transcript(self, hooks: Hooks) -> Transcript:
        """Read its transcript. Raise `SetupError` unless it has all that the result counts."""
        transcript = hooks.parse(Lines(self.slot.transcript))
        has_all_calls = len(transcript.tool_calls) >= len(self.result.tool_calls)
        if transcript.ending != "completed" or not has_all_calls:
            raise SetupError(f"{self.slot.transcript} is cut short or damaged: restore it")
        return transcript


class Recording:
    """A stored live run. Making one raises `SetupError` if it cannot be replayed.

    Attributes:
        trials: The trials to replay: those that passed, in an arm that is meant to pass.
    """

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder.open(path)
        self.settings = self.folder.settings()
        if self.settings.mode != "live":
            raise SetupError(f"{path} is a {self.settings.mode}: only a live run can be replayed")
        if not any(adapter.name == self.settings.agent.name for adapter in ADAPTERS):
            raise SetupError(f"{path} was made by a plugin's agent, which cannot replay it")
        results, damaged = self.folder.results()
        if damaged:
            raise SetupError(f"{damaged[0]}: restore it")
        self.trials: dict[TrialKey, RecordedTrial] = {}
        for result in results:
            if result.got_it_right and result.expect == "pass":
                self.trials[result.key] = self._trial_of(result)
        if not self.trials:
            raise SetupError(f"{path} has no passed trial to replay")

    def _trial_of(self, result: Result) -> RecordedTrial:
        slot = self.folder.slot(result.key)
        for file in (slot.transcript, slot.prompt):
            if not file.is_file():
                raise SetupError(f"{file} is missing: a replay needs the run's transcripts/ folder")
        return RecordedTrial(slot, result, self.settings.definitions_for(result))
