"""Hashes of what an arm or a Markdown task is made of, by which a resumed run notices a change.

`arm_digests` covers an arm's own files and settings. `tool_code` covers the code behind its
commands. It starts at each program, and follows what each script names: the programs that a
launcher starts, and the modules that Python or JavaScript imports. A package counts whole, with
the versions of the packages that it requires.

The hashes are stored in run.json. Any change to what is hashed, or to the names under which the
hashes are kept, stops stored runs from resuming.
"""

import hashlib
import importlib.metadata
import itertools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ..config.task_file import TaskFile
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.visibility import SCRIPT_SUFFIXES, SHELL, interpreter_of
from ..sandbox.workspace import Workspace

_HEX_DIGITS = 16

_JS_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_SOURCE_SUFFIXES = {*SCRIPT_SUFFIXES, *_JS_SUFFIXES}
_CODE_SUFFIXES = {*_SOURCE_SUFFIXES, ".so", ".dylib", ".node", ".wasm"}
_MOST_SCRIPT_BYTES = 2**20
# These only run a tool, so their own version is not the tool's.
_RUNNER = re.compile(rf"python[\d.]*|node|ruby|perl|php|java|npx|uvx?|docker|env|{SHELL.pattern}")
# The word that names a command, past any variables and any `exec` or `env`.
_SHELL_COMMAND = re.compile(
    r"""(?:^|[;&|(]|\b(?:then|else|do) )\s*(?:(?:\w+=\S*|exec|env) +)*["']?([\w./+-]+)"""
)
_SHELL_PATH = re.compile(r"[\w./+-]*[./][\w./+-]+")
_HANDS_OVER = re.compile(r"\bexec |\$\{?[@*]")
_SYSTEM_FOLDERS = (Path("/bin"), Path("/usr/bin"))
_PYTHON_MODULE = re.compile(r" -m +(\w+)")
_PYTHON_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from +(\w+)[\w.]* +import|import +([\w., ]+))", re.MULTILINE
)
_JS_IMPORT = re.compile(r"""\b(?:from|import|require(?:\.resolve)?)\s*\(?\s*["']([^"'\n]+)["']""")
# Run by a tool's own Python. Prints where some modules are, apart from the standard library's.
_LOCATE = """
import importlib.util, json, os, sys
folders, names = json.load(sys.stdin)
sys.path[:1] = folders
found = []
for spec in filter(None, map(importlib.util.find_spec, set(names) - {"__main__"})):
    found += spec.submodule_search_locations or [spec.origin] * spec.has_location
standard = os.path.dirname(os.__file__)
own = [p for p in found if os.path.dirname(p) not in (standard, standard + "/lib-dynload")]
print(json.dumps([own, sys.path]))
"""


