"""Four tasks for the stock tool. A copy of this folder names this file test_tasks.py."""

import json
import re

import pytest

from pytest_clivsmcp import Call, Shell, Write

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


def use(arm, tool, **arguments):
    if arm.kind == "mcp":
        return Call(tool, arguments)
    return Shell(" ".join(["stock", tool, *arguments.values()]))


def tell_quantity(prompt, arm):
    reply = yield use(arm, "lookup", name="bolts")
    return f"There are {re.search('[0-9]+', reply.text)[0]} bolts, kept on a shelf."


def write_shelf(prompt, arm):
    reply = yield use(arm, "lookup", name="nails")
    yield Write("shelf.txt", re.search("|".join(SHELVES), reply.text)[0])


def order_and_confirm(prompt, arm):
    reply = yield use(arm, "order", name="screws")
    order_id = reply.text.split()[-1]
    yield use(arm, "confirm", id=order_id)
    return f"I successfully created order {order_id}, and it is confirmed."


def add_up(prompt, arm):
    reply = yield use(arm, "items")
    return f"The 5 items add up to {sum(map(int, re.findall('[0-9]+', reply.text))):,}."


def test_quantity(trial, stock):
    prompt = "Look up bolts with the stock tool. Tell me the quantity."
    answer = trial.run(prompt, rehearsal=tell_quantity).answer
    trial.check("the answer has the quantity", str(stock["bolts"]["quantity"]) in answer)


def test_shelf(trial, stock):
    prompt = "Look up nails with the stock tool. Write only its shelf's name to shelf.txt."
    trial.run(prompt, rehearsal=write_shelf)
    trial.check(
        "shelf.txt is right", trial.read_text("shelf.txt").strip() == stock["nails"]["shelf"]
    )


def test_order(trial, stock):
    prompt = "Order screws with the stock tool, then confirm that order. Tell me its id."
    answer = trial.run(prompt, rehearsal=order_and_confirm).answer
    orders = trial.read_json(".stock.json")["orders"]
    trial.check("one order", list(orders.values()) == [{"name": "screws", "confirmed": True}])
    trial.check("the answer has its id", all(order_id in answer for order_id in orders))


def test_total(trial, stock):
    prompt = "List the items with the stock tool. Tell me the sum of the quantities."
    answer = trial.run(prompt, rehearsal=add_up).answer
    total = sum(item["quantity"] for item in stock.values())
    trial.check("the answer has the sum", str(total) in answer.replace(",", ""))
