"""What an agent did, in terms that belong to no one agent."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import computed_field

from .base import Record

_SAVED_OUTPUT = re.compile(r"saved to:? (/\S+/tool-(?:results|output)/[\w.-]*\w)")


def saved_output_in(result: str) -> str | None:
    """The file in which the agent put a tool's output that was too long to show the model."""
    found = _SAVED_OUTPUT.search(result) if "saved to" in result else None
    return found[1] if found else None


class Tokens(Record):
    """Counts of the four kinds. When not `exact` they are an estimate or a lower bound."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    exact: bool = True

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def context(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def inexact(self) -> Self:
        return self.model_copy(update={"exact": False})

    @classmethod
    def sum(cls, counts: Iterable["Tokens"]) -> "Tokens":
        parts = list(counts)
        return cls(
            input=sum(part.input for part in parts),
            output=sum(part.output for part in parts),
            cache_read=sum(part.cache_read for part in parts),
            cache_write=sum(part.cache_write for part in parts),
            exact=all(part.exact for part in parts),
        )


class Turn(Record):
    """One request to the model. An `aside` is a subagent's, with a context of its own."""

    model: str
    tokens: Tokens
    text: str = ""
    aside: bool = False


class ToolCall(Record):
    """One use of a tool. `turn` indexes the transcript's turns.

    `name` is the one that arms use, and `own_name` the agent's, if it has another.
    `command` is set for a shell call and `skill` for the loading of a skill. `result` is None
    if the call never returned. `result_size` is about how
    many characters the call put in the context, with any skill text, schema or picture.
    `refused` means that the agent's own program did not run the call, and `denied` that this was
    for want of permission.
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
    is_error: bool = False
    refused: bool = False
    denied: bool = False

    @property
    def request(self) -> str:
        return json.dumps(self.input, ensure_ascii=False) if self.command is None else self.command


class AvailableTools(Record):
    """What the agent said that it had when it started. `servers` maps names to statuses.
    `fixed` are further tools that cannot be taken from it, by its own names. `lacking` are tools
    that an arm may name, and that it has nothing like."""

    tools: list[str]
    servers: dict[str, str]
    skills: list[str]
    version: str | None = None
    fixed: list[str] = []
    lacking: list[str] = []


class Transcript(Record):
    """An agent's stream, read.

    `ending` is None if the stream stops short, and "limit" if the agent ran out of turns or
    context. `error` is a fault that was not the agent's doing, and `fatal` says that the next
    trial would meet it too. `backing_off` means that it ends while waiting to retry the API.
    `counts_turns` is false for a stream that does not tell its requests apart.
    `last_turn_unknown` means that it ends in a turn of which it tells nothing, and `mid_reply`
    that it ends while the model is writing.
    """

    answer: str = ""
    turns: list[Turn] = []
    counts_turns: bool = True
    tool_calls: list[ToolCall] = []
    tokens: Tokens | None = None
    models: dict[str, Tokens] = {}
    cost_usd: float | None = None
    offer: AvailableTools | None = None
    ending: Literal["completed", "limit", "interrupted", "error"] | None = None
    error: str | None = None
    fatal: bool = False
    backing_off: bool = False
    backoff_seconds: float | None = 0.0
    last_turn_unknown: bool = False
    mid_reply: bool = False
