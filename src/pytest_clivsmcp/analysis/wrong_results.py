"""The tasks that an arm gets wrong, and the calls in which its failing trials differ."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._util.text import in_brief, plural
from ..records.result import Result, TrialKey
from ..records.tools import ToolUse
from .results import by_arm, by_task, grouped
from .tools import NameOf, tools_called

_LONGEST_CHECK = 220
_MOST_CALLS_SHOWN = 2
# Calls cannot show whether a tool that went unused lacks the means, or was overlooked.
_IF_UNUSED = "show the model how the tool does this, or add what it lacks"


class _Trait(NamedTuple):
    """Something that a trial did: it called a tool, with an option if that is not ""."""

    tool: str
    option: str

    def __str__(self) -> str:
        return f"{self.tool} with {self.option}" if self.option else self.tool


class Lead(NamedTuple):
    """Where to look for the cause of a wrong result.

    Attributes:
        tool: The row of the table of tools, or "" if the failing trials called none.
        advice: What to do, as the end of a sentence.
        call: The call that shows it, in the first failing trial.
    """

    tool: str
    advice: str
    evidence: str
    call: int | None = None


@dataclass(frozen=True)
class WrongResult:
    """One task that an arm got wrong in some trials.

    Attributes:
        check: Why the first of them, `trial`, failed.
        is_the_arms: False if every arm fails the task, so that its check may be at fault.
    """

    task: str
    failed: int
    trials: int
    trial: TrialKey
    check: str
    lead: Lead
    is_the_arms: bool


def wrong_results(
    arm: str, results: Sequence[Result], names: Mapping[str, NameOf]
) -> Iterator[WrongResult]:
    """Yield each task that the arm fails in half its trials, or in trials that made other calls.

    A rarer failure with the same calls as the passes is the model's own slip.
    """
    passes = [trial for trial in results if trial.arm == arm and trial.got_it_right]
    harmless = {trait for trial in passes for trait in _traits(trial, names[arm])}
    for task, trials in by_task(results).items():
        failing = [trial for trial in trials if trial.arm == arm and not trial.got_it_right]
        if not failing:
            continue
        right = by_arm(trial for trial in trials if trial.got_it_right)
        passing = right.pop(arm, [])
        lead = _within_the_arm(failing, passing, harmless, names[arm]) if passing else None
        if lead is None and len(failing) < len(passing):
            continue
        is_the_arms = bool(passing or right)
        if lead is None:
            lead = _against_another_arm(failing, max(right.values(), key=len, default=[]), names)
        check = in_brief(failing[0].detail or "", _LONGEST_CHECK)
        count = len(failing) + len(passing)
        yield WrongResult(task, len(failing), count, failing[0].key, check, lead, is_the_arms)


def _within_the_arm(
    failing: Sequence[Result], passing: Sequence[Result], harmless: set[_Trait], name_of: NameOf
) -> Lead | None:
    """Describe what sets all failing trials apart from all passing ones, if anything does.

    `harmless` has what the arm did in the trials that it passed, in any task.
    """
    if any(trial.tool_use is None for trial in [*failing, *passing]):
        return None
    if all(trial.outcome == "escaped" for trial in passing) or not any(map(tools_called, passing)):
        return Lead("", _IF_UNUSED, "The trials that passed did it by other means.")
    of_failing = [_traits(trial, name_of) for trial in failing]
    of_passing = [_traits(trial, name_of) for trial in passing]
    extra = _only_in(of_failing, of_passing)
    missing = _only_in(of_passing, of_failing)
    # A few trials differ by chance, unless they did something new, or in place of another call.
    if not missing:
        extra = [trait for trait in extra if trait not in harmless]
    if extra:
        tool = extra[0].tool
        which = "The failing trial" if len(failing) == 1 else "Every failing trial"
        evidence = f"{which} called {_listed(extra)}, and no passing one did."
        in_its_place = [trait for trait in missing if trait.tool == tool] or missing
        if in_its_place:
            evidence += f" Those called {_listed(in_its_place)}."
        advice = f"check what {extra[0]} does, and whether the model is told so"
        return Lead(tool, advice, evidence, of_failing[0][extra[0]])
    # One trial that passed has many traits by chance.
    if missing and (len(passing) > 1 or len(failing) == 1):
        tool = missing[0].tool
        evidence = f"Every passing trial called {_listed(missing)}, and no failing one did."
        call = of_failing[0].get(_Trait(tool, ""))
        return Lead(tool, f"tell the model when to use {missing[0]}", evidence, call)
    return None


def _against_another_arm(
    failing: Sequence[Result], others: Sequence[Result], names: Mapping[str, NameOf]
) -> Lead:
    """Set a failing trial's calls beside those of the arm that passed most often, if any did."""
    name_of = names[failing[0].arm]
    uses = _telling_uses(failing, name_of)[:_MOST_CALLS_SHOWN]
    tool = name_of(uses[0].name) if uses else ""
    evidence = _describe_calls("A failing trial", uses)
    advice = f"check the replies of {tool}" if tool else _IF_UNUSED
    if failing[0].tool_use is None:
        advice, evidence = "compare the transcripts", ""
    elif others:
        arm = others[0].arm
        theirs = _telling_uses(others, names[arm], resembling=uses[:1])[:1]
        subject = f"In {arm}, which passed {plural(len(others), 'trial')}, one"
        if theirs:
            evidence += " " + _describe_calls(subject, theirs)
        if theirs and uses:
            advice = f"give the model what {names[arm](theirs[0].name)} gives it in {arm}"
    call = uses[0].example.call_number if uses and uses[0].example else None
    return Lead(tool, advice, evidence, call)


