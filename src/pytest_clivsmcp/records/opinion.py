"""What the judge says, and the record of each time that it was asked."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import AwareDatetime, Field, StringConstraints

from .base import FORMAT, Mode, Record
from .result import Agent, Result
from .transcript import Tokens

Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
# The numbers of the trials that support what the judge says.
Citation = Annotated[list[int], Field(min_length=1)]


class Finding(Record):
    """One thing that the judge noticed, and the trials that show it."""

    text: Sentence
    trials: Citation


Findings = Annotated[list[Finding], Field(max_length=20)]


class Notes(Record):
    """What the judge says of one arm in one task: what worked, what failed, what to improve."""

    worked: Findings
    failed: Findings
    improve: Findings


class Place(Record):
    """One arm in a ranking, with the reason for its place."""

    arm: str
    reason: Sentence
    trials: Citation


class Ranking(Record):
    """The judge's order of the arms in one task, best first."""

    ranking: list[Place]


class Opinion(Record):
    """One call to the judge, stored as judge/ID.json.

    Attributes:
        arm: The arm that `notes` are about, or None if the call asked for a `ranking`.
        question: A digest of all that the judge was asked, by which an answer is reused.
        outcomes: The outcome of each trial that there was to judge, by the trial's name.
        agent: The agent and model that judged.
        problem: Why there is no valid answer. It stands in place of `notes` or `ranking`.
    """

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

    # Lets an opinion count against a budget in the same way as a `Result`. It is not stored.
    agent_started: ClassVar[bool] = True


def is_judged(result: Result) -> bool:
    """Whether the judge is shown this trial."""
    return result.expect == "pass" and result.outcome != "error"


def outcomes_of(results: Iterable[Result]) -> dict[str, str]:
    """Return the outcome of each trial by its name, as `Opinion.outcomes` has them."""
    return {str(result.key): result.outcome for result in results}
