"""A recorded run, and standing in for its model: making its calls again, until one now fails."""

import time
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._util.text import one_line
from ..agents.hooks import ADAPTERS, Hooks
from ..agents.launch import Launch
from ..model.script import ArmName, Repeat, Reply
from ..records.base import SetupError
from ..records.result import Result, TrialKey
from ..records.tools import Definition
from ..records.transcript import ToolCall, Transcript, saved_output_in
from ..scoring.shell_syntax import commands_anywhere
from ..scoring.tool_names import (
    has_failed,
    leaves,
    mcp_tool_name,
    names_no_such_tool,
    read_backs,
    tools_used_by,
    written_in,
)
from ..store.run_folder import RunFolder, Slot
from ..store.transcripts import Lines
from .ids import Ids

# These need a model, or only serve one. The calls within a subagent or a script are still played.
_NOT_PLAYED = {
    *("Agent", "Task", "Script", "WebFetch", "WebSearch", "AskUserQuestion"),
    *("ToolSearch", "Skill", "TodoWrite"),
}
POLLING_PAUSE_SECONDS = 1.5
_QUOTE_LIMIT = 200


@dataclass(frozen=True)
class RecordedTrial:
    """One passed trial of a live run, with what its model was told about the tool."""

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

    Its `trials` are those that passed, in an arm that is meant to pass.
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


