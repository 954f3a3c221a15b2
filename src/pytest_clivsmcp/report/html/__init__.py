"""The report as one HTML file, with no script and nothing fetched."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...analysis.summary import Summary
from ...run.loading import LoadedRun
from .. import document, figures, sentences
from ..blocks import Block
from . import charts
from .pairs import embedded_pairs


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return printable(environment.get_template(template).render(values))


def page_of(title: str, blocks: Iterable[Block]) -> str:
    return _render("page.html", title=title, blocks=blocks)


def to_html(run: LoadedRun, summary: Summary) -> str:
    pairs, left_out = embedded_pairs(run, summary)
    return _render(
        "report.html",
        title=f"{summary.settings.experiment}, run {summary.settings.run}",
        summary=summary,
        document=document,
        figures=figures,
        part_names=sentences.PART_NAMES,
        charts=charts,
        pairs=pairs,
        pairs_left_out=left_out,
        anchors={(pair.task, pair.number): pair.anchor for pair in pairs},
    )
