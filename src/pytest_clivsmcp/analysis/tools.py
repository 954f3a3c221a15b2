"""The table of tools: for each arm, what every MCP tool and subcommand costs a trial."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ..records.result import Result, tokens_per_estimated_token
from ..records.run import RunSettings
from ..records.tools import Cost, ToolUse
from ..scoring.tool_names import HELP
from .results import by_arm, with_weights, without_errors

# Gives the row in the table of tools for a name as a trial or a definition has it.
NameOf = Callable[[str], str]
_Words = tuple[str, ...]

# These stand in place of a task's name, for a word that the skill shows or whose help was read.
_SKILL = " skill"
_HELP = " help"


@dataclass(frozen=True)
class ToolRow:
    """One tool in one arm. Figures are means per trial, in which every task weighs the same.

    Attributes:
        kind: "mcp", "cli", "skill" or "text" if the arm describes it, and otherwise None.
        exists: False if every call was refused for its name.
        reply_size: The tokens of one reply, or None if no reply's size is known.
        definition: What describing it cost, over all the turns. None if that is not known.
        replies: What its replies cost, over all the turns that carried them.
    """

    arm: str
    tool: str
    kind: str | None
    exists: bool
    calls: float
    failed: float
    reply_size: float | None
    definition: Cost | None
    replies: Cost

    @property
    def cost(self) -> Cost:
        return self.replies.plus(self.definition or Cost())


def tool_rows(settings: RunSettings, results: Iterable[Result]) -> list[ToolRow]:
    """Return every arm's rows, with each arm's costliest first."""
    rows = []
    for arm, trials in by_arm(accounted(results)).items():
        tallies = _tallies(settings, trials, Subcommands(settings, trials).name_of)
        of_arm = [tally.as_row(arm, tool) for tool, tally in tallies.items()]
        rows += sorted(of_arm, key=lambda row: (-row.cost.tokens, row.tool))
    return rows


def tool_tokens(settings: RunSettings, result: Result) -> float | None:
    """Return the tokens that the tool itself brought to a trial: its definitions and replies."""
    if result.tool_use is None:
        return None
    tallies = _tallies(settings, [result], str).values()
    return sum(tally.definition.tokens + tally.replies.tokens for tally in tallies)


def accounted(results: Iterable[Result]) -> list[Result]:
    """Return the scored results whose calls were counted by tool."""
    return [result for result in without_errors(results) if result.tool_use is not None]


def tools_called(result: Result) -> list[ToolUse]:
    return [use for use in result.tool_use.tools if use.calls] if result.tool_use else []


class Subcommands:
    """Tells an arm's subcommands from values, by its skill and by what was run.

    `gh pr list` and `notes get alice` look alike. But after `gh pr` there is always a word, and the
    same few come back in different tasks, or stand in the skill. After `notes get` they change.
    """

    def __init__(self, settings: RunSettings, trials: Sequence[Result]) -> None:
        # For the first words of a command, each next word with its tasks. "" is for no next word.
        self._next: dict[_Words, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        seen: set[tuple[str, str]] = set()
        for trial in trials:
            seen.update((use.name, trial.task) for use in tools_called(trial))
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


@dataclass
class MeanCost:
    """A weighted sum of costs. It is a plain object, since a large run adds to it very often."""

    tokens: float = 0
    dollars: float | None = 0

    def add(self, cost: Cost, weight: float) -> None:
        self.tokens += cost.tokens * weight
        if cost.dollars is None:
            if cost.tokens and weight:
                self.dollars = None
        elif self.dollars is not None:
            self.dollars += cost.dollars * weight

    def cost(self) -> Cost:
        return Cost(tokens=self.tokens, dollars=self.dollars)


@dataclass
class _Tally:
    """The weighted sums for one row."""

    kind: str | None = None
    was_answered: bool = False
    has_size: bool = False
    calls: float = 0
    failed: float = 0
    sized_calls: float = 0
    reply_tokens: float = 0
    definition: MeanCost = field(default_factory=MeanCost)
    replies: MeanCost = field(default_factory=MeanCost)

    def add_calls(self, use: ToolUse, weight: float) -> None:
        self.was_answered |= use.exists
        self.calls += weight * use.calls
        self.failed += weight * use.failed
        if use.reply_tokens:  # a trial that was cut short may have stored 0 for unknown
            self.sized_calls += weight * (use.calls - use.unsized)
        self.reply_tokens += weight * use.reply_tokens
        self.replies.add(use.replies, weight)

    def as_row(self, arm: str, tool: str) -> ToolRow:
        return ToolRow(
            arm=arm,
            tool=tool,
            kind=self.kind,
            exists=self.was_answered or not self.calls,
            calls=self.calls,
            failed=self.failed,
            reply_size=self.reply_tokens / self.sized_calls if self.sized_calls else None,
            definition=self.definition.cost() if self.has_size else None,
            replies=self.replies.cost(),
        )


def _tallies(settings: RunSettings, trials: Sequence[Result], name_of: NameOf) -> dict[str, _Tally]:
    """Add up one arm's trials, by tool."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for result, weight in with_weights(trials):
        account = result.tool_use
        assert account
        for use in tools_called(result):
            tallies[name_of(use.name)].add_calls(use, weight)
        scaled_weight = weight * tokens_per_estimated_token(result)
        load_rates = {use.name: use.load_rate for use in account.tools}
        for each in settings.definitions_for(result):
            tally = tallies[name_of(each.name)]
            tally.kind = each.kind
            if each.start_tokens is None:
                continue
            # A definition is paid for from the first request, and again from when it was loaded.
            tally.has_size = True
            tally.definition.add(account.start_rate, scaled_weight * each.start_tokens)
            load_rate = load_rates.get(each.name) if each.kind == "mcp" else account.skill_rate
            if load_rate is not None:
                tally.definition.add(load_rate, scaled_weight * each.loaded_tokens)
    return tallies