class Playback:
    """One replay of a live `trial`, whose transcript is `recorded`. `play` is the script."""

    def __init__(self, trial: RecordedTrial, recorded: Transcript, launch: Launch) -> None:
        self.recorded = recorded
        self.trial = trial
        self._surface = launch.surface
        self._workdir = launch.workdir
        stream = Lines(trial.slot.transcript)
        self._ids = Ids(stream, launch.folder.root, launch.env, self._arguments_to_the_tool())
        self._ids.note_known(launch.prompt)
        for each in trial.definitions:
            self._ids.note_known(f"{each.description} {each.text} {each.arguments}")
        self._ids.learn(trial.slot.read_prompt(), launch.prompt)
        self._times_made = Counter((call.name, call.request) for call in recorded.tool_calls)
        self._savers = read_backs(recorded.tool_calls)
        # These two are by the index of the recorded call.
        self._played: dict[int, ToolCall] = {}
        self._replies: dict[int, Reply] = {}
        self._problem: str | None = None

    def play(self, prompt: str, arm: ArmName) -> Generator[Repeat, Reply, str]:
        """Yield each call, and return the answer. Stop at the first call that now fails."""
        for index, call in enumerate(self.recorded.tool_calls):
            if is_playable(call):
                yield from self._play_call(index, call)
            if self._problem:
                return "The replay stopped."
        return str(self._ids.carry(self.recorded.answer))

    def _play_call(self, index: int, call: ToolCall) -> Generator[Repeat, Reply, None]:
        if self.is_needless(index):
            self._ids.learn(call.result or "", self._replies[self._savers[index]].text)
            return
        self._ids.note_known(written_in(call))
        fields = self._ids.carry(call.model_dump(include={"input", "command", "cwd"}))
        for each in self._with_content(call.model_copy(update=fields)):
            self._pause_if_polling(index)
            self._played[index] = each
            reply = self._replies[index] = yield Repeat(each)
            today = call.model_copy(update={"result": reply.text, "is_error": reply.is_error})
            self._problem = self._new_failure(index, today)
            if self._problem:
                return
            old_path = saved_output_in(call.result or "")
            new_path = saved_output_in(reply.text)
            if old_path and new_path:
                self._ids.add_path(old_path, new_path)
            self._ids.learn(call.result or "", reply.text)

    def handles(self) -> dict[str, str]:
        return self._ids.handles()

    def is_needless(self, index: int) -> bool:
        """Say whether a call read back a saved reply, and today that reply was not saved."""
        saver = self._savers.get(index)
        if saver is None or saver not in self._replies:
            return False
        return saved_output_in(self._replies[saver].text) is None

    def _with_content(self, call: ToolCall) -> list[ToolCall]:
        """Return the calls that stand for this one.

        Codex does not record a patch, only its files. Those are written as the trial left them.
        """
        if call.own_name != "apply_patch" or "changes" not in call.input:
            return [call]
        writes = []
        for change in call.input["changes"]:
            if change.get("kind") == "delete":
                continue
            path = Path(change["path"])
            content = self._ids.carry(self._kept_text(path))
            writes.append(
                call.model_copy(update={"input": {"path": str(path), "content": content}})
            )
        return writes

    def _kept_text(self, path: Path) -> str:
        """Read a file of the working folder as the live trial left it."""
        folder = self.trial.slot.files
        if path.is_relative_to(self._workdir):
            kept = (folder / path.relative_to(self._workdir)).resolve()
            if kept.is_relative_to(folder) and kept.is_file():
                return kept.read_text("utf-8", "replace")
        raise SetupError(f"Codex does not record its patches, and {folder} lacks {path.name}")

    def _pause_if_polling(self, index: int) -> None:
        """Wait a little before a call that the model made more than once, to see things change.

        A model takes seconds for each turn, in which a page can load or a program can start.
        """
        call = self.recorded.tool_calls[index]
        if self._times_made[call.name, call.request] > 1:
            time.sleep(POLLING_PAUSE_SECONDS)

    def _arguments_to_the_tool(self) -> set[str]:
        arguments: set[str] = set()
        for call in self.recorded.tool_calls:
            if not tools_used_by(call, self._surface):
                continue
            if call.command is None:
                arguments.update(text for _, text in leaves(call.input))
            for words in commands_anywhere(call.command or ""):
                if words and words[0].text in self._surface.commands:
                    arguments.update(word.text.rpartition("=")[2] for word in words[1:])
        return arguments

    def name_of(self, index: int) -> str:
        """Name a recorded call, for a message."""
        call = self.recorded.tool_calls[index]
        quote = call.command or f"{mcp_tool_name(call.name, self._surface)} {call.request}"
        return f"recorded call {index + 1} ({one_line(quote, _QUOTE_LIMIT)})"

    def _new_failure(self, index: int, today: ToolCall) -> str | None:
        """Describe a call's failure, if it had worked."""
        if _went_wrong(self.recorded.tool_calls[index]) or not _went_wrong(today):
            return None
        error = one_line(" ".join((today.result or "").split()), _QUOTE_LIMIT)
        return f"{self.name_of(index)} worked, and now fails: {error}"

    def places_in(self, transcript: Transcript) -> dict[int, int]:
        """Return where each call that was played is in today's transcript, by its recorded index.

        Today's also has the calls that load the skill and the schemas.
        """
        places = {}
        remaining = iter(enumerate(transcript.tool_calls))
        for index, played in self._played.items():
            for place, call in remaining:
                if call.name == played.name and (call.skill is None) == (played.skill is None):
                    places[index] = place
                    break
        return places

    def failure(self, transcript: Transcript) -> str | None:
        """Say which call fails the replay, if any does. `transcript` is today's."""
        # An agent does not always tell its model that a call has failed, but its stream does.
        for index, place in self.places_in(transcript).items():
            failure = self._new_failure(index, transcript.tool_calls[place])
            if failure:
                return failure
        return self._problem


def is_playable(call: ToolCall) -> bool:
    """Say whether a recorded call reached a tool, and can do so without a model."""
    return not (call.refused or call.result is None or call.name in _NOT_PLAYED)


def are_measured(definitions: Sequence[Definition]) -> bool:
    """Say whether more than the names of the definitions was recorded."""
    return bool(definitions) and all(each.start_tokens is not None for each in definitions)


def _went_wrong(call: ToolCall) -> bool:
    return has_failed(call) or names_no_such_tool(call)
