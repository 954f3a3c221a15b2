"""Reports: layout only, all from one summary."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..analysis.summary import Summary, summarise
from ..run.loading import LoadedRun
from ..store.run_folder import write_atomically
from . import document
from .exports import to_csv, to_json
from .markdown import markdown
from .terminal import terminal_lines

FORMATS = ("terminal", "md", "html", "json", "csv")


class Report:
    def __init__(self, run: LoadedRun) -> None:
        self.run = run

    @cached_property
    def summary(self) -> Summary:
        run = self.run
        return summarise(
            run.settings, run.results, run.earlier, run.problems, run.notes, run.opinions
        )

    def render(self, form: str) -> str:
        match form:
            case "terminal":
                return "".join(
                    f"{line}\n" for line in terminal_lines(document.blocks(self.summary))
                )
            case "md":
                return markdown(document.blocks(self.summary))
            case "json":
                return to_json(self.summary)
            case "csv":
                return to_csv(self.summary.results)
        from .html import to_html

        return to_html(self.run, self.summary)

    def write_in_folder(self, forms: Sequence[str]) -> list[Path]:
        """Write these as report.FORM in the run's folder, and any that is there and out of date."""
        files = {form: self.run.folder.path / f"report.{form}" for form in ("md", "html")}
        files = {form: file for form, file in files.items() if form in forms or file.exists()}
        for form, file in files.items():
            write_text(file, self.render(form))
        return list(files.values())


def write_text(file: Path, text: str) -> None:
    if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
        file.write_text(text, "utf-8", "replace")
    else:
        write_atomically(file.resolve(), [text.encode(errors="replace")])
