"""What an agent did, in terms that belong to no one agent."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import computed_field

from .base import Record

_SAVED_OUTPUT = re.compile(r"saved to:? (/\S+/tool-(?:results|output)/[\w.-]*\w)")
# Claude Code's own words, for a path that was shortened or redacted.
_SAVED_BY_CLAUDE = re.compile(
    r"(?:maximum allowed tokens\. Output has been|B\)\. Full output) saved to:? (\S*[\w/])"
)


def saved_output_in(result: str) -> str | None:
    """Return the file in which the agent put a tool's output that was too long for the model."""
    if "saved to" not in result:  # much faster than the pattern
        return None
    found = _SAVED_OUTPUT.search(result) or _SAVED_BY_CLAUDE.search(result)
    return found[1] if found else None


class Tokens(Record):
    """Token counts of the four kinds that are priced separately.

    Attributes:
        input: Input that was neither read from the cache nor written to it.
        exact: False if the counts are an estimate or a lower bound.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    exact: bool = True

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> int:
        """All four kinds, unweighted."""
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def context(self) -> int:
        """All that was sent to the model, cached or not."""
        return self.input + self.cache_read + self.cache_write

    def inexact(self) -> Self:
        return self.model_copy(update={"exact": False})

    def beyond(self, other: "Tokens") -> "Tokens":
        """Return how many tokens of each kind these have more than the other, if any."""
        return Tokens(
            input=max(0, self.input - other.input),
            output=max(0, self.output - other.output),
            cache_read=max(0, self.cache_read - other.cache_read),
            cache_write=max(0, self.cache_write - other.cache_write),
        )

    @classmethod
    def sum(cls, counts: Iterable["Tokens"]) -> "Tokens":
        """Add up counts. The sum is exact only if they all are."""
        parts = list(counts)
        return cls(
            input=sum(part.input for part in parts),
            output=sum(part.output for part in parts),
            cache_read=sum(part.cache_read for part in parts),
            cache_write=sum(part.cache_write for part in parts),
            exact=all(part.exact for part in parts),
        )


class Turn(Record):
    """One request to the model.

    Attributes:
        text: What the model wrote in reply, apart from its tool calls.
        subagent: Whether it is a subagent's request, which has a context of its own.
        other_input: About how many characters joined the context after it, apart from tools'
            results. The user's next prompt is an example. Only an agent's own log tells this.
    """

    model: str
    tokens: Tokens
    text: str = ""
    subagent: bool = False
    other_input: int = 0


class ToolCall(Record):
    """One use of a tool.

    Attributes:
        name: The tool's name as arms give it, such as "Bash".
        own_name: The agent's own name for the tool, if that is another.
        turn: The index in `Transcript.turns` of the turn that made the call.
        command: The command, if this is a shell call.
        cwd: The folder in which that command ran, if the agent tells.
        skill: The skill's name, if the call loads one.
        loads_schemas: Whether the call loads the schemas of other tools.
        result: What the tool answered. None if the call never returned.
        result_size: About how many characters the call put in the context, including any skill
            text, schema or picture.
        pictures: The type and dimensions of each picture in the answer.
        refused: Whether the agent's program declined to run the call.
        denied: Whether it was refused for want of permission.
        line: The line that has the call, if it was read from an agent's own log.
    """

    name: str
    own_name: str | None = None
    input: dict[str, Any] = {}
    turn: int = 0
    command: str | None = None
    cwd: str | None = None
    skill: str | None = None
    loads_schemas: bool = False
    result: str | None = None
    result_size: int = 0
    pictures: list[str] = []
    is_error: bool = False
    refused: bool = False
    denied: bool = False
    line: int | None = None

    @property
    def request(self) -> str:
        """What was asked for: the shell command, or else the arguments as JSON."""
        if self.command is not None:
            return self.command
        return json.dumps(self.input, ensure_ascii=False)


class AvailableTools(Record):
    """What the agent said that it had when it started.

    Attributes:
        servers: The status of each MCP server, by name.
        fixed: Further tools that cannot be taken from the agent, by its own names.
        lacking: Tools that an arm may name, but for which this agent has no equivalent.
    """

    tools: list[str]
    servers: dict[str, str]
    skills: list[str]
    version: str | None = None
    fixed: list[str] = []
    lacking: list[str] = []


class Transcript(Record):
    """What was read from an agent's output stream.

    Attributes:
        counts_turns: False for a stream that does not tell its requests apart.
        tokens: The total over all models.
        cost_usd: The cost that the agent reported.
        ending: None if the stream stops short. "limit" if the agent ran out of turns or context,
            and "refused" if the model or its provider's safeguards declined to go on.
        error: A fault that was not the agent's doing.
        fatal: Whether the next trial would meet that fault too.
        backing_off: Whether the stream ends while the agent is waiting to retry the API.
        backoff_seconds: How long the agent said that it waited to retry. None if that is unknown.
        last_turn_unknown: Whether the stream ends in a turn of which it tells nothing.
        mid_reply: Whether the stream ends while the model is writing.
        hour_cache: Whether the agent wrote to the one-hour prompt cache, which costs more.
    """

    answer: str = ""
    turns: list[Turn] = []
    counts_turns: bool = True
    tool_calls: list[ToolCall] = []
    tokens: Tokens | None = None
    models: dict[str, Tokens] = {}
    cost_usd: float | None = None
    available_tools: AvailableTools | None = None
    ending: Literal["completed", "limit", "refused", "interrupted", "error"] | None = None
    error: str | None = None
    fatal: bool = False
    backing_off: bool = False
    backoff_seconds: float | None = 0.0
    last_turn_unknown: bool = False
    mid_reply: bool = False
    hour_cache: bool = False

    def __repr__(self) -> str:
        # pytest quotes this wherever an assertion mentions the transcript.
        return f"<Transcript: {len(self.turns)} turns, {len(self.tool_calls)} calls>"
