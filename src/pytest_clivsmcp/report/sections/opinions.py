"""The section on what the judge said."""

from collections.abc import Iterator, Sequence

from ..._util.text import plural
from ...analysis.summary import Summary
from ...records.opinion import Opinion
from ...records.result import TrialKey
from ..blocks import Block, Heading, Paragraph


def opinions(summary: Summary) -> Iterator[Block]:
    """Yield the judge's ranking and notes for each task, marked as opinion."""
    if not summary.opinions:
        return
    yield Heading("A model's opinion")
    authors = dict.fromkeys(_author(shown.opinion) for shown in summary.opinions)
    introduction = (
        f"This is not a measurement, and it changes no outcome. It is what {' and '.join(authors)} "
        "made of the transcripts."
    )
    if summary.judge_costs:
        introduction += f" {_cost_sentence(summary.judge_costs)}"
    yield Paragraph(introduction)

    for shown in summary.opinions:
        opinion = shown.opinion
        yield Heading(f"Opinion: {summary.label(opinion.task)}, {opinion.arm or 'ranked'}", level=3)
        if shown.outdated:
            yield Paragraph("The trials have changed since: run `clivsmcp judge` again.")
        yield from _statements(opinion)


def _statements(opinion: Opinion) -> Iterator[Paragraph]:
    """Yield a paragraph for each place in a ranking, or for each finding in notes."""
    for rank, place in enumerate(opinion.ranking or [], 1):
        trials = _cited(place.arm, opinion.task, place.trials)
        yield Paragraph(f"({rank}) {place.arm}: {place.reason} See", trials=trials)
    notes = opinion.notes
    if notes:
        labelled = {"Worked": notes.worked, "Failed": notes.failed, "To improve": notes.improve}
        for label, findings in labelled.items():
            for finding in findings:
                trials = _cited(opinion.arm or "", opinion.task, finding.trials)
                yield Paragraph(f"{label}: {finding.text} See", trials=trials)


def _author(opinion: Opinion) -> str:
    """Name what wrote an opinion."""
    if opinion.mode == "live":
        return opinion.agent.model
    return "a rehearsal's script (no model)"


def _cost_sentence(costs: Sequence[float | None]) -> str:
    """Say what the calls to the judge cost. None stands for a call of unknown cost."""
    known_total = sum(cost for cost in costs if cost)
    sentence = f"Judging cost ${known_total:,.2f} in {plural(len(costs), 'call')}"
    if None in costs:
        sentence += f", of which {costs.count(None)} cost an unknown sum more"
    return f"{sentence}."


def _cited(arm: str, task: str, numbers: list[int]) -> list[TrialKey]:
    """Return the trials that the judge cited by their numbers."""
    return [TrialKey(arm, task, number) for number in sorted(set(numbers))]
