"""What agents have in common in reading a stream, and in withholding what must not be stored.

A stream is what an agent prints: one JSON event on each line. A reader turns it into a
`Transcript`, which has the same form for every agent. We add events of the type "clivsmcp", with
what the agent tells only elsewhere, so that a stored stream can be read by itself.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .._util.text import one_line
from ..records.surface import Surface
from ..records.transcript import AvailableTools, Tokens, ToolCall, Transcript, Turn
from ..scoring.shell_syntax import NotSimple, simple_commands
from ..store.transcripts import Event, decode_event

# About how many characters of context a picture stands for.
PICTURE_SIZE = 5000

# Some of the fields of a `Transcript`, by name.
TranscriptFields = dict[str, Any]

# How Playwright says that it has no browser.
_NO_BROWSER = re.compile(r"distribution '[\w-]+' is not found|[Ee]xecutable doesn't exist at")
# With one of these options, the agent itself chose the browser that is missing.
_CHOOSES_BROWSER = re.compile("--(?:browser|config)")
# How Claude Code says that it could not run a command whose output belongs in a skill's text.
_SKILL_COMMAND_FAILED = re.compile(r"(?:<tool_use_error>)?Shell command .*?for pattern")
_NO_MONEY = re.compile(
    r"credit balance is too low|API usage limits|insufficient_quota|[Qq]uota exceeded"
)
# A bad key, no credit, no access or no such model: the next trial would meet the same.
_FATAL_STATUSES = (401, 402, 403, 404)

WITHHELD = "[withheld: this call read outside the trial]"

_FILE_READERS = {"Read", "Glob", "Grep", "LS", "NotebookRead"}
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path")
_PATH_IN_COMMAND = re.compile(
    r"(?<![\w:/.~$}-])"  # not the middle of a word, a URL or a longer path
    r"(?:/(?!dev/)|\.\./)"  # it starts with / or ../, but is no device such as /dev/null
    r"""[\w.@+-][^\s'"`;|&<>()]*"""  # and runs up to a space, a quote or a shell operator
)
# A URL that is a whole argument, or is in quotes, may have spaces. Its path ends at ? or #.
_FILE_URL = re.compile(
    r"""(?<![^'"])file://(?:localhost)?(/(?:(?!file://)[^\n'"\\?#])*)"""
    r"""|file://(?:localhost)?(/[^\s'"\\?#]*)"""
)
# How the name of a trial's folder begins. The working folder lies directly inside it.
_TRIAL_FOLDER_MARK = "/cvm-"
# On macOS, /tmp and /var are links into this folder.
_MACOS_PREFIX = "/private"


def own_event(subtype: str, **fields: object) -> str:
    """Return one of our events, as a line of a stream."""
    return json.dumps({"type": "clivsmcp", "subtype": subtype, **fields})


class StreamReader(ABC):
    """Reads one stream, event by event.

    Attributes:
        recognised: An event has shown that the stream is this agent's.
        rejected: An event has shown that it is another agent's, so reading stops.
        model: The agent's main model, as prices name it.
        misread: A malformed event was passed over, so the token counts may be too low.
    """

    def __init__(self) -> None:
        self.recognised = False
        self.rejected = False
        self.model = "unknown"
        self.misread = False

    @classmethod
    def read(cls, lines: Iterable[str]) -> Transcript | None:
        """Return the transcript of a stream, or None if the stream is not this agent's."""
        reader = cls()
        relayed: list[Tokens] = []
        for line in lines:
            event = decode_event(line)
            if not event:
                continue
            try:
                if (event.get("type"), event.get("subtype")) == ("clivsmcp", "relayed"):
                    relayed = [Tokens.model_validate(each) for each in event["requests"]]
                else:
                    reader.take(event)
            except (AttributeError, KeyError, TypeError, ValueError):
                reader.misread = True
            if reader.rejected:
                return None
        if not reader.recognised:
            return None
        return _with_relayed(reader.transcript(), relayed, reader.model)

    @abstractmethod
    def take(self, event: Event) -> None:
        """Note what one event says. If it is malformed, this may simply raise."""

    @abstractmethod
    def transcript(self) -> Transcript:
        """Return the transcript of the events taken so far."""


def _with_relayed(transcript: Transcript, requests: list[Tokens], main_model: str) -> Transcript:
    """Add what passed the relay and the agent did not count, such as a request that was cut off."""
    turns = transcript.turns
    told = [turn.tokens.context for turn in turns]
    # If the agent's turns are the first of these requests, the later ones are turns that it missed.
    if len(requests) > len(told) and told == [each.context for each in requests[: len(told)]]:
        turns = turns + [Turn(model=main_model, tokens=each) for each in requests[len(told) :]]
        transcript = transcript.model_copy(update={"turns": turns, "counts_turns": True})
    relayed = Tokens.sum(requests)
    own = transcript.tokens or Tokens(exact=False)
    if relayed.total <= own.total:
        return transcript
    total = relayed if own.exact else relayed.inexact()
    models = dict(transcript.models)
    main_model = max(models, key=lambda model: models[model].total, default=main_model)
    others = Tokens.sum(tokens for model, tokens in models.items() if model != main_model)
    models[main_model] = total.beyond(others).model_copy(update={"exact": total.exact})
    return transcript.model_copy(update={"tokens": total, "models": models})


