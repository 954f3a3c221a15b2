"""An experiment for the user's own tool, from the commands that start it."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...config.server_files import load_servers
from ...config.servers import anchor
from ...records.base import SetupError
from ...sandbox.environment import inherited_variables, secret_values
from ...sandbox.runners import npx_call, pinned_program
from ...sandbox.toolcache import own_programs, published_version
from . import Files

_HELP_LIMIT = 6000


@dataclass
class Scaffold:
    """`advice` is what the user must still do."""

    name: str
    advice: list[str] = field(default_factory=list)
    _pins: dict[str, str] = field(default_factory=dict)
    _files: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return Path("experiments", self.name)

    def files(self, cli: str | None, mcp: str | None) -> Files:
        environment = Environment(
            loader=PackageLoader(__package__),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
            # Tasks have {{placeholders}} of their own.
            variable_start_string="<<",
            variable_end_string=">>",
        )
        environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
        facts = {
            "name": self.name,
            "skill": re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-") or "tool",
            "cli": cli and self._cli(_words("--cli", cli)),
            "config": mcp and self._config(mcp.strip()),
            "npm": [f"{package}@{version}" for package, version in self._pins.items()],
        }
        targets = {"experiment.toml": "experiment.toml", "example.md": "tasks/example.md"}
        targets |= {"SKILL.md": "skill/SKILL.md"} if cli else {}
        for template, target in targets.items():
            self._files[target] = environment.get_template(template).render(facts)
        return {self.folder / name: text.encode() for name, text in sorted(self._files.items())}

    def _cli(self, words: list[str]) -> dict[str, Any]:
        typed = os.path.expanduser(words[0])  # noqa: PTH111 - ./tool must keep its dot
        if (call := npx_call(words)) and (pinned := self._pin(words)):
            folder = own_programs(call.package, self._pins[call.package])
            words, typed = [pinned, *call.arguments], str(folder / pinned)
        if not (found := shutil.which(typed)):
            raise SetupError(f"--cli: {words[0]} is not a program, here or on PATH")
        command, path = Path(words[0]).name, []
        if len(words) > 1:  # or `python` would be in surface, with all that it can do
            command, path = self.name, ["bin"]
            program = (
                str(Path(found).absolute()) if "/" in words[0] or words[0] == command else words[0]
            )
            self._files[f"bin/{command}"] = self._launcher([program, *words[1:]])
        elif "/" in words[0]:
            path = [self._from_experiment(Path(found).parent)]
        flag, usage = _help(
            [str(Path(found).absolute()), *self._anchored(words[1:], absolute=True)]
        )
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", usage))])
        return {"command": command, "path": path, "flag": flag, "usage": usage, "fence": fence}

    def _launcher(self, words: list[str]) -> str:
        line = shlex.join(self._anchored(words, absolute=True))
        return f'#!/bin/sh\nexec {line} "$@"\n'

    def _config(self, given: str) -> str:
        server: dict[str, Any]
        if re.match(r"https?://\S+$", given):
            url = re.sub(
                r"([?&])([\w-]+)=([^&#]+)",
                lambda m: f"{m[1]}{m[2]}={self._kept_out(m[2], m[3])}",
                given,
            )
            server = {"type": "sse" if re.search(r"/sse/?(\?|$)", url) else "http", "url": url}
        elif given.endswith((".json", ".jsonc")) and (file := Path(given).expanduser()).is_file():
            for each in load_servers(file.resolve(), self.folder.resolve()).values():
                self._pin([each.command or "", *each.args])
            return self._from_experiment(file)
        else:
            server = self._server(_words("--mcp", given))
        self._files["servers.json"] = (
            json.dumps({"mcpServers": {self.name: server}}, indent=2) + "\n"
        )
        return "servers.json"

    def _server(self, words: list[str]) -> dict[str, Any]:
        env = {}
        while len(words) > 1 and (assignment := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0])):
            name, value, words = assignment[1], assignment[2], words[1:]
            env[name] = self._kept_out(name, value)
        for number, (before, word) in enumerate(itertools.pairwise(words), 1):
            if flag := re.fullmatch(r"(--[\w-]+)=(.+)", word):
                words[number] = f"{flag[1]}={self._kept_out(flag[1], flag[2])}"
            elif re.fullmatch(r"--[\w-]+", before) and not word.startswith("-"):
                words[number] = self._kept_out(before, word)
        command = Path(words[0]).expanduser()
        if not shutil.which(str(command.absolute()) if "/" in words[0] else words[0]):
            raise SetupError(f"--mcp: {words[0]} is not a program, a URL or a config file")
        self._pin(words)
        program = self._from_experiment(command) if "/" in words[0] else words[0]
        return {"command": program, "args": list(self._anchored(words[1:]))} | (
            {"env": env} if env else {}
        )

    def _kept_out(self, name: str, value: str) -> str:
        """The config will be committed, so a credential in it becomes a variable."""
        variable = name.lstrip("-").replace("-", "_").upper()
        if not secret_values({variable: value}) or value.startswith("${"):
            return value
        self.advice.append(f"set {variable} in the shell or in .env: it is not written down")
        return f"${{{variable}}}"

    def _pin(self, words: list[str]) -> str | None:
        """Put npx's package in the tool cache, and give the name of its program."""
        if (call := npx_call(words)) is None:
            return None
        self._pins[call.package] = published_version(call.package, call.version)
        return pinned_program(call._replace(version=None), self._pins)

    def _anchored(self, words: list[str], *, absolute: bool = False) -> Iterator[str]:
        for word in words:
            flag, path = anchor(word, Path.cwd())
            yield (
                word
                if path is None
                else flag + (str(path) if absolute else self._from_experiment(path))
            )

    def _from_experiment(self, path: Path) -> str:
        path = Path(os.path.abspath(path))  # noqa: PTH100 - a virtualenv's link must stay a link
        return os.path.relpath(path, self.folder) if path.is_relative_to(Path.cwd()) else str(path)


def _words(flag: str, command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise SetupError(f"{flag}: cannot read {command!r}: {error}") from None
    if not words or {"|", "&&", "||", ";", ">", "<"} & set(words):
        raise SetupError(f"{flag} takes one command, with no pipe or chain: put those in a script")
    return words


def _help(command: list[str]) -> tuple[str | None, str]:
    """The flag that makes the tool describe itself, and what it says."""
    with tempfile.TemporaryDirectory() as home:
        try:
            done = subprocess.run(
                [*command, "--help"],
                cwd=home,
                env=inherited_variables() | {"PATH": os.environ.get("PATH", ""), "HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=10,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None, ""
    if done.returncode:
        return None, ""
    usage = printable(re.sub(r"\x1b\[[\d;]*m", "", done.stdout or done.stderr)).strip()
    return "--help", usage if len(usage) <= _HELP_LIMIT else usage[:_HELP_LIMIT].rpartition("\n")[0]
