"""Playing a script as an agent's model."""

import contextlib
import functools
import inspect
import json
import re
import traceback
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Protocol, TypeVar

from .._util.text import one_line
from ..records.base import Record, SetupError
from .script import Action, ArmName, Call, Reply, Script
from .usage import Json

_REPLY_LIMIT = 500


@dataclass(frozen=True)
class Use:
    """A tool call in the agent's own terms. Some tools take text, and some lie in a namespace."""

    name: str
    input: dict[str, Any] | str
    namespace: str | None = None
    id: str = ""


# What the model does in one turn: use a tool, or give its final answer.
Move = Use | str
Returned = TypeVar("Returned")
# A series of turns: it yields each tool call, is sent its reply, and returns a value at the end.
Moves = Generator[Use, Reply, Returned]


class ScriptTranslator(Protocol):
    """Turns a script's actions into the tool calls of one agent.

    Attributes:
        request: The latest request that the agent sent to the model.
    """

    request: Json

    def opening(self) -> Moves[frozenset[str]]:
        """Load the arm's skill, and return the names of its MCP tools."""

    def act(self, action: Action) -> Moves[Reply]:
        """Make the calls that carry out one action, and return the reply for the script."""

    def reply_to(self, use: Use) -> Reply | None:
        """Return the tool's reply to a call, if the latest request holds it."""


class Player:
    """Decides the scripted model's move for each request of the agent.

    Attributes:
        fault: How the script broke, if it did.
    """

    def __init__(
        self, script: Script | None, prompt: str, arm: ArmName, translator: ScriptTranslator
    ) -> None:
        self.fault: str | None = None
        self._translator = translator
        self._moves = self._play(script, prompt, arm)
        self._last_move: Move | None = None
        self._call_count = 0

    def answer(self, request: Json) -> Move:
        """Return the next move. A repeated request gets the same move again."""
        self._translator.request = request
        if self._last_move is None:
            self._last_move = self._advance(None)
        elif isinstance(self._last_move, Use):
            reply = self._translator.reply_to(self._last_move)
            if reply is not None:
                self._last_move = self._advance(reply)
        return self._last_move

    def _advance(self, reply: Reply | None) -> Move:
        """Run the script up to its next call or its final answer. If it breaks, set `fault`."""
        try:
            use = next(self._moves) if reply is None else self._moves.send(reply)
            self._call_count += 1
            # Arguments that JSON cannot hold must fail here, where the script gets the blame.
            plain_input = json.loads(json.dumps(use.input))
            return replace(use, id=f"toolu_{self._call_count:024}", input=plain_input)
        except StopIteration as stop:
            return str(stop.value)
        except SetupError as error:
            self.fault = f"the rehearsal broke: {error}"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            self.fault = (
                f"the rehearsal script broke at {Path(frame.filename).name}:{frame.lineno}: "
                f"{type(error).__name__}: {error}"
            )
            if reply is not None:  # most often, it did not expect this reply
                self.fault += f"\nThe last reply was: {one_line(reply.text, _REPLY_LIMIT)}"
        return "The rehearsal script broke."

    def _play(self, script: Script | None, prompt: str, arm: ArmName) -> Moves[str]:
        """Yield every tool call of the rehearsal, and return the model's final answer."""
        if script is None:
            return "I have no tool that can do this."
        arm.tools = yield from self._translator.opening()
        actions = script(prompt, arm)
        if not isinstance(actions, Generator):
            raise TypeError("a script must be a generator, which yields Shell, Call and Write")
        try:
            action = next(actions)
            while isinstance(action, Action):
                reply = yield from self._translator.act(action)
                action = actions.send(reply)
        except StopIteration as stop:
            return str(stop.value or "Done.")
        raise TypeError(f"a script yields Shell, Call or Write, not {action!r}")


# Which MCP tools a script is going to call, so that their schemas are loaded together.
#
# A model picks the tools that a task will need from their names, and loads them with one search.
# A script tells its calls only one at a time, so its source is read for the names.

# The files of Python, of installed packages and of this plugin, which are not searched.
_LIBRARY = re.compile(r"/lib/python\d|/pytest_clivsmcp/|^<frozen")
# How many levels of nested data are searched, counted from the nearest function or class.
_MAX_DEPTH = 6


def foreseen_tools(script: object, tools: Collection[str]) -> list[str]:
    """Return those of `tools` that are named by the script, or by any code that it uses."""
    search = _Search()
    search.visit(script)
    search.follow_names()
    return sorted(tool for tool in tools if tool in search.strings)


class _Search:
    """Collects in `strings` every string that a function can reach, without running it."""

    def __init__(self) -> None:
        self.strings: set[str] = set()
        # The names of the globals and attributes that the code seen so far uses.
        self._names_used = {"__init__", "__call__"}
        # A script uses only a part of a class, a module or a table. So a member or an entry is
        # visited only once some code has named it.
        self._namespaces: list[Mapping[str, object]] = []
        self._tables: list[Mapping[object, object]] = []
        # Each value is kept, so that no other can get its id.
        self._seen: dict[int, object] = {}

    def visit(self, value: object, depth: int = 0) -> None:
        """Collect the strings in a value and in its parts."""
        if isinstance(value, str):
            # A script may also give a tool's full name, mcp__SERVER__TOOL.
            short_name = value.split("__", 2)[-1]
            self.strings.update([value, short_name])
            return
        if id(value) in self._seen or depth >= _MAX_DEPTH:
            return
        self._seen[id(value)] = value
        for part in self._parts(value):
            if callable(part):
                self.visit(part, depth=0)
            else:
                self.visit(part, depth + 1)

    def follow_names(self) -> None:
        """Visit each member and entry that the code seen so far names, until nothing is new."""
        while True:
            progress = self._progress()
            for namespace in list(self._namespaces):
                for name in self._names_used & set(namespace):
                    self.visit(namespace[name])
            for table in list(self._tables):
                for key in self.strings & set(table):
                    self.visit(table[key])
            if self._progress() == progress:
                return

    def _progress(self) -> int:
        """Return a number that grows whenever something new is found."""
        return len(self._seen) + len(self.strings)

    def _parts(self, value: object) -> Iterator[object]:
        """Yield the parts of a value. Set a class, module or table aside for `follow_names`."""
        if isinstance(value, FunctionType):
            yield from self._parts_of_function(value)
        elif isinstance(value, functools.partial):
            yield value.func
            yield value.args
            yield list(value.keywords.values())
        elif inspect.ismethod(value):
            yield value.__func__
            yield type(value.__self__)
        elif inspect.isclass(value):
            for base in value.__mro__:
                self._namespaces.append(vars(base))
        elif inspect.ismodule(value) and not _LIBRARY.search(vars(value).get("__file__") or ""):
            self._namespaces.append(vars(value))
        elif isinstance(value, Mapping):
            self._tables.append(value)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from value
        elif isinstance(value, Record | Call):  # a Markdown task's step, or a call made ready
            yield from vars(value).values()

    def _parts_of_function(self, function: FunctionType) -> Iterator[object]:
        """Yield a function's defaults, closure and constants, and the globals that it names."""
        if _LIBRARY.search(function.__code__.co_filename):
            return
        yield function.__defaults__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
        for code in _with_inner_code(function.__code__):
            yield code.co_consts
            self._names_used.update(code.co_names)
            for name in code.co_names:
                yield function.__globals__.get(name)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function that is defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
