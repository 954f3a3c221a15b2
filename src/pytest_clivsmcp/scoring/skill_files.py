"""Recognising shell commands that read a skill's files or run its scripts."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from ..records.transcript import ToolCall
from .shell_syntax import Command, NotSimple, Word, simple_commands

# The NAME in /skills/NAME, or in r0/NAME, which is how Codex lists a folder of skills.
# A slash, a blank, a quote, an operator or the end of the text must follow it.
_SKILL_FOLDER = re.compile(r"""(?:/skills|(?<![\w/.-])r\d+)/([\w.-]+)(?![^/\s'";|&])""")

_READERS = {"cat", "head", "tail", "nl", "wc", "ls"}
_SEARCHERS = {"grep", "rg"}
# Arguments that name no file and no program: short options other than -f, numbers, -- and --files.
_HARMLESS_OPTION = re.compile(r"-[a-eg-zA-Z]{1,4}\d*|[-+]?\d+|--|--files")
# The options of grep and rg that a number follows, as in `-A 3`.
_OPTION_WITH_NUMBER = re.compile(r"-\w*[ABCm]")
_RECURSIVE_OPTION = re.compile(r"-\w*[rR]")
# A sed script that only prints lines, such as 1,200p. Others can write files and start programs.
_SED_PRINTING_LINES = re.compile(r"sed -n (\d+(,(\d+|\$))?p;? ?)+")

# What may come before a script's path. Other options could make an interpreter run something else.
_INTERPRETER = re.compile(
    r"(?:uv run )?python[\d.]*(?: -u)?|bash|sh|node|ruby|perl|(?:uv|deno|bun) run|bun"
)
_MOST_INTERPRETER_WORDS = 4  # as in `uv run python -u`


def skill_in(text: str) -> str | None:
    """Return the name of the skill whose folder a command or a path mentions, if any."""
    match = _SKILL_FOLDER.search(text)
    return match[1] if match else None


def skill_uses(commands: Sequence[Command], skill: str, cwd: str) -> Iterator[bool]:
    """Say of each command whether it only reads the skill, runs its script, or enters its folder.

    A command that filters what the previous one read, as in `cat SKILL.md | head`, is reading too.
    """
    is_a_read = False
    for command in commands:
        follows_a_read, is_a_read = is_a_read, False
        if runs_skill_script(command.words, skill, cwd):
            yield True
        elif new_cwd := folder_entered(command.words, cwd):
            # A shell that has gone into the skill's folder must be able to come back.
            yield skill in (skill_in(cwd), skill_in(new_cwd))
            cwd = new_cwd
        else:
            is_a_read = _only_reads_skill(command, skill, cwd, follows_a_read=follows_a_read)
            yield is_a_read


def with_folders(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """Fill in `cwd` on each shell call, for an agent whose shell stays where `cd` left it."""
    updated_calls = []
    cwd = ""
    for call in calls:
        if call.command is None or call.refused:
            updated_calls.append(call)
            continue
        updated_calls.append(call.model_copy(update={"cwd": cwd}) if cwd else call)
        if "cd" in call.command:  # this saves parsing most calls
            with contextlib.suppress(NotSimple):  # a script is taken not to move the shell
                for command in simple_commands(call.command):
                    cwd = folder_entered(command.words, cwd) or cwd
    return updated_calls


def folder_entered(words: Sequence[Word], cwd: str) -> str | None:
    """Return the folder that a `cd` command goes to, or None for any other command."""
    if len(words) != 2 or words[0].text != "cd":
        return None
    folder = words[1]
    if not folder.fixed or folder.text == "-":
        return "/"  # The folder is unknown, so give one that is no skill's.
    return _resolve(folder.text, cwd)


def runs_skill_script(words: Sequence[Word], skill: str, cwd: str) -> bool:
    """Say whether a command starts a file in the skill's scripts/, alone or by an interpreter."""
    for position, word in enumerate(words[: _MOST_INTERPRETER_WORDS + 1]):
        if not word.fixed:
            return False
        interpreter = " ".join(earlier.text for earlier in words[:position])
        # A program without a slash is looked for on PATH, whichever folder the shell is in.
        is_run = _INTERPRETER.fullmatch(interpreter) if interpreter else "/" in word.text
        if word.text.startswith("-") or not is_run:
            continue
        path = _resolve(word.text, cwd)
        if skill_in(path) == skill and f"/{skill}/scripts/" in path:
            return True
    return False


def _resolve(path: str, cwd: str) -> str:
    """Join a path to `cwd`, unless it already names a skill's folder or the home folder."""
    if skill_in(path) or path.startswith("~"):
        return posixpath.normpath(path)
    return posixpath.normpath(posixpath.join(cwd, path))


def _only_reads_skill(command: Command, skill: str, cwd: str, *, follows_a_read: bool) -> bool:
    words = [word.text for word in command.words]
    files = _files_read(words)
    has_variable = any("$" in word.text and not word.fixed for word in command.words)
    if files is None or has_variable:
        return False
    if files:
        return all(skill_in(_resolve(file, cwd)) == skill for file in files)

    # Given no file, a command reads either the current folder or its standard input.
    is_recursive = any(_RECURSIVE_OPTION.match(word) for word in words)
    if words[0] in ("ls", "rg") or is_recursive:
        return skill_in(cwd) == skill
    return follows_a_read and command.plain


def _files_read(words: list[str]) -> list[str] | None:
    """Return the files that a command reads, or None if it may do more than read."""
    if not words:
        return None
    program = words[0]
    if _SED_PRINTING_LINES.fullmatch(" ".join(words[:3])):
        operands = words[3:]
    elif program in _READERS:
        operands = [word for word in words[1:] if not _HARMLESS_OPTION.fullmatch(word)]
    elif program in _SEARCHERS:
        operands = _search_operands(words)
    else:
        return None

    has_unknown_option = any(word.startswith("-") for word in operands)
    if has_unknown_option:
        return None
    if program in _SEARCHERS and "--files" not in words:
        return operands[1:]  # The first is the pattern.
    return operands


def _search_operands(words: list[str]) -> list[str]:
    """Return the arguments of grep or rg without the harmless options."""
    operands = []
    for previous, word in itertools.pairwise(words):
        is_a_number_to_find = word.isdecimal() and not _OPTION_WITH_NUMBER.fullmatch(previous)
        if is_a_number_to_find or not _HARMLESS_OPTION.fullmatch(word):
            operands.append(word)
    return operands
