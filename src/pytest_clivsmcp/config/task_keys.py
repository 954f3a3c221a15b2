"""The keys in the front matter of tasks/NAME.md. docs/markdown.md describes them for users.

The names and defaults of these fields go into a task's digest. Changing one stops stored runs
from resuming.
"""

import json
import random
import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    model_validator,
)

from ..records.base import Record, Text
from .arm import Cost, Seconds
from .placeholders import PLACEHOLDER


def _require_sizes(given: Any) -> int | list[int]:
    """Return one size, or several with the smallest first."""
    is_several = isinstance(given, list | tuple | range)
    sizes = given if is_several else [given]
    are_valid = all(type(size) is int and 1 <= size <= 10**9 for size in sizes)
    if not (sizes and are_valid and len(set(sizes)) == len(sizes)):
        raise ValueError(
            "give a whole number from 1, or a list of different ones such as [5, 50, 500]"
        )
    return sorted(sizes) if is_several else int(given)


def _as_list(value: object) -> object:
    """Let a single item stand for a list of one."""
    return value if isinstance(value, list) else [value]


def _require_regex(pattern: str) -> str:
    """Refuse a pattern that would not compile once its placeholders are filled in."""
    try:
        re.compile(PLACEHOLDER.sub("x", pattern))
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


def group_names(pattern: str | None) -> list[str]:
    """Return the names of a pattern's named groups."""
    return list(re.compile(PLACEHOLDER.sub("x", pattern or "")).groupindex)


def _require_path_inside(name: str) -> str:
    path = PurePosixPath(name)
    if not name or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} must be a path inside the working folder")
    return name


# One number describes a task. A list makes a task of each size.
Size = Annotated[int | list[int], BeforeValidator(_require_sizes)]
_ONE_OR_MANY = BeforeValidator(_as_list)
_Regex = Annotated[Text, AfterValidator(_require_regex)]
_PathInside = Annotated[Text, AfterValidator(_require_path_inside)]
_NonEmptyText = Annotated[Text, Field(min_length=1)]
_ValueName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


class _Keys(Record):
    """A table in a task's front matter, which may have only the keys that it declares."""

    model_config = ConfigDict(extra="forbid")

    def _require_one_of(self, *keys: str) -> None:
        """Require exactly one of these keys, and a value for every key that is given."""
        given = [key for key in keys if key in self.model_fields_set]
        if len(given) != 1:
            raise ValueError(f"give one of {', '.join(keys)}")
        for key in self.model_fields_set - {"json_"}:  # null is a JSON value like any other
            if getattr(self, key) is None:
                raise ValueError(f"`{key}` is empty")


class Value(_Keys):
    """How one entry of `values` is drawn for a trial.

    Attributes:
        integer: The lowest and the highest whole number to draw.
        hex: How many hexadecimal digits to draw.
    """

    choice: Annotated[list[StrictInt | StrictFloat | Text], Field(min_length=1)] | None = None
    integer: tuple[int, int] | None = None
    hex: Annotated[int, Field(ge=1, le=1000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: object) -> object:
        """Read a list as `choice`, and a single value as a choice of one."""
        return given if isinstance(given, dict) else {"choice": _as_list(given)}

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        self._require_one_of("choice", "integer", "hex")
        if self.integer and self.integer[0] > self.integer[1]:
            raise ValueError("give `integer` as [lowest, highest]")
        return self

    def draw(self, rng: random.Random) -> object:
        if self.integer:
            return rng.randint(*self.integer)
        if self.hex:
            number = rng.getrandbits(4 * self.hex)
            return f"{number:x}".zfill(self.hex)
        return rng.choice(self.choice or [])


class Check(_Keys):
    """One entry of `checks`: a subject, and the conditions that its text must meet.

    The subject is a `file`, the final `answer`, or the output of a `command`. The conditions are
    `equals`, `contains`, `matches`, `json` and `in_answer`.

    Attributes:
        exit: The status with which the command must exit.
        in_answer: Whether the final answer must contain each line of the subject's text.
        json_: The key `json`, which as a field's name would hide a method of pydantic's.
    """

    file: _PathInside | None = None
    answer: bool = False
    command: Text | None = None
    exit: int = 0
    equals: Text | None = None
    contains: Annotated[list[_NonEmptyText], _ONE_OR_MANY] = []
    matches: _Regex | None = None
    in_answer: bool = False
    json_: Any = Field(None, alias="json")

    @property
    def has_only_a_subject(self) -> bool:
        return len(self.model_fields_set) == 1

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: object) -> object:
        """Move the conditions out from under `answer`. `answer: TEXT` is short for `contains`."""
        if not isinstance(given, dict) or "answer" not in given:
            return given
        wanted = given["answer"]
        if isinstance(wanted, dict):
            conditions = wanted
        elif wanted is None:
            conditions = {}
        else:
            conditions = {"contains": wanted}
        return given | conditions | {"answer": True}

    @model_validator(mode="after")
    def _require_one_subject(self) -> Self:
        self._require_one_of("file", "answer", "command")
        if self.answer and self.has_only_a_subject:
            raise ValueError("say what the answer must be, with equals, contains, matches or json")
        if self.answer and self.in_answer:
            raise ValueError("`in_answer` is for a check that has a `command` or a `file`")
        if "exit" in self.model_fields_set and self.command is None:
            raise ValueError("`exit` is only for a check that has a `command`")
        return self


