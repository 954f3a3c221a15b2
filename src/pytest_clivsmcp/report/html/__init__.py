"""The report as one HTML file, with no script and nothing fetched."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...analysis.summary import Summary
from ...loading import LoadedRun
from ...records.text import printable
from .. import document, figures, sentences
from . import charts
from .pairs import embedded_pairs


def to_html(run: LoadedRun, summary: Summary) -> str:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    pairs, left_out = embedded_pairs(run, summary)
    page = environment.get_template("report.html").render(
        summary=summary,
        document=document,
        figures=figures,
        part_names=sentences.PART_NAMES,
        charts=charts,
        pairs=pairs,
        pairs_left_out=left_out,
        anchors={(pair.task, pair.number): pair.anchor for pair in pairs},
    )
    return printable(page)
