"""What an arm may use, and the verdict on one use."""

from typing import Literal

from .base import RULES_VERSION, Design, Kind, Record

ANY_SKILL = "*"


class Surface(Record):
    """All that is needed to judge an arm's calls, without the experiment's files.

    `has_default_tools` means that the agent's other default tools come on top of `tools`.
    `hidden_commands` are the other arms' CLIs, which a deployed arm's shell does not find.
    """

    kind: Kind
    tools: list[str]
    commands: list[str] = []
    helpers: list[str] = []
    forbid: list[str] = []
    servers: list[str] = []
    skill: str | None = None
    single_cli_command: bool = False
    design: Design = "isolated"
    has_default_tools: bool = False
    hidden_commands: list[str] = []
    rules_version: int = RULES_VERSION


class Judgement(Record):
    """The verdict on one tool call.

    `single` is false for a shell call that is more than one plain command.
    """

    verdict: Literal["in", "out", "blocked", "unparsed"]
    reason: str
    single: bool = True

    @property
    def escapes(self) -> bool:
        return self.verdict in ("out", "unparsed")
