"""An agent with no tool for skills loads one by reading its files in the shell."""

import posixpath
import re

from .syntax import Command

_READERS = {"cat", "head", "tail", "nl", "wc", "ls", "sed"}
# Of sed's scripts only a range of lines, since others can write files and start programs.
_OPTION = re.compile(r"-[a-hj-zA-Z]{1,3}|[-+]?\d+|-n\d+|\d+(,(\d+|\$))?p")


def reads_only_the_skill(command: Command, skill: str) -> bool:
    program, *arguments = command.words
    files = [word for word in arguments if not _OPTION.fullmatch(word.text)]
    if program.text == "sed" and [word.text for word in arguments[:1]] != ["-n"]:
        return False
    if program.text == "sed" and len(arguments) - len(files) != 2:
        return False
    return (
        program.text in _READERS
        and bool(files)
        and command.plain
        and all(
            word.fixed and f"/skills/{skill}/" in f"{posixpath.normpath(word.text)}/"
            for word in files
        )
    )
