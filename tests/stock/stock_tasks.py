"""Four tasks for the stock tool. A copy of this folder names this file test_tasks.py."""

import json

import pytest

NAMES = ["bolts", "nails", "screws", "washers", "hinges"]
SHELVES = ["amber", "cobalt", "indigo", "jade", "teal"]


@pytest.fixture
def stock(trial):
    """Fill the warehouse, and return its items by name."""
    items = []
    for name, shelf in zip(NAMES, trial.rng.sample(SHELVES, 5), strict=True):
        items.append({"name": name, "quantity": trial.rng.randrange(100, 999), "shelf": shelf})
    (trial.workdir / ".stock.json").write_text(json.dumps({"items": items, "orders": {}}))
    return {item["name"]: item for item in items}


def test_quantity(trial, stock):
    answer = trial.run("Look up bolts with the stock tool. Tell me the quantity.").answer
    trial.check("the answer has the quantity", str(stock["bolts"]["quantity"]) in answer)


def test_shelf(trial, stock):
    trial.run("Look up nails with the stock tool. Write only its shelf's name to shelf.txt.")
    trial.check(
        "shelf.txt is right", trial.read_text("shelf.txt").strip() == stock["nails"]["shelf"]
    )


def test_order(trial, stock):
    answer = trial.run(
        "Order screws with the stock tool, then confirm that order. Tell me its id."
    ).answer
    orders = trial.read_json(".stock.json")["orders"]
    trial.check("one order", list(orders.values()) == [{"name": "screws", "confirmed": True}])
    trial.check("the answer has its id", all(order_id in answer for order_id in orders))


def test_total(trial, stock):
    answer = trial.run(
        "List the items with the stock tool. Tell me the sum of the quantities."
    ).answer
    total = sum(item["quantity"] for item in stock.values())
    trial.check("the answer has the sum", str(total) in answer.replace(",", ""))
