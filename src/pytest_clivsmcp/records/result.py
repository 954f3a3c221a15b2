"""The stored result of one trial."""

import hashlib
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from .base import FORMAT, Expectation, Mode, Record
from .claim import Claim
from .prices import Price
from .surface import Judgement
from .transcript import Tokens

Outcome = Literal["clean", "escaped", "failed", "timeout", "error"]
Confinement = Literal["bubblewrap", "deny-rules", "deny-rules+sandbox", "none"]


class TrialKey(NamedTuple):
    """Which trial of a run."""

    arm: str
    task: str
    number: int

    def __str__(self) -> str:
        return f"{self.task}[{self.arm}-{self.number}]"


class Agent(Record):
    name: str
    version: str | None = None
    model: str
    prices: dict[str, Price] = {}


class JudgedCall(Judgement):
    """`number` counts the trial's calls from 1."""

    name: str
    number: int = 0
    quote: str = ""


class Parts(Record):
    """Where a trial's tokens went. They add up to its total."""

    start: int = 0
    skill: int = 0
    schemas: int = 0
    tools: dict[str, int] = {}
    output: int = 0
    side: int = 0
    remainder: int = 0


class Check(Record):
    name: str
    ok: bool


class Result(Record):
    """One attempt at one trial. Whatever is not known is None."""

    format: int = FORMAT
    experiment: str
    run: str
    arm: str
    task: str
    tier: int | None = None
    trial: int
    seed: str
    mode: Mode
    outcome: Outcome
    passed: bool | None = None
    score: float | None = None
    in_surface: bool | None = None
    single_command: bool | None = None
    turns: int | None = None
    seconds: float | None = None
    cost_usd: float | None = None
    error: str | None = None
    tokens: Tokens | None = None
    tool_calls: list[JudgedCall] = []
    agent: Agent

    expect: Expectation = "pass"
    backend: str | None = None
    gaps: list[str] = []
    detail: str | None = None
    checks: list[Check] = []
    claim: Claim | None = None
    self_reported: bool = False
    agent_started: bool = True
    stalled: bool = False
    models: dict[str, Tokens] = {}
    parts: Parts | None = None
    start_context: int | None = None
    peak_context: int | None = None
    backoff_seconds: float | None = None
    tool_search: bool | None = None
    skill_used: bool | None = None
    confinement: Confinement | None = None
    files_left_out: list[str] = []
    started_at: AwareDatetime | None = None

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.arm, self.task, self.trial)

    @property
    def escapes(self) -> list[JudgedCall]:
        return [call for call in self.tool_calls if call.escapes]


def derive_seed(experiment: str, run: str, task: str, number: int) -> str:
    return hashlib.sha256(f"{experiment}:{run}:{task}:{number}".encode()).hexdigest()[:16]
