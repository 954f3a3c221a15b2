"""What the tool under test offers a model, and how one trial used it."""

from typing import Any, Literal

from .base import Record

# The kinds of finding that one trial's transcript can show.
WasteKind = Literal["large_reply", "failed_call", "repeated_help", "repeated_call"]


class Cost(Record):
    """Tokens, and their dollars if the trial's cost is known."""

    tokens: float = 0
    dollars: float | None = None

    def times(self, factor: float) -> "Cost":
        """Return this cost multiplied by a number."""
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


class ToolUse(Record):
    """One trial's use of one MCP tool or subcommand.

    Attributes:
        exists: False if every call was answered with "no such tool" or "no such command".
        reply_tokens: The size of all its replies together.
        unsized: How many of the calls have no reply of a known size, such as one that hung.
        replies: What those replies cost, over all the turns that carried them.
        load_rate: What one token of its definition cost, if the agent loaded it on demand.
    """

    name: str
    calls: int = 0
    failed: int = 0
    exists: bool = True
    reply_tokens: int = 0
    unsized: int = 0
    replies: Cost = Cost()
    load_rate: Cost | None = None


class Waste(Record):
    """Calls of one trial that a change to the tool could have made cheaper.

    Attributes:
        cause: What tells it from other waste of this kind and tool, such as an error's text.
        call_number: The number of a call that shows it, from 1.
        calls: How many calls it covers.
        size: The tokens of the largest reply among them.
        saving: What the trial would have saved.
    """

    kind: WasteKind
    tool: str
    cause: str = ""
    call_number: int
    calls: int
    size: int
    saving: Cost


class ToolAccount(Record):
    """How one trial used the tool under test, and what that cost.

    Attributes:
        start_rate: What one token of the first request cost, over all the turns.
        skill_rate: The same for the skill's text, if the agent loaded it.
    """

    tools: list[ToolUse] = []
    waste: list[Waste] = []
    start_rate: Cost
    skill_rate: Cost | None = None
