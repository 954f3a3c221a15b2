"""The stored result of one trial, and the claim of success or failure in its final answer."""

import hashlib
import re
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from .base import FORMAT, Design, Expectation, Mode, Record
from .models import USUAL_BYTES_PER_TOKEN, Price
from .surface import Judgement
from .tools import Definition, ToolAccount
from .transcript import Tokens

Claim = Literal["success", "failure"]
# "clean" and "escaped" both passed, and "escaped" used something outside the arm's surface.
# An "error" was neither the agent's doing nor its tool's, so it says nothing about the arm.
Outcome = Literal["clean", "escaped", "failed", "timeout", "error"]
SurfaceName = Literal["cli", "mcp"]
# What kept the agent away from the user's files. Only old runs have "deny-rules+sandbox".
Confinement = Literal["bubblewrap", "seatbelt", "deny-rules", "deny-rules+sandbox", "none"]

BUDGET_REACHED = "the budget is reached"
CLAIM_RULE = (
    "End your final answer with a line that says only TASK_COMPLETE if you did the whole task, "
    "or TASK_FAILED if you did not."
)
# TASK_COMPLETE or TASK_FAILED as a whole word, with any Markdown emphasis around it.
_MARKER = re.compile(r"[*`_]*(?<![^\W_])TASK\\?_(COMPLETE|FAILED)(?![^\W_]|_[^\W_])[*`_.!]*")
# As in "so I cannot say TASK_COMPLETE".
_DENIED = re.compile(
    r"(?:\b(?:not|cannot|never|unable|without)|n['\u2019]t)(?: \w+){0,4} [\"'*`]*TASK\\?_COMPLETE"
)


class TrialKey(NamedTuple):
    """Identifies one trial within a run. `number` counts from 1."""

    arm: str
    task: str
    number: int

    def __str__(self) -> str:
        return f"{self.task}[{self.arm}-{self.number}]"


class Agent(Record):
    """The agent and model that did the work.

    Attributes:
        prices: The prices that the user gave, by model.
        context_window: Set if the model's server silently cuts a prompt of more tokens than this.
        knows_model: False if the agent had no entry for the model, and so ran it with fallbacks.
        code_mode: Whether the model called its tools from code. None if that was not recorded.
        bytes_per_token: The rate of every estimate that is stored with this agent.
    """

    name: str
    version: str | None = None
    model: str
    prices: dict[str, Price] = {}
    free: bool = False
    context_window: int | None = None
    knows_model: bool | None = None
    code_mode: bool | None = None
    bytes_per_token: float = USUAL_BYTES_PER_TOKEN


class JudgedCall(Judgement):
    """One tool call with its verdict.

    Attributes:
        number: Its place among the trial's calls, from 1. It is 0 if that is not known.
        quote: Its command or arguments, shortened if they are long.
        is_error: Whether it failed. None if the result was stored without this.
    """

    name: str
    number: int = 0
    quote: str = ""
    is_error: bool | None = None


class Parts(Record):
    """Where a trial's tokens went. The parts add up to its total.

    Whatever enters the context counts again for each later turn that carries it.

    Attributes:
        start: The context of the first request.
        skill: The skill's text and files.
        schemas: Tool schemas that were loaded on demand.
        tools: The results of tool calls, by tool or command.
        output: What the model wrote.
        side: What subagents and side models used.
        remainder: Growth with no call before it, and tokens that no turn accounts for.
    """

    start: int = 0
    skill: int = 0
    schemas: int = 0
    tools: dict[str, int] = {}
    output: int = 0
    side: int = 0
    remainder: int = 0


class FirstRequest(Record):
    """What a trial's first request is made of, in estimated tokens.

    Attributes:
        agent: The agent's own prompt.
        built_in_tools: The schema of each built-in tool, by name.
        tool: All that the tool under test adds. None for a server that is reached only in a trial.
    """

    agent: int
    built_in_tools: dict[str, int]
    tool: int | None
    task: int = 0

    @property
    def total(self) -> int:
        """The sum of the parts that are known."""
        return self.agent + sum(self.built_in_tools.values()) + (self.tool or 0) + self.task


class Check(Record):
    """One check that a task recorded with `trial.check`, and whether it was met."""

    name: str
    ok: bool


class Difference(Record):
    """One thing in which a replay differs from its recording.

    Attributes:
        name: The call, the definition or the file.
        diff: The first lines that differ, without what differs on every run.
        tokens: About how many the text has gained. None for a file, which the model did not see.
    """

    name: str
    diff: str
    tokens: int | None = None

    @property
    def caption(self) -> str:
        return self.name if self.tokens is None else f"{self.name}: {self.tokens:+,} tokens"


