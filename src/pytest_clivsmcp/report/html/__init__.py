"""Render a report as one HTML file, which has no script and fetches nothing.

Start at `templates/report.html`, the layout of the page. `charts` works out where things go in
the charts, and `pairs` chooses the transcripts to embed.
"""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...analysis.summary import Summary
from ...run.loading import LoadedRun
from .. import document, figures
from ..blocks import Block
from ..sections import causes, comparisons
from . import charts
from .pairs import embedded_pairs

# The page puts these at the top, among the charts. All other sections follow in their usual order.
_SECTIONS_AT_THE_TOP = (comparisons.verdicts, causes.causes)


def to_html(run: LoadedRun, summary: Summary) -> str:
    """Return the report of one run, with its charts and transcripts."""
    pairs, pairs_left_out = embedded_pairs(run, summary)
    other_sections = [each for each in document.SECTIONS if each not in _SECTIONS_AT_THE_TOP]
    return _render(
        "report.html",
        title=f"{summary.settings.experiment}, run {summary.settings.run}",
        summary=summary,
        estimate_suffix=figures.estimate_suffix(summary),
        opening=document.opening,
        verdicts=comparisons.verdicts,
        causes=causes,
        other_sections=other_sections,
        figures=figures,
        charts=charts,
        pairs=pairs,
        pairs_left_out=pairs_left_out,
        anchors={(pair.task, pair.number): pair.anchor for pair in pairs},
    )


def page_of(title: str, blocks: Iterable[Block]) -> str:
    """Return a page that has only these blocks."""
    return _render("page.html", title=title, blocks=blocks)


def _render(template: str, **values: object) -> str:
    """Fill in a template, escaping the values."""
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["class_name"] = lambda block: type(block).__name__
    return printable(environment.get_template(template).render(values))