class Step(_Keys):
    """One action of a rehearsal.

    Attributes:
        shell: A command to run.
        call: An MCP tool to call, with `arguments`. Those may be JSON text.
        write: A file to write, with `content`.
        answer: The final answer, which ends the rehearsal.
        find: A pattern that narrows {{reply}} to its first group.
        each: A pattern. The step is taken for each match in {{reply}}, which is then {{item}}.
    """

    shell: Text | None = None
    call: str | None = None
    arguments: dict[str, Any] | str = {}
    write: Text | None = None
    content: Text = "{{reply}}"
    answer: Text | None = None
    find: _Regex | None = None
    each: _Regex | None = None

    @model_validator(mode="after")
    def _require_one_action(self) -> Self:
        self._require_one_of("shell", "call", "write", "answer")
        if self.each is not None and self.answer is not None:
            raise ValueError("`each` cannot repeat the `answer`, which ends the rehearsal")
        if isinstance(self.arguments, str):
            try:
                is_object = isinstance(json.loads(PLACEHOLDER.sub("1", self.arguments)), dict)
            except ValueError:
                is_object = False
            if not is_object:
                raise ValueError("give `arguments` as keys with their values, or as a JSON object")
        return self


class TaskKeys(_Keys):
    """The whole front matter of a task.

    Attributes:
        description: For readers. The agent does not see it.
        size: The value of {{size}}. A list makes a task for each.
        may_do_nothing: Whether an agent that does nothing may rightly pass.
        arms: The arms that do this task. None means all.
        files: What to copy into the working folder: each a path, or a table of new names and paths.
        setup: A shell command to run once the files are copied.
        values: How to draw the value of each {{name}}.
        literal: The names for which {{name}} is no placeholder, and stays as it is.
        rehearsal: The steps for each arm, by its name or its kind.
    """

    description: Text | None = None
    tier: int | None = None
    size: Size | None = None
    timeout: Seconds | None = None
    max_cost: Cost | None = None
    may_do_nothing: bool = False
    arms: Annotated[list[Text], _ONE_OR_MANY] | None = None
    files: Annotated[list[Text | dict[_PathInside, Text]], _ONE_OR_MANY] = []
    setup: Text | None = None
    values: dict[_ValueName, Value] = {}
    literal: Annotated[list[_ValueName], _ONE_OR_MANY] = []
    checks: Annotated[list[Check], _ONE_OR_MANY] = []
    rehearsal: dict[str, Annotated[list[Step], _ONE_OR_MANY]] = {}

    @property
    def value_names(self) -> list[str]:
        """The names that get a value for each trial."""
        return [*self.values, "size"] if self.size else list(self.values)

    @property
    def commands(self) -> str:
        """The commands of `setup` and the checks, as one text."""
        commands = [self.setup, *(check.command for check in self.checks)]
        return "\n".join(command for command in commands if command)

    @property
    def targets_and_sources(self) -> list[tuple[str, str]]:
        """Each entry of `files`, as its path in the working folder and the name of its source."""
        pairs = []
        for entry in self.files:
            if isinstance(entry, str):
                pairs.append((PurePosixPath(entry).name, entry))
            else:
                pairs.extend(entry.items())
        return pairs
