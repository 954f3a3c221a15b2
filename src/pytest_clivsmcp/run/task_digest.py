"""A hash of a task's Python code, by which a resumed run notices a change.

It starts at the task's function and fixtures, and follows each name that they use to the top-level
statements that define it. Any change to what is hashed stops stored runs from resuming.
"""

import ast
import contextlib
import copy
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .digests import digest

_NOT_THE_USERS = re.compile(r"site-packages|/pytest_clivsmcp/|/_clivsmcp_")
# As in <Site object at 0x7f3a>. It differs from one process to the next.
_MEMORY_ADDRESS = re.compile(r" at 0x\w+")
# Parameters are described only to this depth, which also ends one that holds itself.
_DEPTH_LIMIT = 8


def task_digest(
    functions: Iterable[Callable[..., object]], parameters: object, root: Path, *, rehearsed: bool
) -> str:
    """Hash the functions, their parameters, and all that they use of the Python under `root`.

    Comments, layout, marks and other tasks do not count. Rehearsal scripts count only if the run
    is `rehearsed`.
    """
    collector = _CodeCollector(root, rehearsed)
    for function in functions:
        collector.add_definition(function)
    described_parameters = collector.describe(parameters)
    return digest([sorted(collector.code), described_parameters])


class _CodeCollector:
    """Gathers in `code` the text of each statement of the user's that a task depends on."""

    def __init__(self, root: Path, rehearsed: bool) -> None:
        self.code: set[str] = set()
        self._root = root
        self._rehearsed = rehearsed
        # Each is a module's name, and a name in that module.
        self._followed: set[tuple[str, str]] = set()

    def add_definition(self, function: object) -> None:
        """Add the top-level statement that defines a function or class, and all that it uses."""
        top_level_name = getattr(function, "__qualname__", "").partition(".")[0]
        module = sys.modules.get(getattr(function, "__module__", ""))
        self._follow_name(module, top_level_name)

    def describe(self, value: Any, depth: int = 0) -> str:
        """Return a parameter's content as text that is the same in every process.

        The code of any function or class in it is added too.
        """
        if isinstance(value, Mapping):
            return repr(sorted(self._describe_each(value.items(), depth)))
        if isinstance(value, Set):
            return repr(sorted(self._describe_each(value, depth)))
        if isinstance(value, list | tuple):
            return repr(self._describe_each(value, depth))
        if callable(value):
            self.add_definition(value)
        elif (is_dataclass(value) or " at 0x" in repr(value)) and hasattr(value, "__dict__"):
            # Its repr may not show all its attributes.
            return repr(self._describe_each([vars(value)], depth))
        text = _MEMORY_ADDRESS.sub("", repr(value))
        return text.replace(str(self._root), "")

    def _describe_each(self, items: Iterable[object], depth: int) -> list[str]:
        if depth >= _DEPTH_LIMIT:
            return []
        return [self.describe(item, depth + 1) for item in items]

    def _users_code(self, file: str | None) -> ast.Module | None:
        """Return the parsed file if it is the user's own Python, or else None."""
        if not file or not file.endswith(".py"):
            return None
        if not Path(file).is_relative_to(self._root) or _NOT_THE_USERS.search(file):
            return None
        return _parse(file, Path(file).stat().st_mtime_ns)

    def _follow_name(self, module: ModuleType | None, name: str) -> None:
        """Add the statements that define or alter a top-level name of a module."""
        if module is None:
            return
        tree = self._users_code(getattr(module, "__file__", None))
        if tree is None or (module.__name__, name) in self._followed:
            return
        self._followed.add((module.__name__, name))
        statements = _statements_by_name(tree)
        star_imports = statements.get("*", [])
        for statement in statements.get(name, []) + star_imports:
            if isinstance(statement, ast.ImportFrom):
                self._follow_import(statement, module, name)
            elif not isinstance(statement, ast.Import):
                self._add_statement(self._trimmed(statement), module)

    def _follow_import(self, statement: ast.ImportFrom, module: ModuleType, name: str) -> None:
        """Follow a name into the module from which `module` imports it."""
        origin = sys.modules.get(_imported_module(statement, module))
        for alias in statement.names:
            if alias.name == "*":
                self._follow_name(origin, name)
            elif name == (alias.asname or alias.name):
                self._follow_name(origin, alias.name)

    def _trimmed(self, statement: ast.stmt) -> ast.stmt:
        """Return a copy without pytest marks and, in a live run, without `rehearsal=` arguments."""
        statement = copy.deepcopy(statement)
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef):
                decorators = node.decorator_list
                node.decorator_list = [d for d in decorators if "mark." not in ast.unparse(d)]
            elif isinstance(node, ast.Call) and not self._rehearsed:
                node.keywords = [keyword for keyword in node.keywords if keyword.arg != "rehearsal"]
        return statement

    def _add_statement(self, statement: ast.stmt, module: ModuleType) -> None:
        """Add a statement, and follow every name in it."""
        self.code.add(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self._follow_name(module, node.id)
            elif isinstance(node, ast.Attribute):
                self._follow_name(_module_named_by(node.value, module), node.attr)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._add_whole_modules(node, module)

    def _add_whole_modules(self, node: ast.Import | ast.ImportFrom, module: ModuleType) -> None:
        """Add all the code of the modules that an import inside a function names.

        Such an import has not run yet, so its names cannot be followed.
        """
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            package = _imported_module(node, module)
            possible_submodules = [f"{package}.{name}" for name in names]
            names = [package, *possible_submodules]
        for name in names:
            with contextlib.suppress(ImportError, ValueError, AttributeError):
                spec = importlib.util.find_spec(name)
                if spec and (tree := self._users_code(spec.origin)):
                    self.code.add(ast.unparse(tree))


@cache
def _parse(file: str, modified: int) -> ast.Module:
    """Parse a file. `modified` is there so that an edited file misses the cache."""
    return ast.parse(Path(file).read_bytes())


@cache
def _statements_by_name(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """Return a module's top-level statements, by the names that they bind or alter."""
    statements: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        for name in _names_set_by(statement):
            statements.setdefault(name, []).append(statement)
    return statements


def _names_set_by(statement: ast.stmt) -> Iterator[str]:
    """Yield the names that a top-level statement binds or may alter."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        is_assigned_to = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif is_assigned_to or isinstance(node, ast.Expr):
            yield re.split(r"\W", ast.unparse(node))[0]  # T in `T["a"] = 1` or `T.append(1)`


def _module_named_by(expression: ast.expr, module: ModuleType) -> ModuleType | None:
    """Return the module that a dotted name stands for within `module`, if it stands for one."""
    for part in ast.unparse(expression).split("."):
        found = vars(module).get(part)
        if not isinstance(found, ModuleType):
            return None
        module = found
    return module


def _imported_module(statement: ast.ImportFrom, module: ModuleType) -> str:
    """Return the absolute name of X, for a `from X import ...` that stands in `module`."""
    relative_name = "." * statement.level + (statement.module or "")
    return importlib.util.resolve_name(relative_name, module.__package__)
