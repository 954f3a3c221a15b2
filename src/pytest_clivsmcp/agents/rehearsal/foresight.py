"""Which MCP tools a script is going to call, so that their schemas are loaded together.

A model picks the tools that a task will need from their names, and loads them with one search.
A script tells its calls only one at a time, so its source is read for the names.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType

from ...records.base import Record
from .actions import Call

_LIBRARY = re.compile(r"/lib/python\d|/pytest_clivsmcp/|^<frozen")
_DEEPEST_VALUE = 6


def foreseen_tools(script: object, tools: Collection[str]) -> list[str]:
    """Those of `tools` that the script names, or that the functions and methods that it uses do."""
    search = _Search()
    search.visit(script)
    search.follow_names()
    return sorted(tool for tool in tools if tool in search.strings)


class _Search:
    def __init__(self) -> None:
        self.strings: set[str] = set()
        self._names_used = {"__init__", "__call__"}
        # Only a part of these is used: the members of classes and modules, and tables' entries.
        self._members: list[Mapping[str, object]] = []
        self._tables: list[Mapping[object, object]] = []
        self._seen: dict[int, object] = {}

    def visit(self, value: object, depth: int = 0) -> None:
        if isinstance(value, str):
            # A script may also give a tool's full name, mcp__SERVER__TOOL.
            self.strings |= {value, value.split("__", 2)[-1]}
        elif id(value) not in self._seen and depth < _DEEPEST_VALUE:
            self._seen[id(value)] = value
            for part in self._parts(value):
                self.visit(part, 0 if callable(part) else depth + 1)

    def follow_names(self) -> None:
        """Visit each member and entry that the code seen so far names, until nothing is new."""
        before = None
        while before != (len(self._seen), len(self.strings)):
            before = len(self._seen), len(self.strings)
            for members in list(self._members):
                for name in self._names_used & set(members):
                    self.visit(members[name])
            for table in list(self._tables):
                for key in self.strings & set(table):
                    self.visit(table[key])

    def _parts(self, value: object) -> Iterator[object]:
        if isinstance(value, FunctionType):
            yield from self._parts_of_function(value)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, list(value.keywords.values()))
        elif inspect.ismethod(value):
            yield from (value.__func__, type(value.__self__))
        elif inspect.isclass(value):
            self._members += map(vars, value.__mro__)
        elif inspect.ismodule(value) and not _LIBRARY.search(vars(value).get("__file__") or ""):
            self._members.append(vars(value))
        elif isinstance(value, Mapping):
            self._tables.append(value)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from value
        elif isinstance(value, Record | Call):  # a Markdown task's step, or a call made ready
            yield from vars(value).values()

    def _parts_of_function(self, function: FunctionType) -> Iterator[object]:
        if _LIBRARY.search(function.__code__.co_filename):
            return
        yield function.__defaults__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
        for code in _with_inner_code(function.__code__):
            yield code.co_consts
            self._names_used.update(code.co_names)
            yield from (function.__globals__.get(name) for name in code.co_names)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
