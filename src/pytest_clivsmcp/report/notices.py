"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterable, Iterator

from ..analysis.definitions import changes_since_recording
from ..analysis.results import self_reported_tasks
from ..records.result import Agent, Result
from ..records.run import RunSettings
from . import figures
from .blocks import Block, Paragraph

REHEARSAL_NOTICE = (
    "REHEARSAL: the agent and its tools were real, but the model was a script. That shows whether "
    "each arm can do the tasks, and estimates how much text it sends. It cannot show how a model "
    "behaves."
)
REPLAY_NOTICE = (
    "REPLAY: the agent and its tools were real, but the calls were those of a recorded run. That "
    "shows whether they still work, and corrects the recorded tokens for today's tool. Nothing was "
    "spent, and it cannot show how a model behaves."
)
# What a reader must know about a run in which no model took part, by its mode.
MODE_NOTICES = {"rehearsal": REHEARSAL_NOTICE, "replay": REPLAY_NOTICE}
# By the kind of the generated arm.
_TWIN_LIMITS = {
    "cli": (
        "what a hand-made CLI would gain from its own commands, filters and shorter output, or "
        "from a model that knows it. Its time has a bridge's in it, and not the server's start."
    ),
    "mcp": (
        "what a hand-made server would gain from a tool for each job, with typed arguments and "
        "shorter replies, or what their definitions would cost."
    ),
}


def mode_notices(
    settings: RunSettings, results: Iterable[Result], most_changes: int = 8
) -> Iterator[Block]:
    """Yield what a rehearsal or a replay cannot show. A live run needs no notice."""
    if settings.mode in MODE_NOTICES:
        yield Paragraph(MODE_NOTICES[settings.mode], warning=True)
    changes = changes_since_recording(settings, results)
    if changes:
        yield Paragraph(
            "What the model is told has changed since the recording, and only a live run can tell "
            f"how a model will respond: {figures.some(changes, most_changes, separator='; ')}.",
            warning=True,
        )


def unknown_model(agent: Agent) -> Iterator[Block]:
    """Yield a warning if the agent fell back on its settings for any model."""
    if agent.knows_model is False:
        name = f"{agent.name} {agent.version or ''}".strip()
        yield Paragraph(
            f"{name} did not know the model {agent.model}, so it ran it with general settings. An "
            "agent that knows the model may give other figures.",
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
    """Yield a warning that names the tasks with no check, if there are any."""
    tasks = self_reported_tasks(results)
    if tasks:
        named = figures.some(tasks, most_tasks)
        text = f"Self-reported, since no check tests the agent's word: {named}."
        yield Paragraph(text, warning=True)
