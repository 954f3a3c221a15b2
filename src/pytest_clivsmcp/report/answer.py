"""The answer in plain words, for a reader with one minute and no statistics.

`verdict_text` says the same of a live run in full.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .._util.text import plural
from ..analysis.breakdown import Breakdown
from ..analysis.comparison import Comparison
from ..analysis.results import by_arm, without_errors
from ..analysis.summary import Summary
from ..analysis.verdict import Verdict, are_opposed
from . import figures
from .verdict_text import more_trials

_MOST_ANSWERS = 3


class _Cause(NamedTuple):
    """Why an arm uses fewer tokens: as a clause, and as the name of what there is less of."""

    clause: str
    subject: str


_TURNS = _Cause("it took fewer turns", "Turns")
_DEFINITIONS = _Cause("its tool took less describing", "Describing the tool")
_REPLIES = _Cause("its tool's replies were shorter", "Replies")
_OUTPUT = _Cause("the model wrote less", "What the model wrote")
_SIDE_MODELS = _Cause("it used side models less", "Side models")


def answers(summary: Summary) -> list[str]:
    """Return an answer for each main comparison, or one for a run that compares none."""
    if summary.settings.mode == "replay":
        return [_on_replay(summary)]
    if not summary.comparisons:
        return [_on_each_arm(summary)]
    return [answer(comparison, summary) for comparison in _main_comparisons(summary)]


def _main_comparisons(summary: Summary) -> list[Comparison]:
    """Return all the comparisons of up to three arms. Of more, return only the leading arm's."""
    comparisons = summary.comparisons
    if len(comparisons) <= _MOST_ANSWERS:
        return comparisons
    wins: Counter[str] = Counter()
    for comparison in comparisons:
        verdict = comparison.verdict
        wins[verdict.right_more_often or verdict.leading.leaner] += 1
    leader = max(wins, key=wins.__getitem__)
    return [each for each in comparisons if leader in (each.verdict.a, each.verdict.b)]


def answer(comparison: Comparison, summary: Summary) -> str:
    """Say which of two arms was right more often, and which used fewer tokens and why."""
    verdict = comparison.verdict
    if verdict.kind == "unpaired":
        return f"{verdict.a} and {verdict.b} have no trial in common, so they are not compared."
    if not verdict.success.pairs:
        return f"{verdict.a} and {verdict.b} are not compared, as every pair had an error."
    is_live = summary.settings.mode == "live"
    success = _on_success(verdict, is_live=is_live)
    if {ratio.task for ratio in comparison.ratios} & set(summary.self_reported):
        success += ", in part by the agent's own account"
    sentences = [success, _on_tokens(comparison, is_live=is_live)]
    # The verdict in full has a baseline's forecast. Here it would crowd out the one that matters.
    if verdict.forecast is not None and not summary.is_deployed_baseline(verdict.b):
        sentences.append(f"To tell would take {more_trials(verdict.forecast)}")
    return " ".join(f"{sentence}." for sentence in sentences)


def _on_replay(summary: Summary) -> str:
    """Say how many of the recorded trials still pass."""
    scored = without_errors(summary.results)
    broken = [result for result in scored if not result.still_passes]
    trials = plural(len(summary.results), "recorded trial")
    errors = len(summary.results) - len(scored)
    if not (broken or errors):
        return f"Nothing broke in {trials}."
    if not errors:
        return f"{len(broken)} of {trials} broke."
    return f"{len(broken)} of {trials} broke, and {errors} could not be played."


def _on_each_arm(summary: Summary) -> str:
    """Say how often each arm was right, where there are no two to compare."""
    counts = []
    for arm, results in by_arm(without_errors(summary.results)).items():
        passed = sum(result.got_it_right for result in results)
        counts.append(f"{arm} was right in {passed} of {plural(len(results), 'trial')}")
    if not counts:
        return "Every trial ended in an error, so there is no answer."
    return f"{', and '.join(counts)}. There are no two working arms to compare."


def _on_success(verdict: Verdict, *, is_live: bool) -> str:
    """Say how often each arm was right."""
    passed_a, passed_b = verdict.success.passed
    trials = plural(passed_a.total, "trial")
    if passed_a.count == passed_b.count == passed_a.total:
        return f"{verdict.a} and {verdict.b} both got every task right"
    if passed_a.count == passed_b.count:
        return f"{verdict.a} and {verdict.b} were each right in {passed_a.count} of {trials}"
    counts = [(passed_a.count, verdict.a), (passed_b.count, verdict.b)]
    (fewer, worse), (more, better) = sorted(counts)
    if verdict.right_more_often and is_live:
        return f"{better} was right more often than {worse}: in {more} of {trials}, against {fewer}"
    sentence = f"{better} was right in {more} of {trials} and {worse} in {fewer}"
    return f"{sentence}, which could be chance" if is_live else sentence


