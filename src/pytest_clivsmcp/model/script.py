"""What a rehearsal script yields, and what it is sent back."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ..records.base import Design, Kind
from ..records.transcript import ToolCall


@dataclass(frozen=True)
class Shell:
    """Run a command in the agent's shell."""

    command: str


@dataclass(frozen=True)
class Call:
    """Call an MCP tool, by the name that its server gives it."""

    tool: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Write:
    """Write a text file. A relative path is in the working folder."""

    path: str
    content: str

    def as_patch(self) -> str:
        """Return this as a patch for OpenAI's `apply_patch`, which ends a file with a newline."""
        lines = self.content.removesuffix("\n").split("\n")
        additions = "".join(f"+{line}\n" for line in lines)
        return f"*** Begin Patch\n*** Add File: {self.path}\n{additions}*** End Patch"


@dataclass(frozen=True)
class Repeat:
    """Make a call exactly as given, such as one that the agent made in a live trial. Not public."""

    call: ToolCall


@dataclass(frozen=True)
class Reply:
    """What the real tool answered."""

    text: str
    is_error: bool = False


class ArmName(str):
    """An arm's name, which also tells its `kind`, so that one script serves any such arm.

    In a script, `tools` has the names of the MCP tools that its servers list. `design` tells it
    whether a model would have the agent's usual tools too.
    """

    kind: Kind
    design: Design
    tools: frozenset[str] = frozenset()

    @classmethod
    def of(cls, name: str, kind: Kind, design: Design = "isolated") -> Self:
        """Return the name of an arm of this kind."""
        arm = cls(name)
        arm.kind = kind
        arm.design = design
        return arm


Action = Shell | Call | Write | Repeat
# A script is given the prompt and the arm. It yields actions, is sent the reply to each, and may
# return the model's final answer.
Script = Callable[[str, ArmName], Generator[Action, Reply, str | None]]