def digest(value: object) -> str:
    """Hash a JSON value. The order of its keys does not count."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_HEX_DIGITS]


def _file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:_HEX_DIGITS]


def _files_digest(files: Iterable[Path], root: Path) -> str:
    return digest({str(file.relative_to(root)): _file_digest(file) for file in files})


def task_file_digest(task: TaskFile, *, rehearsed: bool) -> str:
    """Hash a Markdown task and the files that it uses. Its steps count only in a rehearsal."""
    fields = {"prompt", "setup", "values", "checks"}
    if rehearsed:
        fields.add("rehearsal")
    files = [
        (name, _file_digest(path) if path.is_file() else False)
        for name, path in [*task.copies.items(), *task.scripts.items()]
    ]
    content = task.model_dump(include=fields, exclude_defaults=True)
    # Values are drawn in this order, so it decides what each trial gets.
    value_names = list(task.values)
    return digest([content, value_names, files])


def arm_digests(prepared_arm: PreparedArm) -> dict[str, str]:
    """Hash each part of an arm. The keys are how a message names the part that has changed."""
    arm = prepared_arm.arm
    digests = {"env": digest(arm.env), "hosts": digest(arm.hosts)}
    if arm.setup:
        digests["setup"] = digest(arm.setup)
    if prepared_arm.workspace:
        digests["workspace"] = _workspace_digest(prepared_arm.workspace)
    if arm.sheet:
        digests["cheat sheet"] = digest(arm.sheet)
    if prepared_arm.instructions:
        digests["project instructions"] = digest(prepared_arm.instructions)
    if prepared_arm.all_servers:
        digests["MCP config"] = _config_digest(prepared_arm)
    if arm.has_overrides:
        digests["overrides"] = digest([arm.hide, arm.describe, arm.server_instructions])
    if prepared_arm.skill_folder:
        digests["skill text"] = _skill_digest(prepared_arm.skill_folder)

    programs = [*arm.commands, *prepared_arm.wrapped_commands]
    for name, server in prepared_arm.configured_servers.items():
        expanded = server.expand({}, prepared_arm.experiment.folder)
        programs.append(expanded.command or "")
        if scripts := [Path(word) for word in expanded.args if _is_script(word)]:
            digests[f"the script of {name}"] = digest([_file_digest(file) for file in scripts])
    for program in programs:
        found = shutil.which(program, path=prepared_arm.search_path)
        # A runner's stand-in has paths of this machine.
        if found and Path(found).parent != prepared_arm.stand_in_folder:
            digests[f"the program {Path(program).name}"] = _file_digest(Path(found))
    return digests


def _config_digest(prepared_arm: PreparedArm) -> str:
    """Hash an arm's MCP configs before ${VAR} is filled in, so a new token or port is no change."""
    configs = []
    # Every tier's, so that running one tier and then another is no change.
    for tier in prepared_arm.arm.config_tiers:
        config = {}
        for name, server in prepared_arm.rebuilt(tier=tier).configured_servers.items():
            config[name] = server.model_dump(exclude_defaults=True)
            if server.tool_filter:
                config[name]["tool_filter"] = server.tool_filter.model_dump()
        # Adding an optional tier that shares another's config is no change either.
        if tier in prepared_arm.experiment.optional_tiers and config in configs:
            continue
        configs.append(config)
    return digest(configs)


def _skill_digest(folder: Path) -> str:
    """Hash a skill's files, apart from hidden ones and those in folders such as __pycache__."""
    files = []
    for file in folder.rglob("*"):
        is_hidden = any(part.startswith((".", "__")) for part in file.relative_to(folder).parts)
        if file.is_file() and not is_hidden:
            files.append(file)
    return _files_digest(files, folder)


def _workspace_digest(workspace: Workspace) -> str:
    """Hash a workspace's scripts. Its other files may be reports, which each command changes."""
    scripts = [f for f in workspace.copied if f.suffix in SCRIPT_SUFFIXES and f.is_file()]
    return _files_digest(scripts, workspace.root)


def _is_script(word: str) -> bool:
    """Whether a server's argument names a script, such as the server.py that it runs."""
    return word.startswith("/") and word.endswith(tuple(SCRIPT_SUFFIXES)) and Path(word).is_file()


def tool_code(prepared_arm: PreparedArm) -> dict[str, str]:
    """Hash each part of an arm's commands and servers, by the name that a message gives it."""
    code = _Collector(prepared_arm.search_path, prepared_arm.arm.env)
    for command in [*prepared_arm.arm.commands, *prepared_arm.wrapped_commands]:
        code.add_command([command])
    # Every tier's, so that running one tier and then another is no change.
    for tier in prepared_arm.arm.config_tiers:
        for server in prepared_arm.rebuilt(tier=tier).all_servers.values():
            server = server.expand({}, prepared_arm.experiment.folder)
            if server.command:
                folders = [server.cwd or "", *server.env.get("PYTHONPATH", "").split(":")]
                words = [server.command, *server.args]
                code.add_command(words, [Path(folder) for folder in folders if folder])
    return {name: digest(sorted(hashes)) for name, hashes in sorted(code.hashes.items())}


