"""Naming the MCP tools that a script calls, and foreseeing which it will call.

A tool's neutral name is the one that arms use, whichever the agent: mcp__SERVER__TOOL for an MCP
tool. Its short name is TOOL alone, as its server gives it.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType

from ..config.servers import safe_name, tool_prefix
from ..records.base import Record
from .script import Call, Script

# The files of Python, of installed packages and of this plugin, which are not searched.
_LIBRARY = re.compile(r"/lib/python\d|/pytest_clivsmcp/|^<frozen")
# How many levels of nested data are searched, counted from the nearest function or class.
_MAX_DEPTH = 6


def short_names(listed: Collection[str], servers: Collection[str]) -> frozenset[str]:
    """Return the short names of the MCP tools among these neutral names."""
    names: set[str] = set()
    for prefix in map(tool_prefix, servers):
        names.update(name.removeprefix(prefix) for name in listed if name.startswith(prefix))
    return frozenset(names)


def full_name(tool: str, listed: Collection[str], servers: Collection[str]) -> str:
    """Return the neutral name of the MCP tool that a script calls.

    If no server lists such a tool, it is taken to be the first server's.
    """
    if tool.startswith("mcp__") or not servers:
        return tool
    candidates = [tool_prefix(server) + safe_name(tool) for server in servers]
    return next((name for name in candidates if name in listed), candidates[0])


def tools_to_load(
    needed: str, script: Script | None, listed: Collection[str], servers: Collection[str]
) -> list[str]:
    """Return the neutral names of the MCP tool that is needed now and the script's other ones."""
    names = [needed]
    for tool in foreseen_tools(script, short_names(listed, servers)):
        name = full_name(tool, listed, servers)
        if name not in names:
            names.append(name)
    return names


def foreseen_tools(script: object, tools: Collection[str]) -> list[str]:
    """Return those of `tools` that are named by the script, or by any code that it uses.

    A model picks the tools that a task will need from their names, and loads them with one search.
    A script tells its calls only one at a time, so its code is searched for the names.
    """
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
        if isinstance(value, str):
            # A script may also give a tool's full name, mcp__SERVER__TOOL.
            short_name = value.split("__", 2)[-1]
            self.strings.update([value, short_name])
            return
        if id(value) in self._seen or depth >= _MAX_DEPTH:
            return
        self._seen[id(value)] = value
        for part in self._parts(value):
            self.visit(part, 0 if callable(part) else depth + 1)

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
        """Yield the parts of a value. Keep a class, module or table for `follow_names`."""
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
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
