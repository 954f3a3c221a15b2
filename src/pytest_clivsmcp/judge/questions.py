"""The judge's two questions, and the checks on an answer to each."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..records.opinion import Notes, Ranking
from .asking import as_evidence, read_answer
from .evidence import Data

_SETTING = """\
You are reviewing an experiment in which a coding agent did one task several times, with one tool
surface in each arm. A trial is "clean" if it passed using only its arm's tools, and "escaped" if
it passed with others. These outcomes are settled: explain them, and do not score them again.
"""
_NOTES = """\
Review the arm in the data. Answer with one JSON object and nothing else:

{"worked": [FINDING], "failed": [FINDING], "improve": [FINDING]}

where FINDING is {"text": "one or two sentences", "trials": [numbers of the trials that show it]}.
"worked" is what went well. "failed" is what went wrong or wasted turns, and why. "improve" is how
to improve the tool or its instructions. Give at most five findings in each. A list may be empty,
but every finding must cite a trial from the data."""
_RANKING = """\
Rank the arms in the data for this task, best first. Weigh how reliably each was clean above its
tokens, dollars, turns and time (in seconds). Answer with one JSON object and nothing else:

{"ranking": [{"arm": "its name", "reason": "one or two sentences", "trials": [numbers]}]}

Name each arm exactly once, and cite trials of that arm which support its reason. Say so in the
reasons where the trials are too few or too close to tell two arms apart."""
_REHEARSED = "A script wrote this in a rehearsal: no model has read the trials."


@dataclass(frozen=True)
class Question:
    """A request for notes on one arm in a task, or with no `arm` for a ranking of the arms.

    `data` is the evidence. `citable` has the trial numbers that an answer may cite, by arm.
    `outcomes` are those of all the trials that the question is about.
    """

    task: str
    arm: str | None
    data: Data
    citable: Mapping[str, Collection[int]]
    outcomes: dict[str, str]

    def prompt(self) -> str:
        """Return the text that is sent to the model."""
        request = _NOTES if self.arm else _RANKING
        return f"{_SETTING}\n{as_evidence(self.data)}\n\n{request}"

    def rehearsed_answer(self) -> str:
        """Return a valid answer for a rehearsal, which says that no model wrote it."""
        if self.arm:
            finding = {"text": _REHEARSED, "trials": list(self.citable[self.arm])}
            return json.dumps({"worked": [finding], "failed": [], "improve": []})
        places = []
        for arm, trials in self.citable.items():
            places.append({"arm": arm, "reason": _REHEARSED, "trials": list(trials)})
        return json.dumps({"ranking": places})

    def read(self, answer: str) -> dict[str, Any]:
        """Check an answer, and return it as fields for an `Opinion`.

        Raise `ValueError`, saying what is wrong, if the answer is not valid.
        """
        parsed = read_answer(answer, Notes) if self.arm else read_answer(answer, Ranking)
        if isinstance(parsed, Notes):
            for finding in (*parsed.worked, *parsed.failed, *parsed.improve):
                self._check_citation(self.arm or "", finding.trials)
            return {"notes": parsed}
        if sorted(place.arm for place in parsed.ranking) != sorted(self.citable):
            raise ValueError(f"it must rank each of {', '.join(self.citable)} once")
        for place in parsed.ranking:
            self._check_citation(place.arm, place.trials)
        return {"ranking": parsed.ranking}

    def _check_citation(self, arm: str, trials: list[int]) -> None:
        """Raise `ValueError` if the answer cites a trial that the judge was not shown."""
        unknown = set(trials) - set(self.citable[arm])
        if unknown:
            raise ValueError(f"it cites trial {min(unknown)} of {arm}, which is not in the data")
