"""Hashes of what arms and tasks are made of, by which a resumed run notices a change."""

import ast
import copy
import hashlib
import importlib.util
import json
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ..sandbox.kit import Kit
from ..sandbox.needs import SCRIPT_SUFFIXES


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


def arm_digests(kit: Kit) -> dict[str, str]:
    """Configs are taken before `${VAR}` is expanded, so a new token or port is no change."""
    digests = {"env": _digest(kit.arm.env), "hosts": _digest(kit.arm.hosts)}
    if kit.servers:
        digests["MCP config"] = _digest({n: s.model_dump() for n, s in kit.servers.items()})
    if folder := kit.skill_folder:
        files = (f for f in folder.rglob("*") if f.is_file())
        names = (file.relative_to(folder) for file in files)
        shown = (name for name in names if not any(p.startswith((".", "__")) for p in name.parts))
        digests["skill text"] = _digest({str(name): _file_digest(folder / name) for name in shown})
    programs = list(kit.arm.commands)
    for name, server in kit.servers.items():
        server = server.expand({}, kit.experiment.folder)
        programs.append(server.command or "")
        scripts = [
            Path(a) for a in server.args if a.startswith("/") and a.endswith((*SCRIPT_SUFFIXES,))
        ]
        if scripts := [script for script in scripts if script.is_file()]:
            digests[f"the script of {name}"] = _digest(list(map(_file_digest, scripts)))
    for program in programs:
        if found := shutil.which(program, path=kit.search_path):
            digests[f"the program {Path(program).name}"] = _file_digest(Path(found))
    return digests


def task_digest(
    functions: Iterable[Callable[..., object]], parameters: object, root: Path, *, rehearsed: bool
) -> str:
    """A hash of the functions and of all that they use of the Python under `root`.

    Comments, layout, marks and other tasks do not count. Nor, in a live run, do scripts.
    """
    sources = _Sources(root, rehearsed)
    for function in functions:
        name = getattr(function, "__qualname__", "").partition(".")[0]
        sources.visit(sys.modules.get(function.__module__), name)
    return _digest([sorted(sources.texts), parameters])


@cache
def _statements(file: str, modified: int) -> dict[str, list[ast.stmt]]:
    """A module's top-level statements, by the names that they bind."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in ast.parse(Path(file).read_bytes()).body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = [statement.name]
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names = [alias.asname or alias.name for alias in statement.names]
        else:
            stored = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
            names = [name.id for name in stored if isinstance(name.ctx, ast.Store)]
        for name in names:
            found.setdefault(name, []).append(statement)
    return found


class _Sources:
    def __init__(self, root: Path, rehearsed: bool) -> None:
        self.texts: set[str] = set()
        self._root, self._rehearsed = root, rehearsed
        self._seen: set[tuple[str, str]] = set()

    def visit(self, module: ModuleType | None, name: str) -> None:
        file = getattr(module, "__file__", None) or ""
        if module is None or (file, name) in self._seen or not self._is_the_users(module, file):
            return
        self._seen.add((file, name))
        for statement in _statements(file, Path(file).stat().st_mtime_ns).get(name, []):
            if isinstance(statement, ast.ImportFrom):
                relative = "." * statement.level + (statement.module or "")
                origin = sys.modules.get(importlib.util.resolve_name(relative, module.__package__))
                for alias in statement.names:
                    if name == (alias.asname or alias.name):
                        self.visit(origin, alias.name)
            elif not isinstance(statement, ast.Import):
                self._take(module, self._trimmed(statement))

    def _is_the_users(self, module: ModuleType, file: str) -> bool:
        ours = module.__name__.startswith(("pytest_clivsmcp", "_clivsmcp"))
        installed = "site-packages" in file
        return (
            file.endswith(".py")
            and Path(file).is_relative_to(self._root)
            and not (ours or installed)
        )

    def _trimmed(self, statement: ast.stmt) -> ast.stmt:
        statement = copy.deepcopy(statement)
        node: Any
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list = [
                    d for d in node.decorator_list if "mark." not in ast.unparse(d)
                ]
            elif isinstance(node, ast.Call) and not self._rehearsed:
                node.keywords = [keyword for keyword in node.keywords if keyword.arg != "rehearsal"]
        return statement

    def _take(self, module: ModuleType, statement: ast.stmt) -> None:
        self.texts.add(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self.visit(module, node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                owner = getattr(module, node.value.id, None)
                if isinstance(owner, ModuleType):
                    self.visit(owner, node.attr)
