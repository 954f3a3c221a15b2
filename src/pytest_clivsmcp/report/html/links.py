"""The ids of the page's trials and headings, and the links that lead to them."""

import re
from collections.abc import Collection, Iterable

from markupsafe import Markup, escape

from ...records.result import TrialKey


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
    """Gives each heading an id as the page is filled in, and lists them.

    Attributes:
        entries: The text of each heading, by its id.
    """

    def __init__(self) -> None:
        self.entries: dict[str, str] = {}

    def heading(self, text: str) -> Markup:
        """Return a section's heading, and note it for the list."""
        without_remark = re.sub(r" \(.*\)$|, with [\d.]+% intervals", "", text)
        name = "section-" + "-".join(re.findall(r"\w+", without_remark.lower()))
        while name in self.entries:
            name += "-"
        self.entries[name] = without_remark
        return Markup('<h2 id="{}">{}</h2>').format(name, text)
