"""Deciding which words of a command are subcommands, from an arm's skill and from what was run.

`gh pr list` and `notes get alice` look alike. But after `gh pr` there is always a word, and the
same few come back in different tasks, or stand in the skill. After `notes get` they change.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..records.result import Result
from ..records.run import RunSettings
from ..scoring.tool_names import HELP

# Gives the row in the table of tools for a name as a trial or a definition has it.
NameOf = Callable[[str], str]
_Words = tuple[str, ...]

# These stand for the task in which a word was seen, if the skill shows it or its help was read.
_SKILL = " skill"
_HELP = " help"


class Subcommands:
    """The tree of an arm's commands."""

    def __init__(self, settings: RunSettings, trials: Sequence[Result]) -> None:
        # For the first words of a command, each next word with its tasks. "" is for no next word.
        self._next: dict[_Words, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        seen: set[tuple[str, str]] = set()
        for trial in trials:
            uses = trial.tool_use.tools if trial.tool_use else []
            seen.update((use.name, trial.task) for use in uses if use.calls)
        for trial in {trial.tier: trial for trial in trials}.values():
            definitions = settings.definitions_for(trial)
            seen.update((each.name, _SKILL) for each in definitions if each.kind == "cli")
        for name, task in seen:
            words = tuple(name.removesuffix(HELP).split(" "))
            is_help = name.endswith(HELP)
            for depth in range(1, len(words)):
                self._next[words[:depth]][words[depth]].add(_HELP if is_help else task)
            if not is_help:
                self._next[words][""].add(task)
        self._groups = self._find_groups()

    def _find_groups(self) -> set[_Words]:
        """Return the commands whose next word is a subcommand."""
        levels = defaultdict(list)
        for words in self._next:
            levels[words[0], len(words)].append(words)
        groups: set[_Words] = set()
        for (_, depth), level in sorted(levels.items()):
            level = [words for words in level if depth == 1 or words[:-1] in groups]
            # Some programs have two words in most commands, and others in none.
            is_deep = 2 * sum("" not in self._next[words] for words in level) > len(level)
            groups.update(words for words in level if self._is_group(words, is_deep=is_deep))
        return groups

    def _is_group(self, words: _Words, *, is_deep: bool) -> bool:
        """Let each task, and the skill, vote on whether the next word is a subcommand."""
        followers = self._next[words]
        is_the_only_one = len(followers) == 1 and is_deep and len(words) < 3
        balance = 0
        for word, tasks in followers.items():
            is_shown = _HELP in tasks or (_SKILL in tasks and is_deep)
            is_fixed = len(words) == 1 or is_the_only_one or is_shown or len(tasks - {_SKILL}) > 1
            balance += len(tasks) if word and is_fixed else -len(tasks)
        return balance > 0 or (len(words) == 1 and balance == 0)

    def is_group(self, name: str) -> bool:
        return tuple(name.split(" ")) in self._groups

    def name_of(self, name: str) -> str:
        """Return a name without the words that are values."""
        words = tuple(name.removesuffix(HELP).split(" "))
        if words[:1] not in self._next:  # a text, such as "the skill"
            return name
        depth = 1
        while depth < len(words) and words[:depth] in self._groups:
            depth += 1
        return " ".join(words[:depth]) + HELP * name.endswith(HELP)
