"""What a report says, and in what order: its overview, and then its `SECTIONS`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from .._util.text import plural
from ..analysis.summary import Summary
from .blocks import Block, Heading, Paragraph
from .sections.adoption import adoption
from .sections.causes import causes
from .sections.comparisons import ratios, verdicts
from .sections.opinions import opinions
from .sections.outcomes import claims, incidents, validity
from .sections.overview import overview, troubles, what_went_wrong
from .sections.settings import set_up
from .sections.sizes import sizes
from .sections.tools import first_fixes, table_of_tools, what_to_fix
from .sections.usage import totals, usage
from .terminal import terminal_lines

# A section yields its own heading and content, or nothing if it has nothing to say.
Section = Callable[[Summary], Iterator[Block]]

# To add a section, write its function in `sections/` and list it here. It then appears in the
# terminal, Markdown and HTML reports of every run that has a result.
SECTIONS: list[Section] = [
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


def blocks(summary: Summary) -> Iterator[Block]:
    """Yield the whole report. A run with no results has only the overview."""
    yield from overview(summary)
    if summary.results:
        for section in SECTIONS:
            yield from section(summary)


def one_screen(summary: Summary) -> list[Block]:
    """Return what a run ends with: the overview, the first things to fix, and what went wrong.

    Only the lesser troubles give way if that is too long.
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
