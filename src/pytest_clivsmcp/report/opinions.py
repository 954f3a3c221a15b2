"""The report's section for what the judge said."""

from collections.abc import Iterator, Sequence

from .._util.text import plural
from ..analysis.summary import Summary
from ..records.opinion import Opinion
from .blocks import Block, Heading, Paragraph

_KINDS = {"worked": "Worked", "failed": "Failed", "improve": "To improve"}


def opinions(summary: Summary) -> Iterator[Block]:
    if not summary.opinions:
        return
    yield Heading("A model's opinion")
    authors = dict.fromkeys(_author(each.opinion) for each in summary.opinions)
    yield Paragraph(
        f"This is not a measurement, and it changes no outcome. It is what {' and '.join(authors)} "
        f"made of the transcripts.{_cost(summary.judge_costs)}"
    )
    for each in summary.opinions:
        opinion = each.opinion
        yield Heading(f"Opinion: {summary.label(opinion.task)}, {opinion.arm or 'ranked'}", level=3)
        if each.outdated:
            yield Paragraph("The trials have changed since: run `clivsmcp judge` again.")
        for rank, place in enumerate(opinion.ranking or [], 1):
            yield Paragraph(f"({rank}) {place.arm}: {place.reason} {_cited(place.trials)}")
        for kind, label in _KINDS.items() if opinion.notes else ():
            for finding in getattr(opinion.notes, kind):
                yield Paragraph(f"{label}: {finding.text} {_cited(finding.trials)}")


def _author(opinion: Opinion) -> str:
    return opinion.agent.model if opinion.mode == "live" else "a rehearsal's script (no model)"


def _cost(costs: Sequence[float | None]) -> str:
    if not costs:
        return ""
    unknown = f", of which {costs.count(None)} cost an unknown sum more" * (None in costs)
    return (
        f" Judging cost ${sum(filter(None, costs)):,.2f} in {plural(len(costs), 'call')}{unknown}."
    )


def _cited(trials: list[int]) -> str:
    numbers = sorted(set(trials))
    return f"(trial{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))})"
