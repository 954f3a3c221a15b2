"""Three browser tasks at three sizes. A prompt is the same for every arm, and names no tool."""

import pytest
import sized_browser_scripts as scripts
from sized_browser_sites import InvoiceSite, ParcelSite, StockSite
from test_browser_tasks import as_number, listed

# At the larger sizes, JavaScript in the page is far the cheapest way in both arms. The rule allows
# it outright, or else we would measure how each arm's model reads the rule.
RULES = (
    "\n\nUse the site through a browser. You may evaluate JavaScript in its pages, and that may "
    "fetch the site's other pages. Run no other script: none that drives the browser, and none "
    "that calls the site from outside it. Save files in your working folder."
)

# A model that reads every row, or takes a turn for each page or field, is slow but not wrong.
# The limit leaves it time, so that its way shows as a cost and not as a failure.
TIME_LIMIT = 900


@pytest.mark.trial(tier=3, size=[5, 50, 500], timeout=TIME_LIMIT)
def test_tier3_invoices(trial, serve):
    site = InvoiceSite(trial.rng, invoice_count=trial.size)
    trial.run(
        f"The page at {serve(site.app)}/ has a table of {trial.size} invoices. Find those whose "
        'status is Overdue. Save overdue.json: a JSON object with the keys "total" (the sum of '
        'their amounts in dollars, as an integer) and "largest" (the invoice number, as the page '
        "shows it, of the one with the largest amount)." + RULES,
        rehearsal=scripts.invoices_script(trial.size),
    )
    trial.check("the page was opened in a browser", site.was_opened)
    found = trial.read_json("overdue.json")
    assert isinstance(found, dict), "overdue.json is not a JSON object"
    total = sum(invoice.dollars for invoice in site.overdue)
    largest = max(site.overdue, key=lambda invoice: invoice.dollars)
    trial.check(f"the total is {total}", as_number(found.get("total")) == total)
    trial.check(f"the largest is {largest.number}", found.get("largest") == largest.number)


@pytest.mark.trial(tier=3, size=[2, 10, 50], timeout=TIME_LIMIT)
def test_tier3_parcels(trial, serve):
    site = ParcelSite(trial.rng, page_count=trial.size)
    trial.run(
        f"The list of parcels at {serve(site.app)}/ has {trial.size} pages. Find every parcel "
        "whose status is Lost. Save their codes, as the pages show them and in any order, as "
        "lost.json: a JSON array of strings." + RULES,
        rehearsal=scripts.parcels_script(trial.size),
    )
    trial.check("the list was opened in a browser", site.was_opened)
    # The prompt allows JavaScript, so a page that it fetched counts too.
    trial.check("every page was requested", len(site.pages_served) == trial.size)
    found = trial.read_json("lost.json")
    assert isinstance(found, list), "lost.json is not a JSON array"
    assert all(isinstance(code, str) for code in found), "lost.json holds more than strings"
    trial.check("lost.json has every lost parcel", site.lost_codes <= set(found))
    trial.check("it has no other parcel", set(found) <= site.lost_codes)
    trial.check("it has none twice", len(found) == len(set(found)))


@pytest.mark.trial(tier=3, size=[3, 12, 48], timeout=TIME_LIMIT)
def test_tier3_stocktake(trial, serve):
    site = StockSite(trial.rng, item_count=trial.size)
    trial.run(
        f"Fill in the count sheet at {serve(site.app)}/ with exactly these counts:"
        + listed(site.wanted.items())
        + "\nSend it, and confirm if you are asked to. Then save the receipt's code, and nothing "
        "else, as receipt.txt." + RULES,
        rehearsal=scripts.stocktake,
    )
    trial.check("the page was opened in a browser", site.was_opened)
    trial.check("the sheet was sent with the right counts", site.wanted in site.receipts.values())
    sent = site.receipts.get(trial.read_text("receipt.txt").strip())
    trial.check("receipt.txt holds the receipt for those counts", sent == site.wanted)
