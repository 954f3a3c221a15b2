"""Turning what belongs to the recorded attempt into today's: its folder, id, ports and secrets."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..scoring.words import has_digit, replace_words, words_in

_TRIAL_FOLDER = re.compile(r"(?:~|/)(?:[\w.@+-]*/)*cvm-([0-9a-f]{12})\b")
_NAMED_SECRET = re.compile(r"\[redacted:(\w+)\]")
# A port has at least this many digits. A shorter word in a prompt is part of the task.
_SHORTEST_PARTICULAR = 4


class AttemptMap:
    """Rewrites text of the recorded attempt as it would have been in this one."""

    def __init__(
        self, stream: Iterable[str], prompts: tuple[str, str], root: Path, env: Mapping[str, str]
    ) -> None:
        """`stream` is the recorded transcript, and `prompts` are the recorded one and today's.

        `root` is today's trial folder, and `env` has the variables of today's shell.
        """
        self._env = env
        # Applied in this order, to any part of a text.
        self._texts: dict[str, str] = {}
        self._words: dict[str, str] = {}
        for line in stream:
            found = _TRIAL_FOLDER.search(line) if "cvm-" in line else None
            if found:
                self._texts[found[0]] = str(root)
                self._texts[found[1]] = root.name.removeprefix("cvm-")
                break
        old_prompt, new_prompt = prompts
        self._words = _changed_particulars(self.to_today(old_prompt), new_prompt)

    def add_saved_output(self, old_path: str, new_path: str) -> None:
        """Note where the agent has now saved a long reply. `old_path` is in today's folder."""
        self._texts[old_path] = new_path

    def to_today(self, text: str) -> str:
        """Return recorded text with today's folder, id, ports and secrets."""
        for old, new in self._texts.items():
            text = text.replace(old, new)
        text = _NAMED_SECRET.sub(lambda found: self._env.get(found[1], found[0]), text)
        if not self._words:
            return text
        return replace_words(text, lambda found: self._words.get(found[0], found[0]))


def _changed_particulars(old_prompt: str, new_prompt: str) -> dict[str, str]:
    """Pair the ports and ids that stand in the same place in the two prompts."""
    old_words = words_in(old_prompt)
    new_words = words_in(new_prompt)
    pairs: dict[str, str] = {}
    matcher = difflib.SequenceMatcher(a=old_words, b=new_words, autojunk=False)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change != "replace":
            continue
        old_particulars = list(filter(_is_particular, old_words[old_start:old_end]))
        new_particulars = list(filter(_is_particular, new_words[new_start:new_end]))
        if len(old_particulars) == len(new_particulars):
            pairs.update(zip(old_particulars, new_particulars, strict=True))
    return pairs


def _is_particular(word: str) -> bool:
    if word.startswith("[redacted"):
        return True
    return has_digit(word) and len(word) >= _SHORTEST_PARTICULAR
