"""The page's links and ids, and how it shows a trial's outcome and tokens.

Some functions here write an element for each trial, which is too slow in a template.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from markupsafe import Markup, escape

from ...analysis.results import was_cut_short
from ...records.result import Result, TrialKey
from .charts import LogAxis


class Mark(NamedTuple):
    """An outcome's class in the style sheet, its shape and its name."""

    style: str
    shape: str
    name: str


# Shapes tell the outcomes apart where colour cannot.
_MARKS = {
    "clean": Mark("clean", "●", "clean"),
    "claimed": Mark("claimed", "◐", "claimed"),
    "escaped": Mark("escaped", "◆", "escaped"),
    "failed": Mark("failed", "✕", "failed"),
    "timeout": Mark("timeout", "▲", "timeout"),
    "error": Mark("error", "○", "error"),
    "expected": Mark("expected", "▬", "a baseline's failure"),
}


def trial_id(trial: TrialKey, call: int | None = None) -> str:
    """Return the id of a trial or of one of its calls, which stays the same as the run grows."""
    name = f"{trial.task}--{trial.arm}--{trial.number}"
    return f"{name}--call-{call}" if call else name


class TrialLinks:
    """Writes trials' names as links. `known` are the trials whose transcripts the page has."""

    def __init__(self, known: Collection[TrialKey]) -> None:
        self._known = known

    def __call__(self, trials: Iterable[TrialKey], call: int | None = None) -> Markup:
        """Return the names of these trials, with commas between. They lead to any `call`."""
        return Markup(", ").join(self.around(str(trial), trial, call) for trial in trials)

    def around(self, text: str, trial: TrialKey, call: int | None = None) -> Markup:
        """Return some text, as a link if the page has the trial."""
        if trial not in self._known:
            return escape(text)
        return Markup('<a href="#{}">{}</a>').format(trial_id(trial, call), text)

    def __contains__(self, trial: TrialKey) -> bool:
        return trial in self._known


class Contents:
    """Gives each heading an id as the page is filled in. `entries` has their texts by id."""

    def __init__(self) -> None:
        self.entries: dict[str, str] = {}

    def heading(self, text: str) -> Markup:
        without_remark = re.sub(r" \(.*\)$|, with [\d.]+% intervals", "", text)
        name = "section-" + "-".join(re.findall(r"\w+", without_remark.lower()))
        while name in self.entries:
            name += "-"
        self.entries[name] = without_remark
        return Markup('<h2 id="{}">{}</h2>').format(name, text)


def mark_of(result: Result) -> Mark:
    """Return a trial's mark. A baseline's failure is no fault, and does not look like one."""
    if result.expect != "pass" and result.outcome in ("failed", "timeout"):
        return _MARKS["expected"]
    if result.self_reported and result.outcome == "clean":
        return _MARKS["claimed"]
    return _MARKS[result.outcome]


def marks_in(results: Iterable[Result]) -> dict[Mark, int]:
    counts = Counter(map(mark_of, results))
    return {mark: counts[mark] for mark in _MARKS.values() if counts[mark]}


def outcome_of(result: Result) -> str:
    if mark_of(result) is not _MARKS["expected"]:
        return mark_of(result).name
    remark = "as expected" if result.expect == "fail" else "as a baseline may"
    return f"{result.outcome}, {remark}"


def usage_of(result: Result) -> str:
    """Write a trial's tokens and dollars, and say so if they are not exact."""
    qualifier = "" if result.mode == "live" else "about "
    if was_cut_short(result):
        qualifier = "at least "
    tokens = "tokens unknown"
    if result.tokens is not None:
        tokens = f"{qualifier}{result.tokens.total:,} tokens"
    if result.cost_usd is None:
        return f"{tokens}, cost unknown"
    return f"{tokens}, {qualifier}${result.cost_usd:.3f}"


def dots(results: Iterable[Result], axis: LogAxis, links: TrialLinks) -> Markup:
    """Return a mark for each trial, placed by its tokens."""
    elements = []
    for result in results:
        if not (result.tokens and result.tokens.total):
            continue
        mark = mark_of(result)
        # The marks are spread over five heights, so that fewer hide each other.
        place = f"left:{axis.at(result.tokens.total)}%;top:{32 + (result.trial * 7 % 5) * 9}%"
        title = f"trial {result.trial}: {usage_of(result)}"
        bound = "→" if was_cut_short(result) else ""
        # The grid of outcomes has the same links, so the keyboard need not visit these.
        elements.append(
            f'<a class="{mark.style}"{_href(result, links)} tabindex="-1" '
            f'style="{place}" title="{title}">{mark.shape}{bound}</a>'
        )
    return Markup("".join(elements))


def outcome_marks(results: Iterable[Result], links: TrialLinks) -> Markup:
    """Return a mark for each trial's outcome, which leads to the trial if the page has it."""
    elements = []
    for result in results:
        mark = mark_of(result)
        title = f"trial {result.trial}: {outcome_of(result)}"
        elements.append(
            f'<a class="{mark.style}"{_href(result, links)} title="{title}" '
            f'aria-label="{title}">{mark.shape}</a>'
        )
    return Markup("".join(elements))


def _href(result: Result, links: TrialLinks) -> str:
    return f' href="#{escape(trial_id(result.key))}"' if result.key in links else ""


def brief_entries(results: Iterable[Result]) -> Markup:
    """Return a list item for each trial whose transcript is not embedded, with all that we flag."""
    elements = []
    for result in results:
        mark = mark_of(result)
        causes = [f"Escape: {call.name} {call.reason}: {call.quote}" for call in result.escapes]
        cause = "\n".join(filter(None, [result.error or result.detail, *causes]))
        quote = f'<pre class="reply">{escape(cause)}</pre>' if cause else ""
        elements.append(
            f'<li id="{escape(trial_id(result.key))}" class="has-{mark.style}">'
            f'<b class="{mark.style}">{mark.shape}</b> {escape(str(result.key))}: '
            f"{outcome_of(result)}; {usage_of(result)}{quote}</li>"
        )
    return Markup("\n".join(elements))
