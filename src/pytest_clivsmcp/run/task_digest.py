"""A hash of a task's code, by which a resumed run notices a change."""

import ast
import contextlib
import copy
import dataclasses
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .digests import digest


def task_digest(
    functions: Iterable[Callable[..., object]], parameters: object, root: Path, *, rehearsed: bool
) -> str:
    """A hash of the functions and of all that they use of the Python under `root`.

    Comments, layout, marks and other tasks do not count. Nor, in a live run, do scripts.
    """
    sources = _Sources(root, rehearsed)
    for function in functions:
        sources.visit_definition(function)
    described = sources.describe(parameters)
    return digest([sorted(sources.texts), described])


@cache
def _tree(file: str, modified: int) -> ast.Module:
    return ast.parse(Path(file).read_bytes())


@cache
def _statements(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """A module's top-level statements, by the names that they bind or alter."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        for name in _names_set_by(statement):
            found.setdefault(name, []).append(statement)
    return found


def _names_set_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            yield re.split(r"\W", ast.unparse(node))[0]  # T in `T["a"] = 1` or `T.append(1)`


class _Sources:
    def __init__(self, root: Path, rehearsed: bool) -> None:
        self.texts: set[str] = set()
        self._root, self._rehearsed = root, rehearsed
        self._seen: set[tuple[str, str]] = set()

    def describe(self, value: Any, depth: int = 0) -> str:
        """A parameter's content, the same in every process."""

        def each(values: Iterable[object]) -> list[str]:
            return [self.describe(inner, depth + 1) for inner in values] if depth < 8 else []

        if isinstance(value, Mapping):
            return repr(sorted(each(value.items())))
        if isinstance(value, Set):
            return repr(sorted(each(value)))
        if isinstance(value, list | tuple):
            return repr(each(value))
        if callable(value):
            self.visit_definition(value)
        elif (dataclasses.is_dataclass(value) or " at 0x" in repr(value)) and hasattr(
            value, "__dict__"
        ):
            return repr(each([vars(value)]))
        return re.sub(r" at 0x\w+", "", repr(value)).replace(str(self._root), "")

    def visit_definition(self, function: object) -> None:
        name = getattr(function, "__qualname__", "").partition(".")[0]
        self._visit(sys.modules.get(getattr(function, "__module__", "")), name)

    def _source(self, file: str | None) -> ast.Module | None:
        """The code, if it is the user's own."""
        if not (file and file.endswith(".py") and Path(file).is_relative_to(self._root)):
            return None
        if re.search(r"site-packages|/pytest_clivsmcp/|/_clivsmcp_", file):
            return None
        return _tree(file, Path(file).stat().st_mtime_ns)

    def _visit(self, module: ModuleType | None, name: str) -> None:
        tree = self._source(getattr(module, "__file__", None))
        if module is None or tree is None or (module.__name__, name) in self._seen:
            return
        self._seen.add((module.__name__, name))
        statements = _statements(tree)
        for statement in [*statements.get(name, []), *statements.get("*", [])]:
            if isinstance(statement, ast.ImportFrom):
                origin = sys.modules.get(_imported(statement, module))
                for alias in statement.names:
                    if alias.name == "*" or name == (alias.asname or alias.name):
                        self._visit(origin, name if alias.name == "*" else alias.name)
            elif not isinstance(statement, ast.Import):
                self._take(module, self._trimmed(statement))

    def _trimmed(self, statement: ast.stmt) -> ast.stmt:
        statement = copy.deepcopy(statement)
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef):
                kept = (each for each in node.decorator_list if "mark." not in ast.unparse(each))
                node.decorator_list = list(kept)
            elif isinstance(node, ast.Call) and not self._rehearsed:
                node.keywords = [keyword for keyword in node.keywords if keyword.arg != "rehearsal"]
        return statement

    def _take(self, module: ModuleType, statement: ast.stmt) -> None:
        self.texts.add(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self._visit(module, node.id)
            elif isinstance(node, ast.Attribute):
                owner: object = module
                for part in ast.unparse(node.value).split("."):
                    owner = vars(owner).get(part) if isinstance(owner, ModuleType) else None
                if isinstance(owner, ModuleType):
                    self._visit(owner, node.attr)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._take_whole_modules(node, module)

    def _take_whole_modules(self, node: ast.Import | ast.ImportFrom, module: ModuleType) -> None:
        """An import inside a function has not run yet, so its names cannot be followed."""
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            package = _imported(node, module)
            names = [package, *(f"{package}.{name}" for name in names)]
        for name in names:
            with contextlib.suppress(ImportError, ValueError, AttributeError):
                spec = importlib.util.find_spec(name)
                if tree := spec and self._source(spec.origin):
                    self.texts.add(ast.unparse(tree))


def _imported(statement: ast.ImportFrom, module: ModuleType) -> str:
    relative = "." * statement.level + (statement.module or "")
    return importlib.util.resolve_name(relative, module.__package__)
