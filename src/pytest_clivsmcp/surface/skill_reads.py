"""An agent with no tool for skills loads one by reading its files in the shell."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from .syntax import Command

_READERS = {"cat", "head", "tail", "nl", "wc", "ls"}
_SEARCHERS = {"grep", "rg"}
# None of these names a file or a program.
_OPTION = re.compile(r"-[a-eg-zA-Z]{1,4}\d*|[-+]?\d+|--|--files")
_RECURSIVE = re.compile(r"-\w*[rR]")
# Of sed's scripts only ranges of lines, since others can write files and start programs.
_SED = re.compile(r"sed -n (\d+(,(\d+|\$))?p;? ?)+")


def skill_in(text: str) -> str | None:
    """The skill whose folder a command or path names. Codex lists a folder of skills as r0."""
    found = re.search(r"""(?:/skills|(?<![\w/.-])r\d+)/([\w.-]+)(?![^/\s'";|&])""", text)
    return found[1] if found else None


def skill_reads(commands: Sequence[Command], skill: str, cwd: str) -> Iterator[bool]:
    """For each command, whether it only reads the skill, or filters what the last one read."""
    reads = False
    for command in commands:
        files = _files_read(words := [word.text for word in command.words])
        if files is None or not all(word.fixed or "$" not in word.text for word in command.words):
            reads = False
        elif files:
            places = (file if skill_in(file) else posixpath.join(cwd, file) for file in files)
            reads = all(skill_in(posixpath.normpath(place)) == skill for place in places)
        elif words[0] in ("ls", "rg") or any(map(_RECURSIVE.match, words)):
            reads = skill_in(cwd) == skill  # with no file, these go through the folder
        else:
            reads = reads and command.plain
        yield reads


def _files_read(words: list[str]) -> list[str] | None:
    if _SED.fullmatch(" ".join(words[:3])):
        rest = words[3:]
    elif words[:1] and words[0] in _READERS | _SEARCHERS:
        rest = [word for word in words[1:] if not _OPTION.fullmatch(word)]
    else:
        return None
    if any(word.startswith("-") for word in rest):
        return None
    has_pattern = words[0] in _SEARCHERS and "--files" not in words
    return rest[has_pattern:]
