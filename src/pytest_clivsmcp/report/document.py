"""What a report says, and in what order: its opening, and then its `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator

from .._util.text import plural
from ..analysis.definitions import changes_since_recording
from ..analysis.results import self_reported_tasks
from ..analysis.summary import Summary
from ..records.result import Result, TrialKey
from ..records.run import RunSettings
from ..targets.registry import TARGET_NAMES
from . import figures
from .blocks import Block, Heading, Paragraph
from .sections.adoption import adoption
from .sections.causes import causes
from .sections.comparisons import ratios, verdicts
from .sections.opinions import opinions
from .sections.outcomes import claims, incidents, validity
from .sections.tools import table_of_tools, what_to_fix
from .sections.usage import totals, usage

# A section yields its own heading and content, or nothing if it has nothing to say.
Section = Callable[[Summary], Iterator[Block]]

# To add a section, write its function in `sections/` and list it here. It then appears in the
# terminal, Markdown and HTML reports of every run that has a result.
SECTIONS: list[Section] = [
    verdicts,
    what_to_fix,
    validity,
    adoption,
    claims,
    usage,
    totals,
    ratios,
    causes,
    table_of_tools,
    incidents,
    opinions,
]

REHEARSAL_NOTICE = (
    "REHEARSAL: the agent and its tools were real, but the model was a script. Tokens and dollars "
    "are estimates from the size of the requests. Nothing here shows how a model behaves."
)
REPLAY_NOTICE = (
    "REPLAY: the agent and its tools were real, but the calls were those of a recorded run. Tokens "
    "and dollars are the recorded ones, corrected for the size of today's definitions and replies. "
    "Nothing was spent, and nothing here shows how a model behaves."
)
# What a reader must know about a run in which no model took part, by its mode.
MODE_NOTICES = {"rehearsal": REHEARSAL_NOTICE, "replay": REPLAY_NOTICE}
_DESIGNS = {
    "isolated": "Isolated design: each arm has only its own surface, and the tools that it needs.",
    "deployed": "Deployed design: every arm has the same built-in tools, plus the tool under test.",
}


def blocks(summary: Summary) -> Iterator[Block]:
    """Yield the whole report. A run with no results has only the opening."""
    yield from opening(summary)
    if summary.results:
        for section in SECTIONS:
            yield from section(summary)


def opening(summary: Summary) -> Iterator[Block]:
    """Yield the title, how the run was set up, and what a reader must know before the figures."""
    settings = summary.settings
    yield Heading(f"{settings.experiment}, run {settings.run} ({settings.mode})", level=1)
    yield Paragraph("; ".join(_facts_of_run(summary)) + ".")
    yield Paragraph(_DESIGNS[settings.design])
    yield from mode_notices(settings, summary.results)

    trials_with_gaps: set[TrialKey] = set()
    for keys in summary.gaps.values():
        trials_with_gaps.update(keys)
    if trials_with_gaps:
        yield Paragraph(
            f"{plural(len(trials_with_gaps), 'trial')} asked the back end for something that it "
            "lacks, so the figures may differ from the real service's: see Gaps."
        )
    yield from _other_models(summary)
    yield from self_reported(summary.results)
    for note in summary.notes:
        yield Paragraph(note)
    for problem in summary.problems:
        yield Paragraph(f"Left out: {problem}.")
    if not summary.results:
        yield Paragraph("No trial has a result yet.")


def mode_notices(settings: RunSettings, results: Iterable[Result]) -> Iterator[Block]:
    """Yield what a rehearsal or a replay cannot show. A live run needs no notice."""
    if settings.mode in MODE_NOTICES:
        yield Paragraph(MODE_NOTICES[settings.mode])
    changes = changes_since_recording(settings, results)
    if changes:
        yield Paragraph(
            "What the model is told has changed since the recording, and only a live run can tell "
            f"how a model will respond: {figures.some(changes, 8, separator='; ')}."
        )


def _other_models(summary: Summary) -> Iterator[Block]:
    """Name each arm's models, if the run used more than one."""
    used = {arm: models for arm, models in summary.models.items() if models}
    if len(set().union(*used.values())) > 1:
        lists = [f"{arm} used {' and '.join(models)}" for arm, models in used.items()]
        yield Paragraph(f"More than one model did the work: {'; '.join(lists)}.")


def self_reported(results: Iterable[Result]) -> Iterator[Block]:
    """Yield a warning that names the tasks with no check, if there are any."""
    tasks = self_reported_tasks(results)
    if tasks:
        yield Paragraph(
            f"Self-reported, since no check tests the agent's word: {figures.some(tasks, 8)}."
        )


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
