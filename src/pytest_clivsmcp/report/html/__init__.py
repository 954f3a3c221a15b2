"""Render a report as one HTML file, which has no script and fetches nothing.

Start at `templates/report.html`, the layout of the page. `charts` and `size_charts` work out where
things go in the charts, `pairs` and `files` choose what is embedded of the trials, and `links`
makes the ids.
"""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...analysis.summary import Summary
from ...run.loading import LoadedRun
from .. import document, figures
from ..blocks import Block
from ..sections import causes, comparisons, overview, sizes
from . import charts, marks, size_charts
from .links import Contents, TrialLinks, trial_id
from .pairs import embedded_pairs


def to_html(run: LoadedRun, summary: Summary) -> str:
    """Return the report of one run, with its charts and transcripts."""
    pairs, other_trials = embedded_pairs(run, summary)
    return _render(
        "report.html",
        TrialLinks({result.key for result in summary.results}),
        title=f"{summary.settings.experiment}, run {summary.settings.run}",
        summary=summary,
        estimate_suffix=figures.estimate_suffix(summary),
        overview=overview.overview,
        sections=document.SECTIONS,
        verdicts=comparisons.verdicts,
        causes=causes,
        sizes=sizes,
        size_charts=size_charts,
        figures=figures,
        charts=charts,
        marks=marks,
        pairs=pairs,
        other_trials=other_trials,
        trial_id=trial_id,
    )


def page_of(title: str, blocks: Iterable[Block]) -> str:
    """Return a page that has only these blocks."""
    return _render("page.html", TrialLinks(()), title=title, blocks=blocks)


def _render(template: str, links_to: TrialLinks, **values: object) -> str:
    """Fill in a template, escaping the values."""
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
