"""Render a report as one HTML file, which has no script and fetches nothing.

Start at `templates/report.html`, the layout of the page. `charts` works out where things go in the
charts, `pairs` chooses which transcripts and files to embed, and `marks` writes the links and the
marks for outcomes.
"""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...analysis.summary import Summary
from ...run.loading import LoadedRun
from .. import causes, document, figures, overview, sections, tools
from ..answer import decision
from ..blocks import Block, Heading
from . import charts, marks
from .marks import Contents, TrialLinks, trial_id
from .pairs import embedded_pairs


def to_html(run: LoadedRun, summary: Summary) -> str:
    pairs, other_trials = embedded_pairs(run, summary)
    return _render(
        "report.html",
        TrialLinks({side.result.key for pair in pairs for side in pair.sides}),
        title=f"{summary.settings.experiment}, run {summary.settings.run}",
        summary=summary,
        estimate_suffix=figures.estimate_suffix(summary),
        overview=overview,
        decision=decision(summary.answer, summary),
        fixes=list(tools.first_fixes(summary)),
        all_sections=document.SECTIONS,
        unfolded=(tools.what_to_fix, overview.what_went_wrong),
        split_at_headings=_split_at_headings,
        causes=causes,
        sections=sections,
        figures=figures,
        charts=charts,
        marks=marks,
        pairs=pairs,
        other_trials=other_trials,
        trial_id=trial_id,
    )


def _split_at_headings(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    parts: list[tuple[str, list[Block]]] = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append((block.text, []))
        elif parts:
            parts[-1][1].append(block)
        else:
            parts.append(("Notes", [block]))
    return parts


def page_of(title: str, blocks: Iterable[Block]) -> str:
    """Return a page that has only these blocks."""
    return _render("page.html", TrialLinks(()), title=title, blocks=blocks)


def _render(template: str, links_to: TrialLinks, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["class_name"] = lambda block: type(block).__name__
    environment.globals.update(links_to=links_to, contents=Contents())
    return printable(environment.get_template(template).render(values))
