"""Reports: layout only, all from one summary."""

from collections.abc import Iterable
from pathlib import Path

from ..analysis.summary import Summary, summarise
from ..store.run_folder import RunFolder, write_atomically
from .document import document
from .markdown import markdown


def summarise_run(run: RunFolder) -> Summary:
    results, problems = run.results()
    return summarise(run.settings(), results, run.earlier_attempts(), problems)


def write_markdown(file: Path, summaries: Iterable[Summary]) -> None:
    blocks = (block for summary in summaries for block in document(summary))
    write_atomically(file, [markdown(blocks).encode()])
