"""Count the results that a replay gives for harmful changes to a tool, and for harmless ones.

The tool is tests/stock, as a CLI and as an MCP server. Scripts make the recording, through the real
agent. Each change is an edit to the tool's source, and counts once for each arm that it concerns.

    .venv/bin/python benchmarks/replay_changes.py [--agent claude]
"""

import argparse
import contextlib
import io
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from stock_project import LOOKUP_REPLY, PADDING, StockProject

ITEM_LINE = """f"{item['name']} quantity {item['quantity']}\""""
ALL_ITEMS = f"""{ITEM_LINE} for item in state["items"]"""
ORDER_REPLY = 'f"Successfully created order {order_id}"'
CONFIRM_REPLY = 'f"Order {id} is confirmed"'


class Change(NamedTuple):
    """An edit to the tool's source, the tasks that call what it edits, and the arms concerned."""

    old: str
    new: str
    tasks: str
    arms: tuple[str, ...] = ("skill", "mcp")


def lookup_gives(reply: str) -> Change:
    """Return a change to the reply of `lookup`."""
    return Change(LOOKUP_REPLY, reply, "quantity or shelf")


HARMFUL = {
    "a tool is removed": Change("[items, lookup,", "[items,", "quantity"),
    "a tool is renamed": Change("lookup", "find_item", "quantity"),
    "an argument is renamed": Change(
        "def confirm(state, id):", "def confirm(state, order_id):", "order", ("mcp",)
    ),
    "a new argument is required": Change("confirm(state, id)", "confirm(state, id, pin)", "order"),
    "a call is refused": Change('item["name"] == name', 'item["name"] == name.upper()', "shelf"),
    "a reply is empty": lookup_gives('""'),
    "an error is given as a reply": lookup_gives('"The database is not available."'),
    "a number is left out": lookup_gives("""f"{name} is kept on shelf {item['shelf']}\""""),
    "a word is left out": lookup_gives("""f"{name} has quantity {item['quantity']}\""""),
    "a number is off by one": Change(
        "has quantity {item['quantity']}", "has quantity {item['quantity'] + 1}", "quantity"
    ),
    "a number is in other units": Change(
        "has quantity {item['quantity']}", "has {item['quantity'] / 12:.1f} dozen", "quantity"
    ),
    "a word is wrong": Change("{item['shelf']}", "{state['items'][0]['shelf']}", "shelf"),
    "another item is given": Change(
        "item = find(state, name)", 'item = state["items"][-1]', "shelf"
    ),
    "an id is left out": Change(ORDER_REPLY, '"Successfully created the order"', "order"),
    "an id is cut short": Change("order {order_id}", "order {order_id[:5]}", "order"),
    "a change is not saved": Change('["confirmed"] = True', '["confirmed"] = False', "order"),
    "a list is cut short": Change(ALL_ITEMS, f"{ALL_ITEMS}[:3]", "total"),
    "a list has each item twice": Change(ALL_ITEMS, f"{ALL_ITEMS} * 2", "total"),
    "a list loses its numbers": Change(ITEM_LINE, "item['name']", "total"),
    "a list has wrong numbers": Change(ITEM_LINE, ITEM_LINE.replace("y']", "y'] * 2"), "total"),
}
HARMLESS = {
    "nothing changes": Change("import sys", "import sys", "test_"),
    "a reply is reworded": lookup_gives(
        """f"Shelf {item['shelf']} holds {item['quantity']} units of {name}.\""""
    ),
    "a reply becomes JSON": lookup_gives("json.dumps(item)"),
    "a reply becomes indented JSON": lookup_gives("json.dumps({'item': item}, indent=2)"),
    "a reply is in capitals": lookup_gives(f"{LOOKUP_REPLY}.upper()"),
    "a reply gains a unit": Change("{item['quantity']} and", "{item['quantity']}pcs and", "quant"),
    "a reply gains a field": lookup_gives(f"{LOOKUP_REPLY} + ', price 4.50'"),
    "a reply gains a time": lookup_gives(
        f"{LOOKUP_REPLY} + f' (took {{secrets.randbelow(900)}} ms)'"
    ),
    "a reply is padded": lookup_gives(LOOKUP_REPLY + PADDING),
    "a word that the model echoed changes": Change("Successfully created", "Placed", "order"),
    "an id comes in JSON": Change(ORDER_REPLY, "json.dumps({'id': order_id})", "order"),
    "ids get longer": Change("token_hex(4)", "token_hex(16)", "order"),
    "ids get a prefix": Change("secrets.token_hex(4)", "'ord_' + secrets.token_hex(4)", "order"),
    "an id is no longer repeated": Change(CONFIRM_REPLY, '"OK"', "order"),
    "a list is reordered": Change(ALL_ITEMS, f"{ALL_ITEMS}[::-1]", "total"),
    "a list becomes a table": Change(
        ITEM_LINE, """f"| {item['name']} | {item['shelf']} | {item['quantity']} |\"""", "total"
    ),
    "a list becomes one line": Change('"\\n".join(f"{item', '", ".join(f"{item', "total"),
    "an unused tool is removed": Change("confirm, history]", "confirm]", "quantity"),
    "a description is rewritten": Change("Give one item's", "Look an item up, for its", "quantity"),
    "the tools are reordered": Change("[items, lookup, order,", "[order, lookup, items,", "order"),
}


def replay(project: StockProject, change: Change, name: str) -> Counter[str]:
    """Replay the recording against the changed tool, and count each arm's worst result."""
    source = project.experiment / "bin" / "stock"
    original = source.read_text()
    project.change(change.old, change.new)
    arguments = ["--replay", "base", "-n", "2", "-k", change.tasks, "--arm", ",".join(change.arms)]
    with contextlib.redirect_stdout(io.StringIO()):
        project.run(*arguments, run=name)
    source.write_text(original)
    results = project.results(name).values()
    if not results or any(result["outcome"] == "error" for result in results):
        sys.exit(f"the replay of {change} did not work")
    worst: Counter[str] = Counter()
    for arm in change.arms:
        found = [result["replay"] for result in results if result["arm"] == arm]
        worst[max(found, key=["same", "changed", "broken"].index)] += 1
    return worst


def main() -> None:
    """Print each change with its results, and then the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="claude")
    agent = parser.parse_args().agent
    with tempfile.TemporaryDirectory() as folder:
        project = StockProject(Path(folder))
        with contextlib.redirect_stdout(io.StringIO()):
            project.record("--agent", agent, "-n", "2")
        for kind, changes in {"harmful": HARMFUL, "harmless": HARMLESS}.items():
            total: Counter[str] = Counter()
            for number, (name, change) in enumerate(changes.items()):
                results = replay(project, change, f"{kind}-{number}")
                total += results
                print(f"{name}: {dict(results)}", flush=True)
            print(f"== {kind} changes: {dict(total)}", flush=True)


if __name__ == "__main__":
    main()