class Result(Record):
    """One attempt at one trial, stored as results/ARM/TASK/N.json. What is not known is None.

    Attributes:
        trial: The trial's number, from 1.
        seed: Seeds the task's random values. The trials of a pair have the same one.
        passed: Whether the task's checks were met, in surface or not.
        score: The share of the checks that were met, from 0 to 1.
        in_surface: Whether every tool call stayed on the arm's surface.
        single_command: Whether it was in surface, and each shell call was one plain command.
        turns: The requests that the model answered.
        seconds: From the agent's start to its result, less `backoff_seconds`.
        error: Why the outcome is "error".
        tokens: The total over all models.
        used: The surfaces that the agent called, sorted.
        backend: Which version of the target was used, such as "github:local".
        unread_instructions: The files such as AGENTS.md in the trial's folder, which the agent
            was set not to load.
        gaps: What the agent asked of an embedded target that it does not implement.
        detail: Why the trial failed or timed out.
        self_reported: Whether the task has no checks, so that the claim alone was scored.
        agent_started: False if the attempt ended before the agent ran, and so cost nothing.
        stalled: Whether the agent had long been silent when it timed out.
        tool_use: The calls to each MCP tool and subcommand, and what they cost.
        definitions: The tools of a server that run.json does not list, as this trial found them.
        recorded_outcome: In a replay, the outcome of the live trial.
        replay: In a replay, how the trial compares with the recorded one.
        accepted: Whether its `differences` were stored as what to expect from now on.
        not_compared: What the recording lacks.
        paid_in: The run that this trial was copied from, if a new recording kept it.
        files: The files that the agent wrote and that are kept. None in a run of an earlier
            release, which kept the task's own files too.
        files_removed: The files that the task had put in the working folder, and that are gone.
        start_context: The input tokens of the first request, cached or not.
        peak_context: The same for the largest request.
        start_cached: How many of the first request's tokens were read from the prompt cache.
        hour_cache: Whether the agent wrote to the one-hour prompt cache, which costs more.
        backoff_seconds: How long the agent said that it waited to retry the API.
        tool_search: Whether MCP schemas were loaded on demand.
        skill_used: Whether the agent loaded the skill. None if the arm has none.
        files_left_out: The files in the working folder that were not kept, with the reasons.
    """

    format: int = FORMAT
    experiment: str
    run: str
    arm: str
    task: str
    tier: int | None = None
    size: int | None = None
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
    unread_instructions: list[str] = []
    gaps: list[str] = []
    detail: str | None = None
    checks: list[Check] = []
    claim: Claim | None = None
    self_reported: bool = False
    agent_started: bool = True
    stalled: bool = False
    models: dict[str, Tokens] = {}
    parts: Parts | None = None
    tool_use: ToolAccount | None = None
    definitions: list[Definition] = []
    recorded_outcome: Outcome | None = None
    replay: Literal["same", "changed", "broken"] | None = None
    differences: list[Difference] = []
    accepted: bool = False
    not_compared: list[str] = []
    paid_in: str | None = None
    files: list[str] | None = None
    files_removed: list[str] = []
    first_request: FirstRequest | None = None
    start_context: int | None = None
    peak_context: int | None = None
    start_cached: int | None = None
    hour_cache: bool = False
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
        """Whether the trial passed, in surface or not."""
        return self.outcome in ("clean", "escaped")

    @property
    def was_cut_by_budget(self) -> bool:
        return (self.error or "").startswith(BUDGET_REACHED)

    @property
    def still_passes(self) -> bool:
        """Whether the trial is clean, or is a replay that only repeats a recorded escape."""
        repeats_an_escape = self.outcome == "escaped" and self.recorded_outcome == "escaped"
        return self.outcome == "clean" or repeats_an_escape

    @property
    def awaits_acceptance(self) -> bool:
        return self.replay == "changed" and not self.accepted

    @property
    def is_compared(self) -> bool:
        return is_compared(self.expect, self.mode)

    @property
    def escapes(self) -> list[JudgedCall]:
        return [call for call in self.tool_calls if call.escapes]


def claim_in(answer: str) -> Claim | None:
    """Return what the answer claims, or None if it has no marker.

    An answer that has both markers, or that denies success, claims success only if its last line
    is TASK_COMPLETE alone.
    """
    last_line = answer.strip().rpartition("\n")[2].strip()
    closing_marker = _MARKER.fullmatch(last_line)
    if closing_marker and closing_marker[1] == "COMPLETE":
        return "success"
    markers = set(_MARKER.findall(answer))
    if not markers:
        return None
    if markers == {"COMPLETE"} and not _DENIED.search(answer):
        return "success"
    return "failure"


def without_markers(answer: str) -> str:
    return _MARKER.sub("", answer).strip()


def is_compared(expect: Expectation, mode: Mode) -> bool:
    """Whether an arm with this expectation takes part in the verdict.

    A deployed baseline expects "either". In a rehearsal it only gives up, so it is left out.
    """
    if expect == "either":
        return mode == "live"
    return expect == "pass"


def tokens_per_estimated_token(result: Result) -> float:
    """Return how many tokens the model's server counted for each one that we estimated."""
    request = result.first_request
    # With a part unknown, the estimates have no total to scale by.
    if request is None or request.tool is None or not result.start_context:
        return 1
    return result.start_context / request.total


def derive_seed(experiment: str, run: str, task: str, number: int) -> str:
    """Return a trial's seed. It does not depend on the arm, so a pair gets the same task."""
    identity = f"{experiment}:{run}:{task}:{number}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
