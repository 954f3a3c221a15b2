"""Rehearsal scripts for the sized tasks. Each knows only the prompt and what the browser shows it.

A script takes the same steps in both arms: it reads a little data from snapshots, and leaves a lot
of data to JavaScript in the page. Each way is a script of its own, because a rehearsal loads the
schema of every MCP tool that its script names, and an unused one would be charged to that arm.

Each step takes one turn in both arms. A model can save turns by chaining commands, or by making
several MCP calls at once. A script can do only the first, which would favour the CLI. So it chains
only the commands that fill one form, for which the server has a single call.
"""

import json
import re
import shlex
from typing import NamedTuple

from browser_scripts import Browser, address_in, values_in

from pytest_clivsmcp import Call, Shell, Write

# Above these sizes, which each prompt states, a script turns to JavaScript.
MOST_ROWS_TO_READ = 50
MOST_PAGES_TO_READ = 3

# Words of the rule that --single-cli-command adds to the prompt.
SINGLE_COMMAND_WORDS = "exactly one command"

START_OF_PAGE = "() => document.body.innerHTML.slice(0, 500)"

SUM_OVERDUE_INVOICES = """() => {
  const overdue = [...document.querySelectorAll("tbody tr")]
    .map(row => [...row.cells].map(cell => cell.textContent))
    .filter(cells => cells[2] === "Overdue")
    .map(cells => ({number: cells[0], dollars: Number(cells[3].replace(/[$,]/g, ""))}))
    .sort((a, b) => b.dollars - a.dollars);
  const total = overdue.reduce((sum, invoice) => sum + invoice.dollars, 0);
  return {total, largest: overdue[0].number};
}"""

COLLECT_LOST_PARCELS = """async () => {
  const lost = [];
  let page = document;
  while (true) {
    for (const row of page.querySelectorAll("tbody tr")) {
      if (row.cells[2].textContent === "Lost") lost.push(row.cells[0].textContent);
    }
    const next = [...page.links].find(link => link.textContent === "Next");
    if (!next) return lost;
    const reply = await fetch(next.getAttribute("href"));
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  }
}"""


class Step(NamedTuple):
    """One thing to do: the arguments of each CLI command that it takes, and its one MCP call."""

    commands: list[list[str]]
    call: Call


def open_page(url):
    return Step([["open", url]], Call("browser_navigate", {"url": url}))


def take_snapshot():
    return Step([["snapshot"]], Call("browser_snapshot"))


def click_on(ref):
    return Step([["click", ref]], Call("browser_click", {"target": ref}))


def accept_dialog():
    return Step([["dialog-accept"]], Call("browser_handle_dialog", {"accept": True}))


def evaluate(function):
    return Step([["--raw", "eval", function]], Call("browser_evaluate", {"function": function}))


def fill_textboxes(browser, values_by_label):
    """The server fills a whole form in one call; the CLI takes a command for each field."""
    commands = []
    fields = []
    for label, value in values_by_label.items():
        ref = browser.ref("textbox", label)
        commands.append(["fill", ref, value])
        fields.append({"name": label, "type": "textbox", "target": ref, "value": value})
    return Step(commands, Call("browser_fill_form", {"fields": fields}))


class SteppingBrowser(Browser):
    """A browser that takes each step in one turn, where its surface allows that."""

    def __init__(self, prompt, arm):
        super().__init__(arm)
        self._may_chain = SINGLE_COMMAND_WORDS not in prompt

    def take(self, *steps):
        """Take the steps in order, and keep the last reply as `page`. Use with `yield from`."""
        for action in self._actions_for(steps):
            reply = yield action
            if reply.is_error:
                raise RuntimeError(reply.text)
            self.page = reply.text

    def _actions_for(self, steps):
        if not self._cli:
            return [step.call for step in steps]
        actions = []
        for step in steps:
            commands = [shlex.join(["playwright-cli", *arguments]) for arguments in step.commands]
            if self._may_chain:
                commands = [" && ".join(commands)]
            actions += [Shell(command) for command in commands]
        return actions

    def evaluated_value(self):
        """Return the JSON value in the reply to `evaluate`, without the server's other sections."""
        text = self.page.removeprefix("### Result\n")
        value, _ = json.JSONDecoder().raw_decode(text)
        return value


def invoices_script(invoice_count):
    if invoice_count <= MOST_ROWS_TO_READ:
        return read_invoices
    return evaluate_invoices


def read_invoices(prompt, arm):
    browser = SteppingBrowser(prompt, arm)
    yield from browser.take(open_page(address_in(prompt)), take_snapshot())
    dollars_by_invoice = {}
    for invoice, _customer, status, amount in browser.table_rows():
        if status == "Overdue":
            dollars_by_invoice[invoice] = int(re.sub("[$,]", "", amount))
    total = sum(dollars_by_invoice.values())
    largest = max(dollars_by_invoice, key=dollars_by_invoice.get)
    yield Write("overdue.json", json.dumps({"total": total, "largest": largest}))
    return "Saved the total and the largest overdue invoice."


def evaluate_invoices(prompt, arm):
    browser = SteppingBrowser(prompt, arm)
    # A snapshot would hold every row, and the first few are enough to show the columns.
    yield from browser.take(open_page(address_in(prompt)), evaluate(START_OF_PAGE))
    yield from browser.take(evaluate(SUM_OVERDUE_INVOICES))
    yield Write("overdue.json", json.dumps(browser.evaluated_value()))
    return "Saved the total and the largest overdue invoice."


def parcels_script(page_count):
    if page_count <= MOST_PAGES_TO_READ:
        return read_parcels
    return evaluate_parcels


def read_parcels(prompt, arm):
    browser = SteppingBrowser(prompt, arm)
    yield from browser.take(open_page(address_in(prompt)), take_snapshot())
    lost = []
    while True:
        lost += [code for code, _town, status in browser.table_rows() if status == "Lost"]
        if 'link "Next"' not in browser.page:
            break
        yield from browser.take(click_on(browser.ref("link", "Next")), take_snapshot())
    yield Write("lost.json", json.dumps(lost))
    return "Saved the lost parcels."


def evaluate_parcels(prompt, arm):
    browser = SteppingBrowser(prompt, arm)
    # The first page shows the columns, and how to reach the next page.
    yield from browser.take(open_page(address_in(prompt)), take_snapshot())
    yield from browser.take(evaluate(COLLECT_LOST_PARCELS))
    yield Write("lost.json", json.dumps(browser.evaluated_value()))
    return "Saved the lost parcels."


def stocktake(prompt, arm):
    browser = SteppingBrowser(prompt, arm)
    yield from browser.take(open_page(address_in(prompt)), take_snapshot())
    send_button = browser.ref("button", "Send")
    yield from browser.take(fill_textboxes(browser, values_in(prompt)), click_on(send_button))
    yield from browser.take(accept_dialog(), take_snapshot())
    yield Write("receipt.txt", browser.code())
    return "Sent the counts, and saved the receipt."
