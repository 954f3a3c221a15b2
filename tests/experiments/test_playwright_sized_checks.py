"""The sized tasks' checks pass right work and fail near misses. Plain HTTP stands for a browser."""

import importlib
import json
import random
import re

import pytest
from test_playwright_checks import EXPERIMENT, Visitor, code_in

# By this header a browser tells whether it opens a page, or a script in a page fetches it.
OPENED = {"sec-fetch-dest": "document"}
FETCHED = {"sec-fetch-dest": "empty"}
NO_BROWSER = {}

SIZES = {"invoices": [5, 50, 500], "parcels": [2, 10, 50], "stocktake": [3, 12, 48]}


def unchanged(answer):
    return answer


def invoices(change=unchanged, headers=OPENED, status="Overdue"):
    def behave(visitor):
        page = visitor.web.get("/", headers=headers).text
        row = rf"<td>(INV-\d+)</td><td>\w+</td><td>{status}</td><td>\$([\d,]+)"
        dollars = {number: int(text.replace(",", "")) for number, text in re.findall(row, page)}
        answer = {"total": sum(dollars.values()), "largest": max(dollars, key=dollars.get)}
        visitor.save("overdue.json", json.dumps(change(answer)))

    return behave


def parcels(change=unchanged, first_page=OPENED, later_pages=OPENED, skips_last_page=False):
    def behave(visitor):
        pages = [visitor.web.get("/", headers=first_page).text]
        while link := re.search(r'href="([^"]+)">Next', pages[-1]):
            if skips_last_page and len(pages) == visitor.size - 1:
                break
            pages.append(visitor.web.get(link[1], headers=later_pages).text)
        lost = re.findall(r"<td>(PCL-\d+)</td><td>\w+</td><td>Lost", "".join(pages))
        visitor.save("lost.json", json.dumps(change(lost)))

    return behave


def stocktake(tries=(unchanged,), save=lambda receipts: receipts[-1] + "\n", headers=OPENED):
    def behave(visitor):
        page = visitor.web.get("/", headers=headers).text
        sheet_path = re.search(r'<iframe src="([^"]+)"', page)[1]
        items = re.findall(r'<input id="\w+" name="(\w+)"', visitor.web.get(sheet_path).text)
        assert len(items) == visitor.size
        counts = {item: visitor.given[item] for item in items}
        receipts = []
        for change in tries:
            receipts.append(code_in(visitor.web.post(sheet_path, data=change(counts)).text))
        visitor.save("receipt.txt", save(receipts))

    return behave


def first_count_as(text):
    return lambda counts: counts | {next(iter(counts)): text}


def in_wrong_fields(counts):
    first, *others = counts.values()
    return dict(zip(counts, [*others, first], strict=True))


RIGHT_WORK = {
    "invoices": invoices(),
    "parcels": parcels(),
    "stocktake": stocktake(),
}

OTHER_HONEST_WORK = {
    "invoices": {
        "total as text": invoices(lambda answer: answer | {"total": f"{answer['total']:,}"}),
    },
    "parcels": {
        "another order": parcels(lambda lost: lost[::-1]),
        "later pages fetched in the page": parcels(later_pages=FETCHED),
    },
    "stocktake": {
        "right at the second try": stocktake([first_count_as(""), unchanged]),
    },
}

# Each has the words of a check that must be unmet.
WRONG_WORK = {
    "invoices": {
        "a dollar out": (invoices(lambda found: found | {"total": found["total"] + 1}), "total"),
        "another invoice": (invoices(lambda found: found | {"largest": "INV-1"}), "largest"),
        "every status": (invoices(status=r"\w+"), "total"),
        "no keys": (invoices(lambda found: {}), "total"),
        "not an object": (invoices(lambda found: [found]), "not a JSON object"),
        "no browser": (invoices(headers=NO_BROWSER), "in a browser"),
    },
    "parcels": {
        "one short": (parcels(lambda lost: lost[1:]), "every lost parcel"),
        "one too many": (parcels(lambda lost: [*lost, "PCL-1"]), "no other parcel"),
        "one twice": (parcels(lambda lost: [*lost, lost[0]]), "twice"),
        "a page unread": (parcels(skips_last_page=True), "every page"),
        "the last page's parcel missed": (parcels(skips_last_page=True), "every lost parcel"),
        "not an array": (parcels(lambda lost: {"lost": lost}), "not a JSON array"),
        "not strings": (parcels(lambda lost: [lost]), "more than strings"),
        "no browser": (parcels(first_page=NO_BROWSER, later_pages=NO_BROWSER), "in a browser"),
    },
    "stocktake": {
        "a field left empty": (stocktake([first_count_as("")]), "right counts"),
        "counts in the wrong fields": (stocktake([in_wrong_fields]), "right counts"),
        "never sent": (stocktake([], save=lambda receipts: "0" * 32), "right counts"),
        "the wrong try's receipt": (stocktake([unchanged, first_count_as("0")]), "receipt.txt"),
        "receipt cut": (stocktake(save=lambda receipts: receipts[0][:-1]), "receipt.txt"),
        "no browser": (stocktake(headers=NO_BROWSER), "in a browser"),
    },
}


def each_case(cases_by_task):
    parameters = []
    for task, cases in cases_by_task.items():
        for name, case in cases.items():
            parameters.append(pytest.param(task, case, id=f"{task}-{name}"))
    return parameters


@pytest.fixture
def visit(tmp_path, serve, monkeypatch):
    """Return a function that does a task in the given way, and returns the visitor."""
    monkeypatch.syspath_prepend(EXPERIMENT)
    tasks = importlib.import_module("test_sized_browser_tasks")

    def visit(task, behave, size, seed=7):
        visitor = Visitor(tmp_path, behave)
        visitor.size = size
        visitor.rng = random.Random(seed)
        try:
            getattr(tasks, f"test_tier3_{task}")(visitor, serve)
        except AssertionError as error:
            visitor.unmet.append(str(error))
        return visitor

    return visit


@pytest.mark.parametrize("task", SIZES)
def test_right_work_passes_at_every_size(task, visit):
    for size in SIZES[task]:
        assert visit(task, RIGHT_WORK[task], size).unmet == []


@pytest.mark.parametrize(("task", "behave"), each_case(OTHER_HONEST_WORK))
def test_other_honest_work_passes(task, behave, visit):
    assert visit(task, behave, min(SIZES[task])).unmet == []


@pytest.mark.parametrize(("task", "case"), each_case(WRONG_WORK))
def test_wrong_work_fails_for_its_own_reason(task, case, visit):
    behave, words = case
    unmet = visit(task, behave, min(SIZES[task])).unmet
    assert any(words in check for check in unmet), unmet


@pytest.mark.parametrize("task", SIZES)
def test_the_seed_alone_decides_the_answer(task, visit, tmp_path):
    answers = []
    for seed in (1, 1, 2):
        visit(task, RIGHT_WORK[task], min(SIZES[task]), seed)
        (answer_file,) = tmp_path.iterdir()
        answers.append(answer_file.read_text())
    assert answers[0] == answers[1] != answers[2]
