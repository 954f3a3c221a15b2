"""What an arm may use, and the verdict on one use."""

from typing import Literal

from .base import RULES_VERSION, Design, Kind, Record

# As `Surface.skill`, this allows a skill of any name.
ANY_SKILL = "*"


class Surface(Record):
    """All that is needed to judge an arm's calls, without the experiment's files.

    Attributes:
        tools: The agent's built-in tools that the arm has.
        commands: The programs of the CLI under test.
        helpers: Further programs that are in surface.
        forbid: MCP tools and subcommands that are out of surface.
        skill_commands: The shell commands that Claude Code runs when it loads that skill.
        single_cli_command: Whether each shell call must be one plain command.
        has_default_tools: Whether the agent's other default tools come on top of `tools`.
        hidden_commands: The other arms' CLIs, which a deployed arm's shell does not find.
        rules_version: The `RULES_VERSION` by which the stored verdicts were given.
    """

    kind: Kind
    tools: list[str]
    commands: list[str] = []
    helpers: list[str] = []
    forbid: list[str] = []
    servers: list[str] = []
    skill: str | None = None
    skill_commands: list[str] = []
    single_cli_command: bool = False
    design: Design = "isolated"
    has_default_tools: bool = False
    hidden_commands: list[str] = []
    rules_version: int = RULES_VERSION


class Judgement(Record):
    """The verdict on one tool call.

    Attributes:
        verdict: "in" or "out" of the arm's surface. A "blocked" call was refused by the agent's
            own program, so it had no effect. "unparsed" is shell text that cannot be shown to
            be in.
        reason: Why, in words that can follow the call's name.
        single: False for a shell call that is more than one plain command.
    """

    verdict: Literal["in", "out", "blocked", "unparsed"]
    reason: str
    single: bool = True

    @property
    def escapes(self) -> bool:
        return self.verdict in ("out", "unparsed")
