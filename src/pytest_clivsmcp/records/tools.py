"""What the tool under test offers a model, how one trial used it, and the kinds of finding."""

from collections.abc import Mapping
from typing import Any, Literal

from .base import Record

# Every kind of finding. `analysis.findings` words them all. The first ones are waste, which
# `scoring.waste` finds in a single trial. The others show only across an arm's trials.
WasteKind = Literal[
    "guessed_name", "failed_call", "empty_result", "repeated_help", "repeated_call", "large_reply"
]
FindingKind = Literal[
    WasteKind,
    "wrong_result",
    "opening_calls",
    "large_definition",
    "unused",
    "truncated_description",
]
# Raise this whenever the same transcript would give another `ToolAccount`. A report then works
# out the older accounts again from their transcripts.
ACCOUNT_VERSION = 2


class Cost(Record):
    """Tokens, and their dollars if the trial's cost is known."""

    tokens: float = 0
    dollars: float | None = None

    def times(self, factor: float) -> "Cost":
        if self.dollars is None:
            return Cost(tokens=self.tokens * factor)
        return Cost(tokens=self.tokens * factor, dollars=self.dollars * factor)

    def plus(self, other: "Cost") -> "Cost":
        """Add two costs. The dollars are unknown if they are for any of the tokens."""
        if not self.tokens and self.dollars is None:
            return other
        if not other.tokens and other.dollars is None:
            return self
        tokens = self.tokens + other.tokens
        if self.dollars is None or other.dollars is None:
            return Cost(tokens=tokens)
        return Cost(tokens=tokens, dollars=self.dollars + other.dollars)

    def rounded(self) -> "Cost":
        """Return this cost without the digits that mean nothing, to be stored."""
        dollars = None if self.dollars is None else round(self.dollars, 12)
        return Cost(tokens=round(self.tokens, 3), dollars=dollars)


class Definition(Record):
    """One thing that an arm tells the model about its tool. Sizes are estimated tokens.

    Attributes:
        name: The name of its row in the table of tools.
        kind: An MCP tool, a subcommand that the skill or cheat sheet shows, the skill, or other
            text: a cheat sheet, or a server's instructions.
        description: What the agent is given to describe it.
        arguments: An MCP tool's input schema.
        text: The whole of a SKILL.md, or of an arm's project instructions.
        start_tokens: What it takes up in the first request. None if only its name is known.
        loaded_tokens: What it adds when the agent loads the tool's schema, or the skill.
        cut_at: How many characters of the description reach the model, if the agent cuts it.
            It is 0 if the agent leaves the description out.
        text_cut: How many characters of `text` the agent leaves out when it loads it.
    """

    name: str
    kind: Literal["mcp", "cli", "skill", "text"]
    description: str = ""
    arguments: dict[str, Any] = {}
    text: str = ""
    start_tokens: int | None = None
    loaded_tokens: int = 0
    cut_at: int | None = None
    text_cut: int = 0


class Example(Record):
    """One call in brief. `reply` is its text if that is short, and otherwise describes it."""

    call_number: int
    quote: str
    reply: str


class ToolUse(Record):
    """One trial's use of one MCP tool or subcommand.

    Attributes:
        name: A subcommand's has every word that may belong to it, as in `notes get alice`.
            Only a whole run shows which are values: `Subcommands.name_of` takes them off.
        exists: False if every call was refused for its name.
        reply_tokens: The size of all its replies together.
        unsized: How many of the calls have no reply of a known size, such as one that hung.
        replies: What those replies cost, over all the turns that carried them.
        load_rate: What one token of its definition cost, if the agent loaded it on demand.
        options: Each flag or argument that was given, as NAME and, if the value is short, as
            NAME=VALUE, with the number of the first call that had it.
        most_items: The most operands, or items of a list, that one successful call was given.
        example: Its first call.
    """

    name: str
    calls: int = 0
    failed: int = 0
    exists: bool = True
    reply_tokens: int = 0
    unsized: int = 0
    replies: Cost = Cost()
    load_rate: Cost | None = None
    options: dict[str, int] = {}
    most_items: int = 0
    example: Example | None = None


class Waste(Record):
    """Calls of one trial that a change to the tool could have made cheaper.

    Attributes:
        cause: What tells it from other waste of this kind and tool: the name that was guessed,
            an error's text, or what was done with a long reply.
        note: More evidence, such as the error that a guess got.
        call_number: The number of a call that shows it, from 1.
        calls: How many calls it covers.
        size: The tokens of the largest reply among them. For a series, the items in each call.
        saving: What the trial would have saved.
    """

    kind: WasteKind
    tool: str
    cause: str = ""
    note: str = ""
    call_number: int
    calls: int
    size: int
    saving: Cost


class Opening(Record):
    """One of a trial's first calls to the tool.

    Attributes:
        digest: Equal for two calls that asked the same and got the same reply.
        saving: What the trial would have saved without this call and those before it.
        turns: How many turns would have gone with them.
    """

    tool: str
    digest: str
    call_number: int
    saving: Cost
    turns: int


class ToolAccount(Record):
    """How one trial used the tool under test, and what that cost.

    Attributes:
        start_rate: What one token of the first request cost, over all the turns.
        skill_rate: The same for the skill's text, if the agent loaded it.
    """

    version: int = 1
    tools: list[ToolUse] = []
    waste: list[Waste] = []
    opening: list[Opening] = []
    start_rate: Cost
    skill_rate: Cost | None = None

    def renumbered(self, numbers: Mapping[int, int]) -> "ToolAccount":
        """Give the calls in `waste` and `opening` other numbers. Leave out those that get none.

        This is for a replay. The numbers in `tools` stay: only a live run's findings use them.
        """
        changes = {}
        for field in ("waste", "opening"):
            changes[field] = [
                each.model_copy(update={"call_number": numbers[each.call_number]})
                for each in getattr(self, field)
                if each.call_number in numbers
            ]
        return self.model_copy(update=changes)
