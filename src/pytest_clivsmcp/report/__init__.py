"""Reports: the wording and layout of a run's summary. The figures come from `analysis`.

Start at `document.py`, which lists the sections. Each section yields `blocks`, and `terminal`,
`markdown` and `html` render those. `exports` writes JSON and CSV, and `atif` exports one trial.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..analysis.plain_figures import as_shown
from ..analysis.summary import Summary, summarise
from ..run.loading import LoadedRun
from ..store.run_folder import write_atomically
from . import document
from .exports import to_csv, to_json
from .markdown import markdown
from .terminal import terminal_text

FORMATS = ("terminal", "md", "html", "json", "csv")


class Report:
    """The report of one run, in any format."""

    def __init__(self, run: LoadedRun) -> None:
        self.run = run

    @cached_property
    def summary(self) -> Summary:
        """The run's figures, computed once for all formats."""
        run = self.run
        return summarise(
            run.settings, run.results, run.earlier, run.problems, run.notes, run.opinions
        )

    @cached_property
    def shown(self) -> Summary:
        """The same as people read them, where only a live run has intervals."""
        return as_shown(self.summary)

    def screen(self) -> str:
        """Return the one screen that a run ends with."""
        return terminal_text(document.one_screen(self.shown))

    def render(self, form: str) -> str:
        """Return the report in one of the `FORMATS`."""
        match form:
            case "terminal":
                return terminal_text(document.blocks(self.shown))
            case "md":
                return markdown(document.blocks(self.shown))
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


def write_text(file: Path, text: str) -> None:
    """Write a report as UTF-8, atomically if it goes to an ordinary file."""
    if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
        file.write_text(text, "utf-8", "replace")
    else:
        write_atomically(file.resolve(), [text.encode(errors="replace")])