def _on_tokens(comparison: Comparison, *, is_live: bool) -> str:
    """Say which arm used fewer tokens, as far as the run shows."""
    verdict = comparison.verdict
    ratio = verdict.leading.ratio
    if verdict.kind == "dropout":
        return "Tokens are not compared, as no trial passed in both"
    if ratio is None:
        return "Tokens are not compared, as none are recorded"
    leaner = verdict.leading.leaner
    saving = f"{leaner} used {_percent_fewer(ratio, ratio)} fewer"
    if verdict.kind == "set_up":
        return "Their built-in tools decide which uses fewer tokens: use --design deployed"
    if verdict.kind == "disagreement":
        return f"Where both passed, {saving} tokens, but it used more with the failures counted"
    if verdict.kind == "undecided":
        return f"It is too early to say which uses fewer tokens: so far {saving}"
    setting = _setting(verdict, is_live=is_live)
    if verdict.kind == "same":
        subject = f"{setting}their" if setting else "Their"
        return f"{subject} tokens were within 10% of each other"
    sentence = f"{setting}{saving} tokens{_range_of_saving(verdict)}"
    cause = _main_cause(comparison, leaner)
    if cause:
        sentence += f", mostly because {cause.clause}"
    if are_opposed(ratio, comparison.overall("dollars").ratio):
        sentence += ", though it cost more in dollars"
    return sentence


def _setting(verdict: Verdict, *, is_live: bool) -> str:
    """Return the words that open a statement on tokens with its conditions, if it has any."""
    if verdict.like_for_like and not is_live:
        return "With these scripts, and counting the same built-in tools for both, "
    if verdict.like_for_like:
        return "Counting the same built-in tools for both, "
    return "" if is_live else "With these scripts, "


def _percent_fewer(ratio: float, centre: float) -> str:
    """Write a ratio as a saving of the arm that uses fewer tokens at the ratio `centre`."""
    share = 1 / ratio if centre > 1 else ratio
    return f"{1 - share:.0%}"


def _range_of_saving(verdict: Verdict) -> str:
    """Return the interval of the saving in brackets, unless it is too narrow to show."""
    leading = verdict.leading
    if not (leading.ratio and leading.low and leading.high):
        return ""
    bounds = [leading.low, leading.high] if leading.ratio > 1 else [leading.high, leading.low]
    least, most = (_percent_fewer(bound, leading.ratio) for bound in bounds)
    return "" if least == most else f" (between {least} and {most})"


def _main_cause(comparison: Comparison, leaner: str) -> _Cause | None:
    """Say why an arm used fewer tokens, if the breakdown has it using fewer too."""
    gap = comparison.gap
    if gap is None:
        return None
    lean, other = sorted(comparison.breakdowns, key=lambda side: side.arm != leaner)
    direction = 1 if leaner == comparison.verdict.b else -1
    from_turns = direction * gap.turns
    from_turn_size = direction * gap.turn_size
    if from_turns + from_turn_size <= 0:
        return None
    if from_turns >= from_turn_size:
        return _TURNS
    own_sizes = _sizes_of_a_turn(lean)
    other_sizes = _sizes_of_a_turn(other)
    cause = max(own_sizes, key=lambda cause: other_sizes[cause] - own_sizes[cause])
    # With unrecorded built-in tools, a smaller start may not be the tool's doing.
    return None if comparison.unmeasured_tools else cause


def _sizes_of_a_turn(side: Breakdown) -> dict[_Cause, float]:
    """Return the tokens of an average turn that go to each cause."""
    at_start = side.start_parts["tool"] if side.start_parts else side.parts["start"]
    sizes = {
        _DEFINITIONS: at_start + side.parts["skill"] + side.parts["schemas"],
        _REPLIES: side.parts["tools"],
        _OUTPUT: side.parts["output"],
        _SIDE_MODELS: side.parts["side"],
    }
    return {cause: size / side.turns for cause, size in sizes.items()}


def reasons(summary: Summary) -> Iterator[str]:
    """Yield the figures behind the first answer."""
    if not summary.comparisons:
        return
    comparison = _main_comparisons(summary)[0]
    verdict = comparison.verdict
    if comparison.unmeasured_tools:
        yield "The arms' built-in tools differed, which can be the whole of the gap."
    if comparison.gap is None or verdict.leading.ratio is None:
        return
    first, second = comparison.breakdowns
    cause = _main_cause(comparison, verdict.leading.leaner)
    if cause == _TURNS:
        yield (
            f"{first.arm} took {first.turns:.1f} turns a trial and {second.arm} "
            f"{second.turns:.1f}, and each turn sends the whole context again."
        )
    elif cause:
        sizes = [_sizes_of_a_turn(side)[cause] for side in (first, second)]
        yield (
            f"{cause.subject} took {sizes[0]:,.0f} tokens a turn in {first.arm} and "
            f"{sizes[1]:,.0f} in {second.arm}."
        )
    if verdict.like_for_like:
        yield (
            f"The table is as measured, where {verdict.a} used "
            f"{figures.times(verdict.tokens.ratio)}x the tokens of {verdict.b}, since each arm "
            "had its own built-in tools."
        )
