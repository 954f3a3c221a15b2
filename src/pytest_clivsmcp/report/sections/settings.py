"""The section on how a run was set up."""

from collections.abc import Iterator

from ...analysis.summary import Summary
from ...records.run import RunSettings
from ...targets.registry import TARGET_NAMES
from ..blocks import Block, Heading, Paragraph

_DESIGNS = {
    "isolated": "Isolated design: each arm has only its own surface, and the tools that it needs.",
    "deployed": "Deployed design: every arm has the same built-in tools, plus the tool under test.",
}


def set_up(summary: Summary) -> Iterator[Block]:
    """Yield each setting that shapes the run's figures."""
    yield Heading("Set-up")
    yield Paragraph("; ".join(_facts_of_run(summary)) + ".")
    yield Paragraph(_DESIGNS[summary.settings.design])


def _facts_of_run(summary: Summary) -> Iterator[str]:
    """Yield a phrase for each setting that shapes the run's figures."""
    settings = summary.settings
    agent = settings.agent
    yield " ".join(word for word in (agent.name, agent.version, "with", agent.model) if word)
    if settings.arms:
        yield from _facts_of_arms(settings)
    for name, version in settings.tool_versions.items():
        if name not in TARGET_NAMES:  # a target is the same in every arm, and is not under test
            yield f"{name} {version}"
    if settings.replay_of:
        yield f"recorded in the run {settings.replay_of.run}"
    if settings.backend:
        yield f"back end {settings.backend}"
    if settings.single_cli_command:
        yield "one command a call"
    if summary.confinements:
        yield f"confinement: {', '.join(summary.confinements)}"


def _facts_of_arms(settings: RunSettings) -> Iterator[str]:
    """Yield the phrases that apply only to a run that recorded its arms."""
    fixed_tools = []
    for arm in settings.arms.values():
        fixed_tools += arm.fixed_tools
    if fixed_tools:
        yield f"tools that cannot be removed: {', '.join(dict.fromkeys(fixed_tools))}"
    if settings.agent.model in settings.agent.prices:
        yield "dollars at the experiment's own prices"
    without_search = [name for name, arm in settings.arms.items() if not arm.tool_search]
    if without_search:
        yield f"tool search off in {', '.join(without_search)}"
    else:
        yield "tool search on"
