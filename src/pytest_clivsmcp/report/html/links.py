"""The ids of the page's trials and headings, and the links that lead to them."""

import re
from collections.abc import Collection, Iterable

from markupsafe import Markup

from ...records.result import TrialKey


def trial_id(trial: TrialKey) -> str:
    """Return a trial's id in the page, which stays the same as the run grows."""
    return f"{trial.task}--{trial.arm}--{trial.number}"


class TrialLinks:
    """Writes trials' names as links. `known` are the trials that the page has."""

    def __init__(self, known: Collection[TrialKey]) -> None:
        self._known = known

    def __call__(self, trials: Iterable[TrialKey]) -> Markup:
        """Return the names of these trials, with commas between."""
        names = []
        for trial in trials:
            if trial in self._known:
                names.append(Markup('<a href="#{}">{}</a>').format(trial_id(trial), str(trial)))
            else:
                names.append(Markup("{}").format(str(trial)))
        return Markup(", ").join(names)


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