def _traits(trial: Result, name_of: NameOf) -> dict[_Trait, int | None]:
    """Return what a trial did, each with the number of a call that shows it."""
    traits: dict[_Trait, int | None] = {}
    for use in tools_called(trial):
        tool = name_of(use.name)
        traits.setdefault(_Trait(tool, ""), use.example.call_number if use.example else None)
        for option, number in use.options.items():
            traits.setdefault(_Trait(tool, option), number)
    return traits


def _only_in(
    these: Sequence[Mapping[_Trait, object]], those: Sequence[Mapping[_Trait, object]]
) -> list[_Trait]:
    """Return the traits that all of `these` trials have and none of `those`.

    An option is left out if its tool is listed, and a value if its option is.
    """
    found: list[_Trait] = []
    for trait in these[0]:
        if not all(trait in each for each in these) or any(trait in each for each in those):
            continue
        name, has_value, value = trait.option.partition("=")
        if _Trait(trait.tool, "") in found or _Trait(trait.tool, name) in found:
            continue
        # A number, such as a limit or an id, differs by chance. So may one trial's seeded word.
        is_chance = any(map(str.isdigit, value)) or (len(these) == 1 and not _agree(trait, those))
        if not (has_value and is_chance):
            found.append(trait)
    return found


def _agree(trait: _Trait, trials: Sequence[Mapping[_Trait, object]]) -> bool:
    """Say whether several trials all gave one value to the option of this trait."""
    start = trait.option.partition("=")[0] + "="
    values = [
        each for each in trials[0] if each.tool == trait.tool and each.option.startswith(start)
    ]
    return len(trials) > 1 and any(all(each in trial for trial in trials) for each in values)


def _listed(traits: Sequence[_Trait]) -> str:
    phrases = []
    for tool, own in grouped(traits, lambda trait: trait.tool).items():
        options = " and ".join(trait.option for trait in own[:_MOST_CALLS_SHOWN])
        phrases.append(str(_Trait(tool, options)))
    return ", and ".join(phrases[:_MOST_CALLS_SHOWN])


def _telling_uses(
    alike: Sequence[Result], name_of: NameOf, resembling: Sequence[ToolUse] = ()
) -> list[ToolUse]:
    """Return the tools that the first trial called, the likeliest to explain its outcome first.

    Those share words with the task, its failed check or `resembling`, or else are in most trials.
    """
    trial = alike[0]
    trials_with = Counter(
        name for each in alike for name in {name_of(u.name) for u in tools_called(each)}
    )
    clues = _words(" ".join([trial.task, trial.detail or "", *(use.name for use in resembling)]))

    def rank(use: ToolUse) -> tuple[int, ...]:
        # Only a reply that is quoted whole is the tool's own text.
        reply = use.example.reply if use.example and use.example.reply[:1] == '"' else ""
        shared = len(clues & _words(f"{use.name} {reply}"))
        return shared, 2 * trials_with[name_of(use.name)] > len(alike), use.failed, use.calls

    return sorted(tools_called(trial), key=rank, reverse=True)


def _words(text: str) -> set[str]:
    """Return the first letters of each word, so that "label" and "labels" are one."""
    return {word[:5] for word in re.findall(r"[^\W_]{4,}|\d{2,}", text.casefold())}


def _describe_calls(subject: str, uses: Sequence[ToolUse]) -> str:
    phrases = []
    for use in uses:
        if use.example is None:
            phrases.append(use.name)
        elif use.calls > 2:
            failed = f", of which {use.failed} failed" if use.failed else ""
            phrases.append(f"{use.name} {use.calls} times{failed}, as in `{use.example.quote}`")
        else:
            phrases.append(f"`{use.example.quote}` and got {use.example.reply}")
    if not phrases:
        return f"{subject} did not call the tool at all."
    return f"{subject} called {', and '.join(phrases)}."
