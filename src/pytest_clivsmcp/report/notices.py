"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterable, Iterator, Sequence

from .._util.text import plural
from ..analysis.breakdown import CacheState, caches_differ
from ..analysis.definitions import changes_since_recording
from ..analysis.gate import agent_name
from ..analysis.results import self_reported_tasks, without_errors
from ..records.result import Agent, Result
from ..records.run import RunSettings
from . import figures
from .blocks import Block, Paragraph

REHEARSAL_NOTICE = (
    "REHEARSAL: the agent and its tools were real, but the model was a script. That shows whether "
    "each arm can do the tasks, and estimates how much text it sends. It cannot show how a model "
    "behaves."
)
_REPLAY_NOTICE = (
    "REPLAY: the agent and its tools were real, but the calls were those of a recorded run. That "
    "shows whether they still work, and corrects the recorded tokens for today's tool. Nothing was "
    "spent, and it cannot show how a model behaves."
)
CHANGED_ADVICE = (
    "A changed trial may be broken, since a replay gives the recorded answer whatever the tool now "
    "says. Add --clivsmcp-accept if the change is meant, or --clivsmcp-rerecord to try it on the "
    "model."
)
# What a reader must know about a run in which no model took part, by its mode.
MODE_NOTICES = {"rehearsal": REHEARSAL_NOTICE, "replay": _REPLAY_NOTICE}
# By the kind of the generated arm.
_TWIN_LIMITS = {
    "cli": (
        "what a hand-made CLI would gain from its own commands, filters and shorter output, or "
        "from a model that knows it. Its times include a bridge to the server, and leave out "
        "the server's start."
    ),
    "mcp": (
        "what a hand-made server would gain from a tool for each job, with typed arguments and "
        "shorter replies, or what their definitions would cost."
    ),
}


def mode_notices(
    settings: RunSettings, results: Sequence[Result], most_changes: int = 8
) -> Iterator[Block]:
    """Yield what a rehearsal or a replay cannot show. A live run needs no notice."""
    if settings.mode in MODE_NOTICES:
        yield Paragraph(MODE_NOTICES[settings.mode], warning=True)
    if settings.rerecords:
        yield Paragraph(
            f"This run holds trials that were copied from {settings.rerecords}, so its figures mix "
            "versions of the tool.",
            warning=True,
        )
    lacked = list(dict.fromkeys(name for result in results for name in result.not_compared))
    if lacked:
        listed = figures.some(lacked, most_changes, separator="; ")
        yield Paragraph(f"Not compared, since the recording lacks it: {listed}.", warning=True)
    changes = changes_since_recording(settings, results)
    if changes:
        yield Paragraph(
            "What the model is told has changed since the recording, and only a live run can tell "
            f"how a model will respond: {figures.some(changes, most_changes, separator='; ')}.",
            warning=True,
        )


def replay_results(settings: RunSettings, results: Sequence[Result]) -> str:
    """Count a replay's trials by their result."""
    scored = without_errors(results)
    gone = len(settings.replay_of.gone) if settings.replay_of else 0
    changed = [result for result in scored if result.replay == "changed"]
    accepted = sum(result.accepted for result in changed)
    counts = {
        "broken": sum(not result.still_passes for result in scored),
        "changed": len(changed) - accepted,
        "changed and now accepted": accepted,
        "the same": sum(result.replay == "same" and result.still_passes for result in scored),
        "not broken": sum(result.replay is None and result.still_passes for result in scored),
        "could not be played": len(results) - len(scored) + gone,
    }
    parts = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"Of {plural(len(results) + gone, 'recorded trial')}: {parts or 'none was played'}."


def unknown_model(agent: Agent) -> Iterator[Block]:
    if agent.knows_model is False:
        yield Paragraph(
            f"{agent_name(agent)} did not know the model {agent.model}, so it ran it with general "
            "settings. An agent that knows the model may give other figures.",
            warning=True,
        )


def code_mode(agent: Agent) -> Iterator[Block]:
    if agent.code_mode:
        yield Paragraph(
            f"Code mode: {agent.name} has {agent.model} call MCP tools and the shell from "
            "JavaScript, which can filter their replies. Plain MCP calls may give other figures.",
            warning=True,
        )


def twins(settings: RunSettings) -> Iterator[Block]:
    """Yield what each generated arm cannot show."""
    for name, arm in settings.arms.items():
        if arm.twin is None:
            continue
        limits = _TWIN_LIMITS[arm.surface.kind]
        text = f"{name} is generated from {arm.twin}, so it cannot show {limits}"
        yield Paragraph(text, warning=True)


def self_reported(results: Iterable[Result], most_tasks: int = 8) -> Iterator[Block]:
    tasks = self_reported_tasks(results)
    if tasks:
        named = figures.some(tasks, most_tasks)
        text = f"Self-reported, since no check tests the agent's word: {named}."
        yield Paragraph(text, warning=True)


def cache_warnings(states: list[CacheState]) -> Iterator[Block]:
    if caches_differ(states):
        shares = ", ".join(f"{state.warm_share:.0%} in {state.arm}" for state in states)
        yield Paragraph(
            "The arms' prompt caches differed, which changes dollars but not tokens. "
            f"The share of a trial's first request that was already cached: {shares}.",
            warning=True,
        )
    if any(state.hour_share for state in states):
        shares = ", ".join(f"{state.hour_share:.0%} in {state.arm}" for state in states)
        yield Paragraph(
            "Writing to the one-hour cache, as a subscription login does, costs more than writing "
            f"to the five-minute one. Trials that did: {shares}."
        )
