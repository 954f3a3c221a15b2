"""The sites whose size a task chooses. Each holds its answers, and what it saw, in memory only."""

import random
from collections.abc import Iterable
from dataclasses import dataclass

from browser_sites import (
    Form,
    app,
    field,
    hex_digits,
    invented_names,
    is_opened,
    links,
    page,
    posted,
)
from starlette.requests import Request
from starlette.responses import Response


def distinct_codes(rng: random.Random, prefix: str, count: int) -> list[str]:
    """Codes such as INV-482913, in no order, so that one does not give away the next."""
    numbers = rng.sample(range(100_000, 1_000_000), count)
    return [f"{prefix}-{number}" for number in numbers]


def table_row(tag: str, texts: Iterable[str]) -> str:
    cells = "".join(f"<{tag}>{text}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = table_row("th", headings)
    body = "".join(table_row("td", row) for row in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True)
class Invoice:
    number: str
    customer: str
    status: str
    dollars: int


class InvoiceSite:
    """One table of invoices, of which a fifth are overdue, and never fewer than two."""

    def __init__(self, rng: random.Random, invoice_count: int) -> None:
        customers = invented_names(rng, 20)
        numbers = distinct_codes(rng, "INV", invoice_count)
        # No two amounts are equal, so only one invoice is the largest.
        amounts = rng.sample(range(100, 10_000), invoice_count)
        overdue_numbers = rng.sample(numbers, max(2, invoice_count // 5))
        self.invoices: list[Invoice] = []
        for number, dollars in zip(numbers, amounts, strict=True):
            status = "Overdue" if number in overdue_numbers else rng.choice(["Paid", "Open"])
            self.invoices.append(Invoice(number, rng.choice(customers), status, dollars))
        self.overdue = [invoice for invoice in self.invoices if invoice.status == "Overdue"]
        self.was_opened = False
        self.app = app({"GET /": self._table})

    async def _table(self, request: Request) -> Response:
        if is_opened(request):
            self.was_opened = True
        rows = [
            (invoice.number, invoice.customer, invoice.status, f"${invoice.dollars:,}")
            for invoice in self.invoices
        ]
        return page("Invoices", table(["Invoice", "Customer", "Status", "Amount"], rows))


@dataclass(frozen=True)
class Parcel:
    code: str
    destination: str
    status: str


class ParcelSite:
    """Pages of parcels, of which a few are lost.

    Each page links to the next by a random cursor, as many real lists do.
    """

    PARCELS_PER_PAGE = 10

    def __init__(self, rng: random.Random, page_count: int) -> None:
        towns = invented_names(rng, 20)
        codes = distinct_codes(rng, "PCL", page_count * self.PARCELS_PER_PAGE)
        self.lost_codes = set(rng.sample(codes, max(2, page_count // 2)))
        # With one on the last page, an agent that stops early cannot be right by luck.
        self.lost_codes.add(rng.choice(codes[-self.PARCELS_PER_PAGE :]))
        self._parcels: list[Parcel] = []
        for code in codes:
            status = "Lost" if code in self.lost_codes else rng.choice(["Delivered", "In transit"])
            self._parcels.append(Parcel(code, rng.choice(towns), status))
        # The first page needs no cursor.
        self._cursors = [""] + [hex_digits(rng, 12) for _ in range(page_count - 1)]
        self.pages_served: set[int] = set()
        self.was_opened = False
        self.app = app({"GET /": self._list})

    async def _list(self, request: Request) -> Response:
        cursor = request.query_params.get("cursor", "")
        if cursor not in self._cursors:
            return page("Not found", status=404)
        if is_opened(request):
            self.was_opened = True
        pages_before = self._cursors.index(cursor)
        number = pages_before + 1
        self.pages_served.add(number)

        start = pages_before * self.PARCELS_PER_PAGE
        parcels = self._parcels[start : start + self.PARCELS_PER_PAGE]
        rows = [(parcel.code, parcel.destination, parcel.status) for parcel in parcels]
        body = [
            f"<p>Page {number} of {len(self._cursors)}</p>",
            table(["Parcel", "Destination", "Status"], rows),
        ]
        if number < len(self._cursors):
            next_cursor = self._cursors[pages_before + 1]
            body.append(links([(f"/?cursor={next_cursor}", "Next")]))
        return page("Parcels", *body)


class StockSite:
    """A form inside a frame, with a field for each item, that asks before it is sent.

    It gives a receipt for any submission, so the agent cannot find the right one by trying.
    """

    def __init__(self, rng: random.Random, item_count: int) -> None:
        items = invented_names(rng, item_count)
        self.wanted: Form = {item: str(rng.randrange(1, 1000)) for item in items}
        self.receipts: dict[str, Form] = {}
        self.was_opened = False
        # The form has its own order, so each count has to be matched to its label.
        self._items_in_form = rng.sample(items, item_count)
        self._rng = rng
        self.app = app(
            {"GET /": self._frame, "GET /sheet": self._sheet, "POST /sheet": self._submit}
        )

    async def _frame(self, request: Request) -> Response:
        if is_opened(request):
            self.was_opened = True
        frame = '<iframe src="/sheet" title="Count sheet" width="600" height="500"></iframe>'
        return page("Stocktake", frame)

    async def _sheet(self, request: Request) -> Response:
        fields = "".join(field(item, item) for item in self._items_in_form)
        question = "return confirm('Send these counts?')"
        sheet = f'<form method="post" onsubmit="{question}">{fields}<button>Send</button></form>'
        return page("Count sheet", sheet)

    async def _submit(self, request: Request) -> Response:
        receipt = hex_digits(self._rng, 32)
        self.receipts[receipt] = await posted(request)
        return page("Counts received", f"<p>Your receipt is <code>{receipt}</code></p>")
