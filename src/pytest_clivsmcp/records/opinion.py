"""What the judge says, and the record of each time that it was asked."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import AwareDatetime, Field, StringConstraints

from .base import FORMAT, Mode, Record
from .result import Agent, Result
from .transcript import Tokens

Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Citation = Annotated[list[int], Field(min_length=1)]


class Finding(Record):
    text: Sentence
    trials: Citation


Findings = Annotated[list[Finding], Field(max_length=20)]


class Notes(Record):
    """On one arm in one task."""

    worked: Findings
    failed: Findings
    improve: Findings


class Place(Record):
    arm: str
    reason: Sentence
    trials: Citation


class Ranking(Record):
    """Of the arms in one task, best first."""

    ranking: list[Place]


class Opinion(Record):
    """One call to the judge: for `notes` on an arm, or with no arm for a `ranking`. It has a
    `problem` in their place if no valid answer came. `question` is a digest of all that it was
    asked, and `outcomes` are those of the trials that there were to judge."""

    format: int = FORMAT
    id: str
    task: str
    arm: str | None
    question: str
    outcomes: dict[str, str]
    mode: Mode
    agent: Agent
    asked_at: AwareDatetime
    notes: Notes | None = None
    ranking: list[Place] | None = None
    problem: str | None = None
    cost_usd: float | None = None
    tokens: Tokens | None = None

    agent_started: ClassVar[bool] = True


def is_judged(result: Result) -> bool:
    return result.expect == "pass" and result.outcome != "error"


def outcomes_of(results: Iterable[Result]) -> dict[str, str]:
    return {str(result.key): result.outcome for result in results}
