"""Shell commands that read a skill's files or run its scripts."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from ...records.transcript import ToolCall
from .syntax import Command, NotSimple, simple_commands
from .words import Word

SkillUse = Literal["read", "script", "move"]

_READERS = {"cat", "head", "tail", "nl", "wc", "ls"}
_SEARCHERS = {"grep", "rg"}
# None of these names a file or a program.
_OPTION = re.compile(r"-[a-eg-zA-Z]{1,4}\d*|[-+]?\d+|--|--files")
_RECURSIVE = re.compile(r"-\w*[rR]")
# Of sed's scripts only ranges of lines, since others can write files and start programs.
_SED = re.compile(r"sed -n (\d+(,(\d+|\$))?p;? ?)+")
# How a script may be started. Other options could make an interpreter run something else.
_INTERPRETER = re.compile(
    r"(?:uv run )?python[\d.]*(?: -u)?|bash|sh|node|ruby|perl|(?:uv|deno|bun) run|bun"
)


def skill_in(text: str) -> str | None:
    """The skill whose folder a command or path names. Codex lists a folder of skills as r0."""
    found = re.search(r"""(?:/skills|(?<![\w/.-])r\d+)/([\w.-]+)(?![^/\s'";|&])""", text)
    return found[1] if found else None


def skill_uses(commands: Sequence[Command], skill: str, cwd: str) -> Iterator[SkillUse | None]:
    """What each command does with the skill, if it does nothing else.

    A command that filters what the last one read is reading too.
    """
    use: SkillUse | None = None
    for command in commands:
        if runs_skill_script(command.words, skill, cwd):
            use = "script"
        elif folder := folder_entered(command.words, cwd):
            # A shell that has gone into the skill's folder must be able to come back.
            use = "move" if skill in (skill_in(cwd), skill_in(folder)) else None
            cwd = folder
        elif _reads(command, skill, cwd, follows_a_read=use == "read"):
            use = "read"
        else:
            use = None
        yield use


def with_folders(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """Tell each shell call where it ran, for an agent whose shell stays where `cd` left it."""
    placed, cwd = [], ""
    for call in calls:
        if call.command is None or call.refused:
            placed.append(call)
            continue
        placed.append(call.model_copy(update={"cwd": cwd}) if cwd else call)
        if "cd" in call.command:
            with contextlib.suppress(NotSimple):
                for command in simple_commands(call.command):
                    cwd = folder_entered(command.words, cwd) or cwd
    return placed


def _resolved(path: str, cwd: str) -> str:
    is_whole = skill_in(path) or path.startswith("~")
    return posixpath.normpath(path if is_whole else posixpath.join(cwd, path))


def folder_entered(words: Sequence[Word], cwd: str) -> str | None:
    """Where the command leaves the shell, if it is a `cd`."""
    if len(words) != 2 or words[0].text != "cd":
        return None
    folder = words[1]
    if not folder.fixed or folder.text == "-":
        return "/"  # unknown, and so no skill's
    return _resolved(folder.text, cwd)


def runs_skill_script(words: Sequence[Word], skill: str, cwd: str) -> bool:
    """Whether the command starts a file in the skill's scripts/, by itself or by an interpreter."""
    for position, word in enumerate(words[:5]):
        if not word.fixed:
            return False
        before = " ".join(earlier.text for earlier in words[:position])
        # A program without a slash is looked for on PATH, wherever the shell stands.
        is_started = _INTERPRETER.fullmatch(before) if before else "/" in word.text
        if is_started and not word.text.startswith("-"):
            place = _resolved(word.text, cwd)
            if skill_in(place) == skill and f"/{skill}/scripts/" in place:
                return True
    return False


def _reads(command: Command, skill: str, cwd: str, *, follows_a_read: bool) -> bool:
    words = [word.text for word in command.words]
    files = _files_read(words)
    if files is None or any("$" in word.text and not word.fixed for word in command.words):
        return False
    if files:
        return all(skill_in(_resolved(file, cwd)) == skill for file in files)
    if words[0] in ("ls", "rg") or any(map(_RECURSIVE.match, words)):
        return skill_in(cwd) == skill  # with no file, these go through the folder
    return follows_a_read and command.plain


def _files_read(words: list[str]) -> list[str] | None:
    if _SED.fullmatch(" ".join(words[:3])):
        rest = words[3:]
    elif words[:1] and words[0] in _READERS:
        rest = [word for word in words[1:] if not _OPTION.fullmatch(word)]
    elif words[:1] and words[0] in _SEARCHERS:
        rest = []
        for before, word in itertools.pairwise(words):
            is_a_number_to_find = word.isdecimal() and not re.fullmatch(r"-\w*[ABCm]", before)
            if is_a_number_to_find or not _OPTION.fullmatch(word):
                rest.append(word)
    else:
        return None
    if any(word.startswith("-") for word in rest):
        return None
    has_pattern = words[0] in _SEARCHERS and "--files" not in words
    return rest[has_pattern:]
