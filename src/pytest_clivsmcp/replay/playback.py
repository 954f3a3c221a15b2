"""Standing in for the model with a recorded trial's calls, and noticing where today's differ."""

import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path

from .._util.text import one_line
from ..agents.launch import Launch
from ..agents.rehearsal.actions import ArmName, Repeat, Reply
from ..records.base import SetupError
from ..records.transcript import ToolCall, Transcript, saved_output_in
from ..scoring.tool_names import (
    has_failed,
    mcp_tool_name,
    names_no_such_tool,
    read_backs,
    tools_used_by,
)
from ..scoring.words import plain_words, written_in
from ..store.redaction import map_strings
from ..store.transcripts import Lines
from .attempts import AttemptMap
from .recording import RecordedTrial
from .replies import ReplyChange
from .reply_text import ReplyText
from .rewriting import Rewriter
from .values import Source, TakenValues, ValueLost

# These need a model, or only serve one. What a subagent or a script called is recorded too.
_NOT_PLAYED = {
    *("Agent", "Task", "Script", "WebFetch", "WebSearch", "AskUserQuestion"),
    *("ToolSearch", "Skill", "TodoWrite"),
}
POLLING_PAUSE_SECONDS = 1.5
_MOST_NOTES = 4
_QUOTE_LIMIT = 200


class Playback:
    """One replay of one trial. `play` is the script for the scripted model.

    Attributes:
        trial: The live trial.
        recorded: Its transcript.
    """

    def __init__(self, trial: RecordedTrial, recorded: Transcript, launch: Launch) -> None:
        self.recorded = recorded
        self.trial = trial
        self._surface = launch.surface
        self._workdir = launch.workdir
        old_prompt = trial.slot.read_prompt()
        self._attempts = AttemptMap(
            Lines(trial.slot.transcript),
            (old_prompt, launch.prompt),
            launch.folder.root,
            launch.env,
        )
        prompt_words = plain_words(self._attempts.to_today(old_prompt))
        self._values = TakenValues(prompt_words, self._handles())
        self._rewriter = Rewriter(self._values, self._surface, self._taught_words())
        self._times_made = Counter((call.name, call.request) for call in recorded.tool_calls)
        self._savers = read_backs(recorded.tool_calls)
        # These two are by the index of the recorded call.
        self._played: dict[int, ToolCall] = {}
        self._replies: dict[int, Reply] = {}
        self._problem: str | None = None

    def play(self, prompt: str, arm: ArmName) -> Generator[Repeat, Reply, str]:
        """Yield each call, and return the answer. Stop at the first thing that goes wrong."""
        try:
            for index, call in enumerate(self.recorded.tool_calls):
                if _is_playable(call):
                    yield from self._play_call(index, self._in_this_attempt(call))
                if self._problem:
                    break
            else:
                answer = self._attempts.to_today(self.recorded.answer)
                return self._rewriter.answer(answer, len(self.recorded.turns))
        except ValueLost as lost:
            self._problem = str(lost)
        return "The replay stopped."

    def _play_call(self, index: int, call: ToolCall) -> Generator[Repeat, Reply, None]:
        """Make one call, and note how its reply compares with the recorded one."""
        if self.is_needless(index):
            self._add_source(index, call, self._replies[self._savers[index]])
            return
        for each in self._with_content(call):
            self._pause_if_polling(index)
            self._played[index] = self._rewriter.call(each)
            reply = yield Repeat(self._played[index])
            today = call.model_copy(update={"result": reply.text, "is_error": reply.is_error})
            self._problem = self._new_failure(index, today)
            if self._problem:
                return
            self._add_source(index, each, reply)

    def _add_source(self, index: int, call: ToolCall, reply: Reply) -> None:
        """Note a reply from which the model may have taken values."""
        self._replies[index] = reply
        old_path = saved_output_in(call.result or "")
        new_path = saved_output_in(reply.text)
        if old_path and new_path:
            self._attempts.add_saved_output(old_path, new_path)
        name = self._name_of(index)
        if new_path and not old_path:
            name += " is now so long that the agent saves it to a file, and"
        has_line_numbers = call.name == "Read"
        old_text = self._attempts.to_today(call.result or "")
        change = ReplyChange(
            ReplyText(old_text, has_line_numbers=has_line_numbers),
            ReplyText(reply.text, has_line_numbers=has_line_numbers),
        )
        written = plain_words(written_in(call))
        tool = next(iter(tools_used_by(call, self._surface)), call.name)
        self._values.add_source(Source(name, tool, call.turn, written, change, _went_wrong(call)))

    def is_needless(self, index: int) -> bool:
        """Say whether a call read a saved reply back, which today is short enough to be shown."""
        saver = self._savers.get(index)
        if saver is None or saver not in self._replies:
            return False
        return saved_output_in(self._replies[saver].text) is None

    def _in_this_attempt(self, call: ToolCall) -> ToolCall:
        """Return a recorded call with today's folder, id and ports in all its text."""
        fields = call.model_dump(include={"input", "command", "cwd", "result"})
        return call.model_copy(update=map_strings(fields, self._attempts.to_today))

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
            content = self._attempts.to_today(self._kept_text(path))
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

    def _handles(self) -> set[str]:
        """Return the words that the model wrote in calls to the tool under test."""
        words: set[str] = set()
        for call in self.recorded.tool_calls:
            if tools_used_by(call, self._surface):
                words |= plain_words(written_in(call))
        return words

    def _taught_words(self) -> set[str]:
        """Return the words that the model had from the skill and the tools' definitions."""
        texts = []
        for definition in self.trial.definitions:
            texts += [definition.description, definition.text, str(definition.arguments)]
        return plain_words("\n".join(texts))

    def _name_of(self, index: int) -> str:
        """Name a recorded call, for a message."""
        call = self.recorded.tool_calls[index]
        quote = call.command or f"{mcp_tool_name(call.name, self._surface)} {call.request}"
        return f"recorded call {index + 1} ({one_line(quote, _QUOTE_LIMIT)})"

    def _new_failure(self, index: int, today: ToolCall) -> str | None:
        """Describe a call's failure, if it had worked."""
        if _went_wrong(self.recorded.tool_calls[index]) or not _went_wrong(today):
            return None
        error = one_line(" ".join((today.result or "").split()), _QUOTE_LIMIT)
        failure = f"{self._name_of(index)} worked, and now fails: {error}"
        return "\n".join([failure, *self.notes()])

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

    def notes(self) -> list[str]:
        """Say which values were rewritten, as that may be why a check fails."""
        return [f"note: {note}" for note in self._values.notes()[:_MOST_NOTES]]


def _is_playable(call: ToolCall) -> bool:
    """Say whether a recorded call reached a tool, and can do so without a model."""
    return not (call.refused or call.result is None or call.name in _NOT_PLAYED)


def _went_wrong(call: ToolCall) -> bool:
    return has_failed(call) or names_no_such_tool(call)
