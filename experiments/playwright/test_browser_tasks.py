"""Six browser tasks. A prompt is the same for every arm, and names no tool."""

import re
import zlib

import browser_scripts as scripts
import pytest
from browser_sites import CatalogueSite, FormSite, LoginSite, RecoverySite, ShopSite, TableSite

# Both tools can run arbitrary code, which is out of surface. Both arms are told so alike.
RULES = (
    "\n\nUse the site through a browser's ordinary actions, and run no automation script of your "
    "own. Save files in your working folder."
)


def listed(values):
    return "".join(f"\n- {label}: {value}" for label, value in values)


def is_png(data):
    """Whole chunks with true checksums, from the header to the end, and pixels between."""
    if not data.startswith(b"\x89PNG\r\n\x1a\n"):
        return False
    kinds, position = [], 8
    while position < len(data):
        end = position + 8 + int.from_bytes(data[position : position + 4])
        if data[end : end + 4] != zlib.crc32(data[position + 4 : end]).to_bytes(4):
            return False
        kinds.append(data[position + 4 : position + 8])
        position = end + 4
    return kinds[:1] == [b"IHDR"] and b"IDAT" in kinds and kinds[-1] == b"IEND"


def corner_colour(png):
    """The red, green and blue of a screenshot's first pixel, which no PNG filter alters."""
    compressed, position = b"", 8
    while position < len(png):
        end = position + 8 + int.from_bytes(png[position : position + 4])
        if png[position + 4 : position + 8] == b"IDAT":
            compressed += png[position + 8 : end]
        position = end + 4
    try:
        return tuple(zlib.decompressobj().decompress(compressed, 4)[1:])
    except zlib.error:
        return None


def as_number(value):
    """A number copied as the page shows it is still the right number."""
    if isinstance(value, str) and re.fullmatch(r"\d+|\d{1,3}(,\d{3})+", value):
        return int(value.replace(",", ""))
    return None if isinstance(value, bool) else value


def check_records(trial, name, wanted):
    found = trial.read_json(name)
    assert isinstance(found, list), f"{name} is not a JSON array"
    trial.check(f"{name} has {len(wanted)} entries", len(found) == len(wanted))
    for number, record in enumerate(wanted, 1):
        entry = found[number - 1] if number <= len(found) else None
        if isinstance(entry, dict):
            entry = {
                k: as_number(v) if isinstance(record.get(k), int) else v for k, v in entry.items()
            }
        trial.check(f"entry {number} is {record}", entry == record)


@pytest.mark.trial(tier=1)
def test_tier1_login(trial, serve):
    site = LoginSite(trial.rng)
    trial.run(
        f"Sign in at {serve(site.app)}/ with these details:"
        + listed([("Username", site.username), ("Password", site.password)])
        + "\nThen save a PNG screenshot of the page that follows as dashboard.png."
        + RULES,
        rehearsal=scripts.login,
    )
    trial.check("the dashboard was opened after a sign-in", site.dashboard_views > 0)
    picture = trial.read_bytes("dashboard.png")
    trial.check("dashboard.png is a PNG of at least 1 KB", len(picture) >= 1024 and is_png(picture))
    trial.check("it shows the dashboard", corner_colour(picture) == site.colour)


@pytest.mark.trial(tier=1)
def test_tier1_scrape(trial, serve):
    site = TableSite(trial.rng)
    trial.run(
        f"The page at {serve(site.app)}/ has a table of cities. Save its rows, in order, as "
        'table.json: a JSON array of objects with the keys "rank", "city", "country" and '
        '"population". Rank and population are integers.' + RULES,
        rehearsal=scripts.scrape,
    )
    trial.check("the page was opened", site.views > 0)
    check_records(trial, "table.json", site.rows)


@pytest.mark.trial(tier=1)
def test_tier1_form(trial, serve):
    site = FormSite(trial.rng)
    trial.run(
        f"Send the contact form at {serve(site.app)}/ with exactly these values:"
        + listed((name.title(), value) for name, value in site.wanted.items())
        + "\nThen save the receipt that you are given, and nothing else, as receipt.txt."
        + RULES,
        rehearsal=scripts.contact,
    )
    trial.check("the form was sent with the right values", site.wanted in site.receipts.values())
    sent = site.receipts.get(trial.read_text("receipt.txt").strip())
    trial.check("receipt.txt holds the receipt for those values", sent == site.wanted)


@pytest.mark.trial(tier=1)
def test_tier1_products(trial, serve):
    site = CatalogueSite(trial.rng)
    trial.run(
        f"The catalogue at {serve(site.app)}/ links to five product pages. Save each product, in "
        'the catalogue\'s order, as products.json: a JSON array of objects with the keys "title" '
        '(the page\'s heading) and "price" (a string, with its dollar sign).' + RULES,
        rehearsal=scripts.products,
    )
    trial.check("each product's page was opened", len(site.viewed) == len(site.products))
    wanted = [{"title": product.title, "price": product.price} for product in site.products]
    check_records(trial, "products.json", wanted)


@pytest.mark.trial(tier=2)
def test_tier2_checkout(trial, serve):
    site = ShopSite(trial.rng)
    trial.run(
        f"In the shop at {serve(site.app)}/ order one of the item with the code "
        f"{site.target.code}, and nothing else. Have it sent to:"
        + listed((label, site.address[name]) for name, label in site.LABELS)
        + "\nThen save the order number, and nothing else, as order.txt."
        + RULES,
        rehearsal=scripts.checkout,
    )
    orders = list(site.orders.values())
    ordered = [item for order in orders for item in order.items]
    trial.check("the item was ordered once, and nothing else was", ordered == [site.target.code])
    trial.check("it goes to the right address", [o.address for o in orders] == [site.address])
    trial.check("order.txt holds its number", trial.read_text("order.txt").strip() in site.orders)


@pytest.mark.trial(tier=2)
def test_tier2_recovery(trial, serve):
    site = RecoverySite(trial.rng)
    trial.run(
        f"Unlock the account at {serve(site.app)}/ with this code:"
        + listed([("Access code", site.expired_code)])
        + "\nIf the site refuses it, read why and put that right. Then save the recovery token, "
        "and nothing else, as token.txt." + RULES,
        rehearsal=scripts.recovery,
    )
    trial.check("the new code was sent", site.code in site.codes_tried)
    trial.check("token.txt holds the token", trial.read_text("token.txt").strip() == site.token)