class AnnotatedStreamReader(StreamReader):
    """Reads a stream to which our runner has added events of its own.

    Attributes:
        start: Our `start` event. It is empty if our runner did not record the stream.
        reported_ending: How the stream ends, by the agent's own events so far.
    """

    agent: str

    def __init__(self) -> None:
        super().__init__()
        self.start: Event = {}
        self.reported_ending: TranscriptFields = {}
        self._available_tools: AvailableTools | None = None
        self._stopped_at_limit = False

    def take(self, event: Event) -> None:
        match event:
            case {"type": "clivsmcp", "subtype": "start"}:
                if event.get("agent") == self.agent:
                    self.start = event
                    self.model = str(event.get("model", self.model))
                    self.recognised = True
                else:
                    self.rejected = True
            case {"type": "clivsmcp", "subtype": "offer"}:
                self._available_tools = AvailableTools.model_validate(event)
            case {"type": "clivsmcp", "subtype": "limit"}:
                self._stopped_at_limit = True
            case _:
                self.take_specific(event)

    @abstractmethod
    def take_specific(self, event: Event) -> None:
        """Note an event of a kind that only this agent's streams have."""

    def ending_fields(self) -> TranscriptFields:
        """Return how the stream ends. If we stopped the agent, its own word does not count."""
        if self._stopped_at_limit:
            return {"ending": "limit"}
        return self.reported_ending

    def build_transcript(self, calls: list[ToolCall], **fields: object) -> Transcript:
        """Return a transcript with these calls and fields. The ending's fields override them."""
        return Transcript.model_validate(
            {
                "tool_calls": calls,
                "available_tools": self._available_tools,
                "error": first_tool_fault(calls),
                **fields,
                **self.ending_fields(),
            }
        )


def first_tool_fault(calls: Iterable[ToolCall]) -> str | None:
    """Describe the first failure of a call that was the set-up's doing, if there is one."""
    for call in calls:
        if not call.is_error or call.refused:
            continue
        result = call.result or ""
        if call.skill and _SKILL_COMMAND_FAILED.match(result):
            return f"the skill {call.skill} cannot load: {one_line(result, 300)}"
        if _NO_BROWSER.search(result) and not _CHOOSES_BROWSER.search(call.request):
            return (
                "the tool found no browser: set `browser = true` in experiment.toml "
                "and run `clivsmcp setup`"
            )
    return None


def api_failure(agent: str, status: int | None, message: str) -> TranscriptFields:
    source = f"the API answered {status}" if status else agent
    fatal = status in _FATAL_STATUSES or bool(_NO_MONEY.search(message))
    return {"ending": "error", "error": f"{source}: {one_line(message, 300)}", "fatal": fatal}


def with_result(
    call: ToolCall, text: str, *, failed: bool, pictures: Sequence[str] = ()
) -> ToolCall:
    size = len(text) + len(pictures) * PICTURE_SIZE
    return call.model_copy(
        update={"result": text, "result_size": size, "is_error": failed, "pictures": list(pictures)}
    )


class StreamScrubber(ABC):
    """Withholds the output of calls whose arguments name a file outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._cli_commands = set(surface.commands)
        self._cwd = Path("/")
        self._root = Path("/")

    @abstractmethod
    def __call__(self, event: Event) -> Event | None:
        """Return the event as it may be stored, or None if it may not."""

    def start_in(self, cwd: str) -> None:
        """Note the agent's working folder, from which the trial's folder follows."""
        self._cwd = Path(cwd)
        self._root = self._cwd.parent if _TRIAL_FOLDER_MARK in cwd else self._cwd

    def reads_outside(self, call: ToolCall) -> bool:
        return any(self._is_outside(path) for path in self._paths(call))

    def _paths(self, call: ToolCall) -> Iterator[str]:
        yield from _paths_in_file_urls(call.input)
        if call.name in _FILE_READERS:
            keys = (*_PATH_KEYS, "pattern") if call.name == "Glob" else _PATH_KEYS
            yield from (str(call.input[key]) for key in keys if key in call.input)
        elif call.command is not None and not self._runs_only_the_cli(call.command):
            for path in _PATH_IN_COMMAND.findall(call.command):
                # /repos/x in an API call is no file: no such top folder exists.
                top_folder = Path(*Path(path).parts[:2])
                if os.path.lexists(top_folder):
                    yield path

    def _runs_only_the_cli(self, command_line: str) -> bool:
        try:
            commands = simple_commands(command_line)
        except NotSimple:
            return False
        return all(each.words and each.words[0].text in self._cli_commands for each in commands)

    def _is_outside(self, path: str) -> bool:
        target = os.path.normpath(self._cwd / path).removeprefix(_MACOS_PREFIX)
        root = str(self._root).removeprefix(_MACOS_PREFIX) or "/"
        return path.startswith("~") or not Path(target).is_relative_to(root)


def _paths_in_file_urls(value: object) -> Iterator[str]:
    """Yield the path that each file URL names, anywhere in a JSON value."""
    if isinstance(value, str):
        for url in _FILE_URL.finditer(value):
            yield unquote(url[1] or url[2])
    elif isinstance(value, dict):
        yield from _paths_in_file_urls([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in_file_urls(item)
