"""What a report says, and in what order: its overview, and then its `SECTIONS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .._util.text import plural
from ..analysis.summary import Summary, as_shown, summarise
from ..run.loading import LoadedRun
from ..store.files import write_atomically
from .blocks import Block, Heading, Paragraph, markdown, terminal_lines, terminal_text
from .causes import causes
from .exports import to_csv, to_json
from .overview import overview, troubles, what_went_wrong
from .sections import (
    adoption,
    claims,
    incidents,
    opinions,
    ratios,
    set_up,
    sizes,
    totals,
    usage,
    validity,
    verdicts,
)
from .tools import first_fixes, table_of_tools, what_to_fix

# To add a section, list its function here. It yields its own heading and content, or nothing. It
# then appears in the terminal, Markdown and HTML reports of every run that has a result.
SECTIONS: list[Callable[[Summary], Iterator[Block]]] = [
    sizes,
    causes,
    what_to_fix,
    what_went_wrong,
    verdicts,
    validity,
    adoption,
    claims,
    usage,
    totals,
    ratios,
    table_of_tools,
    incidents,
    opinions,
    set_up,
]

# With the lines that follow it, on where the run and its reports are, this fills a screen of 40.
SCREEN_LINES = 32

FORMATS = ("terminal", "md", "html", "json", "csv")


class Report:
    """The report of one run, in any of the `FORMATS`."""

    def __init__(self, run: LoadedRun) -> None:
        self.run = run

    @cached_property
    def summary(self) -> Summary:
        run = self.run
        return summarise(
            run.settings, run.results, run.earlier, run.problems, run.notes, run.opinions
        )

    @cached_property
    def shown(self) -> Summary:
        """The figures as people read them, in which only a live run has intervals."""
        return as_shown(self.summary)

    def screen(self) -> str:
        return terminal_text(one_screen(self.shown))

    def render(self, form: str) -> str:
        match form:
            case "terminal":
                return terminal_text(blocks(self.shown))
            case "md":
                return markdown(blocks(self.shown))
            case "json":
                return to_json(self.summary)
            case "csv":
                return to_csv(self.summary.results)
        from .html import to_html  # imported late, since only this format needs Jinja

        return to_html(self.run, self.shown)

    def write_in_folder(self, forms: Sequence[str]) -> list[Path]:
        """Write report.md or report.html in the run's folder, and return the files written.

        A file that is already there is written even if it is not asked for, to keep it up to date.
        """
        written = []
        for form in ("md", "html"):
            file = self.run.folder.path / f"report.{form}"
            if form in forms or file.exists():
                write_text(file, self.render(form))
                written.append(file)
        return written


def blocks(summary: Summary) -> Iterator[Block]:
    yield from overview(summary)
    if summary.results:
        for section in SECTIONS:
            yield from section(summary)


def one_screen(summary: Summary) -> list[Block]:
    """Return what a run ends with: the overview, the first things to fix, and what went wrong.

    If that is too long, it drops the last troubles, but never a warning.
    """
    opening = list(overview(summary))
    if not summary.results:
        return opening
    fixes = [replace(fix, trials=()) for fix in first_fixes(summary)]
    if fixes:
        opening += [Heading("Fix first"), *fixes]
    all_troubles = list(troubles(summary))
    if not all_troubles:
        return opening
    fewest = min(len(all_troubles), sum(trouble.warning for trouble in all_troubles) + 1)
    for shown in range(len(all_troubles), fewest - 1, -1):
        screen = [*opening, Heading("What went wrong"), *all_troubles[:shown]]
        if shown < len(all_troubles):
            left_out = plural(len(all_troubles) - shown, "more kind")
            screen.append(Paragraph(f"The full report has {left_out} of trouble."))
        if len(list(terminal_lines(screen))) <= SCREEN_LINES:
            break
    return screen


def write_text(file: Path, text: str) -> None:
    """Write a report as UTF-8, atomically if it goes to an ordinary file."""
    if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
        file.write_text(text, "utf-8", "replace")
    else:
        write_atomically(file.resolve(), [text.encode(errors="replace")])
