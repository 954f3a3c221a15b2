"""The stored result of one trial."""

import hashlib
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from .base import FORMAT, Design, Expectation, Mode, Record
from .claim import Claim
from .prices import Price
from .surface import Judgement
from .transcript import Tokens

Outcome = Literal["clean", "escaped", "failed", "timeout", "error"]
SurfaceName = Literal["cli", "mcp"]
Confinement = Literal["bubblewrap", "deny-rules", "deny-rules+sandbox", "none"]


class TrialKey(NamedTuple):
    """Which trial of a run."""

    arm: str
    task: str
    number: int

    def __str__(self) -> str:
        return f"{self.task}[{self.arm}-{self.number}]"


class Agent(Record):
    """`free` marks a model that costs nothing. `context_window` is set if the model's server
    silently cuts a prompt that is longer."""

    name: str
    version: str | None = None
    model: str
    prices: dict[str, Price] = {}
    free: bool = False
    context_window: int | None = None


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


class FirstRequest(Record):
    """What a trial's first request is made of, in estimated tokens.

    `agent` is the agent's own prompt, and `tool` is all that the tool under test adds. That is None
    for a server that is reached only in a trial.
    """

    agent: int
    built_in_tools: dict[str, int]
    tool: int | None
    task: int = 0

    @property
    def total(self) -> int:
        return self.agent + sum(self.built_in_tools.values()) + (self.tool or 0) + self.task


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

    design: Design = "isolated"
    used: list[SurfaceName] | None = None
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
    first_request: FirstRequest | None = None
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
    def got_it_right(self) -> bool:
        return self.outcome in ("clean", "escaped")

    @property
    def is_compared(self) -> bool:
        return is_compared(self.expect, self.mode)

    @property
    def escapes(self) -> list[JudgedCall]:
        return [call for call in self.tool_calls if call.escapes]


def is_compared(expect: Expectation, mode: Mode) -> bool:
    """Whether such an arm is in the verdicts. A rehearsed baseline only gives up, so it is not."""
    if expect == "either":
        return mode == "live"
    return expect == "pass"


def derive_seed(experiment: str, run: str, task: str, number: int) -> str:
    return hashlib.sha256(f"{experiment}:{run}:{task}:{number}".encode()).hexdigest()[:16]