class _Collector:
    """Gathers the hashes of a tool's parts, by name. Two parts may have the same name."""

    def __init__(self, search_path: str, env: Mapping[str, str]) -> None:
        self._search_path = search_path
        self._env = {"PATH": search_path, **env}
        self.hashes: dict[str, set[str]] = {}
        self._visited: set[Path] = set()

    def add_command(self, words: Sequence[str], folders: Sequence[Path] = ()) -> None:
        """Add a program, and any script or module that it is given. Ignore a missing one.

        `folders` are further places in which a Python finds modules.
        """
        found = shutil.which(words[0], path=self._search_path)
        if found is None:
            return
        program = Path(found)
        for word in words[1:]:
            if word.startswith("/") and Path(word).suffix in _SOURCE_SUFFIXES:
                self._add_file(Path(word), program, folders)
        if program.name.startswith("python"):
            self._add_modules(_PYTHON_MODULE.findall(" ".join(words)), program, folders)
        elif SHELL.fullmatch(program.name) and "-c" in words[:-1]:
            self._add_launched(words[words.index("-c") + 1], Path("/"))
        elif _RUNNER.fullmatch(program.name):
            return
        elif program.parent.name == "shims":  # pyenv and its like choose a version at run time
            for pattern in ("versions/*/bin", "installs/*/*/bin"):
                for file in program.parent.parent.glob(f"{pattern}/{program.name}"):
                    self._add_file(file, None, folders)
        else:
            self._add_file(program, None, folders)

    def _note(self, name: str, value: str) -> None:
        self.hashes.setdefault(name, set()).add(value)

    def _is_new(self, path: Path) -> bool:
        is_new = path not in self._visited
        self._visited.add(path)
        return is_new

    def _add_file(self, file: Path, interpreter: Path | None, folders: Sequence[Path] = ()) -> None:
        """Add a program or a script, and what it names."""
        file = file.resolve()
        if not (file.is_file() and self._is_new(file)):
            return
        with file.open("rb") as opened:
            text = opened.read(_MOST_SCRIPT_BYTES).decode(errors="replace")
        named = interpreter_of(text)
        if interpreter is None and named:
            interpreter = Path(shutil.which(named, path=self._search_path) or named)
        language = interpreter.name if interpreter else ""
        # The first line of an installed script has a path of this machine.
        is_script = named and file.stat().st_size < _MOST_SCRIPT_BYTES
        self._note(file.name, digest(text.partition("\n")[2]) if is_script else _file_digest(file))
        if "node_modules" in file.parts:
            packages = (folder for folder in file.parents if "name" in _manifest(folder))
            self._add_node_package(next(packages, file.parent))
        elif file.suffix in _JS_SUFFIXES or language == "node":
            self._add_js_imports(file, text)
        elif file.suffix == ".py" or language.startswith("python"):
            python = interpreter if interpreter and language.startswith("python") else "python3"
            self._add_modules(_imported_by(text), python, [file.parent, *folders])
        elif file.suffix == ".sh" or SHELL.fullmatch(language):
            self._add_launched(text, file.parent)

    def _add_launched(self, script: str, folder: Path) -> None:
        """Add the programs that a shell script in this folder starts, and the code it names."""
        for line in script.replace("\\\n", " ").splitlines():
            if line.lstrip().startswith("#"):
                continue
            paths = []
            for word in _SHELL_PATH.findall(line):
                # A path often follows a variable that holds the script's own folder.
                places = (folder / word.lstrip("/"), Path("/", word))
                paths += [str(place) for place in places if os.path.isfile(place)][:1]  # noqa: PTH113
            modules = [f"-m {name}" for name in _PYTHON_MODULE.findall(line)]
            for name in [*_SHELL_COMMAND.findall(line), *paths]:
                program = Path(shutil.which(name, path=self._search_path) or name)
                # An update of the system's cat or grep is not a new version of the tool.
                is_a_helper = program.parent in _SYSTEM_FOLDERS and not _HANDS_OVER.search(line)
                if _RUNNER.fullmatch(program.name) or not is_a_helper:
                    self.add_command([name, *paths, *modules])
            for path in paths:
                if Path(path).suffix in _SOURCE_SUFFIXES:
                    self._add_file(Path(path), None)

    def _add_modules(
        self, names: Iterable[str], python: Path | str, folders: Sequence[Path]
    ) -> None:
        """Add these Python modules and packages, with all that they need."""
        wanted = sorted(set(names))
        if not wanted:
            return
        question = json.dumps([list(map(str, folders)), wanted]).encode()
        try:
            command = [python, "-B", "-c", _LOCATE]
            done = subprocess.run(command, input=question, env=self._env, capture_output=True)
            modules, places = json.loads(done.stdout)
        except (OSError, ValueError):  # then it cannot run the tool either
            return
        imported: list[str] = []
        for module in filter(self._is_new, map(Path, modules)):
            files = list(_code_in(module)) if module.is_dir() else [module]
            self._note(module.name, _files_digest(files, module))
            owners = list(_distributions_with(module))
            for owner in owners:
                self._note(module.name, owner.version)
                self._add_requirements(owner, places)
            for file in files:
                if file.suffix == ".py" and not owners:
                    imported += _imported_by(file.read_text(errors="replace"))
        self._add_modules(imported, python, folders)

    def _add_requirements(
        self, distribution: importlib.metadata.Distribution, places: list[str]
    ) -> None:
        """Add the version of each installed package that this one needs, directly or not."""
        for line in distribution.requires or []:
            with suppress(InvalidRequirement):
                requirement = Requirement(line)
                if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
                    continue
                for found in importlib.metadata.distributions(name=requirement.name, path=places):
                    if found.version not in self.hashes.get(found.name, ()):
                        self._note(found.name, found.version)
                        self._add_requirements(found, places)

    def _add_js_imports(self, file: Path, text: str) -> None:
        for name in _JS_IMPORT.findall(text):
            if name.startswith("."):
                endings = ("", *_JS_SUFFIXES, "/index.js", "/index.ts")
                # TypeScript imports a file by the name that it will have once compiled.
                stems = (name, re.sub(r"\.[mc]?jsx?$", "", name))
                for stem, ending in itertools.product(stems, endings):
                    self._add_file(file.parent / f"{stem}{ending}", None)
            else:
                package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
                for folder in _installed(package, file):
                    self._add_node_package(folder)

    def _add_node_package(self, folder: Path) -> None:
        """Add an npm package's code and version, and those of its platform's binary package.

        Of the others that it depends on directly, only the version counts.
        """
        if not self._is_new(folder):
            return
        files = [f for f in _code_in(folder) if "node_modules" not in f.relative_to(folder).parts]
        self._note(folder.name, _files_digest(files, folder))
        manifest = _manifest(folder)
        self._note(folder.name, str(manifest.get("version")))
        for name in manifest.get("optionalDependencies", ()):
            for dependency in _installed(name, folder / "package.json"):
                self._add_node_package(dependency)
        for name in manifest.get("dependencies", ()):
            for dependency in _installed(name, folder / "package.json"):
                self._note(name, str(_manifest(dependency).get("version")))


def _imported_by(source: str) -> Iterator[str]:
    """Yield the top-level name of each module that some Python imports."""
    for after_from, after_import in _PYTHON_IMPORT.findall(source):
        yield from re.findall(r"(?:^|,) *(\w+)", after_from or after_import)


def _code_in(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        is_code = file.suffix in _CODE_SUFFIXES if file.suffix else os.access(file, os.X_OK)
        if is_code and file.is_file():
            yield file


def _distributions_with(module: Path) -> Iterator[importlib.metadata.Distribution]:
    """Yield the installed packages that a top-level module or package is part of."""
    first_path = re.compile(rf"^{re.escape(module.name)}[/,]", re.M)
    for distribution in importlib.metadata.distributions(path=[str(module.parent)]):
        if first_path.search(distribution.read_text("RECORD") or ""):
            yield distribution


def _installed(package: str, importer: Path) -> list[Path]:
    """Return the folder in which Node would find a package, if there is one."""
    folders = (parent / "node_modules" / package for parent in importer.parents)
    return [folder.resolve() for folder in folders if folder.is_dir()][:1]


def _manifest(folder: Path) -> dict[str, Iterable[str]]:
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / "package.json").read_bytes()))
    return {}
