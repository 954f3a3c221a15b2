"""An agent with no tool for skills loads one by reading its files in the shell."""

import posixpath
import re

from .syntax import Command

_READERS = {"cat", "head", "tail", "nl", "wc", "ls"}
_OPTION = re.compile(r"-[a-zA-Z]{1,3}\d*|[-+]?\d+")
# Of sed's scripts only a range of lines, since others can write files and start programs.
_SED = re.compile(r"sed -n \d+(,(\d+|\$))?p")


def reads_only_the_skill(command: Command, skill: str) -> bool:
    words = [word.text for word in command.words]
    if _SED.fullmatch(" ".join(words[:3])):
        files = words[3:]
    else:
        files = [word for word in words[1:] if words[0] in _READERS and not _OPTION.fullmatch(word)]
    is_plain = command.plain and all(word.fixed for word in command.words)
    inside = (f"/skills/{skill}/" in f"{posixpath.normpath(f)}/" and f[0] != "-" for f in files)
    return is_plain and bool(files) and all(inside)
