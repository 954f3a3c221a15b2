"""Rehearsal scripts. Each knows only the prompt and what the browser shows it."""

import json
import re
import shlex
from urllib.parse import urljoin

from pytest_clivsmcp import Call, Shell, Write


class Browser:
    """The same few actions in either surface. Use each with `yield from`."""

    def __init__(self, arm):
        self._cli = arm.kind == "cli"
        self._opened = False
        self.page = ""

    def _do(self, words, tool, **arguments):
        command = Shell(shlex.join(["playwright-cli", *words]))
        reply = yield command if self._cli else Call(tool, arguments)
        if reply.is_error:
            raise RuntimeError(reply.text)
        return reply.text

    def _look(self):
        self.page = yield from self._do(["snapshot"], "browser_snapshot")

    def find(self, pattern):
        found = re.search(pattern, self.page, re.S)
        if found is None:
            raise LookupError(f"no {pattern} in:\n{self.page}")
        return found[1]

    def ref(self, role, name, after=""):
        return self.find(rf'{re.escape(after)}.*?{role} "{re.escape(name)}"[^\n]*?\[ref=(\w+)\]')

    def visit(self, url):
        yield from self._do(["goto" if self._opened else "open", url], "browser_navigate", url=url)
        self._opened = True
        yield from self._look()

    def click(self, ref):
        yield from self._do(["click", ref], "browser_click", target=ref)
        yield from self._look()

    def fill(self, values):
        """The server fills a whole form in one call; the CLI takes a command for each field."""
        fields = []
        for name, value in values.items():
            role = "combobox" if f'combobox "{name}"' in self.page else "textbox"
            fields.append(
                {"name": name, "type": role, "target": self.ref(role, name), "value": value}
            )
        if not self._cli:
            yield from self._do([], "browser_fill_form", fields=fields)
            return
        for field in fields:
            verb = "select" if field["type"] == "combobox" else "fill"
            yield from self._do([verb, field["target"], field["value"]], None)

    def screenshot(self, name):
        words = ["screenshot", f"--filename={name}"]
        yield from self._do(words, "browser_take_screenshot", type="png", filename=name)

    def table_rows(self):
        """Return the text of each row's cells. A row of headings has none, and is left out."""
        rows = [re.findall(r'- cell "([^"]*)"', row) for row in self.page.split("- row ")]
        return [cells for cells in rows if cells]

    def code(self):
        return self.find(r'code \[ref=\w+\]: "?(\w+)')


def address_in(prompt):
    return re.search(r"http://\S+", prompt)[0]


def values_in(prompt):
    return dict(re.findall(r"^- (.+?): (.+)$", prompt, re.M))


def submit(prompt, arm, button):
    browser = Browser(arm)
    yield from browser.visit(address_in(prompt))
    yield from browser.fill(values_in(prompt))
    yield from browser.click(browser.ref("button", button))
    return browser


def login(prompt, arm):
    browser = yield from submit(prompt, arm, "Sign in")
    yield from browser.screenshot("dashboard.png")
    return "Signed in, and saved the screenshot."


def scrape(prompt, arm):
    browser = Browser(arm)
    yield from browser.visit(address_in(prompt))
    rows = [
        {
            "rank": int(rank),
            "city": city,
            "country": country,
            "population": int(people.replace(",", "")),
        }
        for rank, city, country, people in browser.table_rows()
    ]
    yield Write("table.json", json.dumps(rows))
    return "Saved the table."


def contact(prompt, arm):
    browser = yield from submit(prompt, arm, "Send")
    yield Write("receipt.txt", browser.code())
    return "Sent the form, and saved the receipt."


def products(prompt, arm):
    browser, found = Browser(arm), []
    yield from browser.visit(address_in(prompt))
    for path in re.findall(r"/url: (/products/\w+)", browser.page):
        yield from browser.visit(urljoin(address_in(prompt), path))
        title, price = browser.find(r'heading "([^"]+)"'), browser.find(r"Price: (\$[\d.]+)")
        found.append({"title": title, "price": price})
    yield Write("products.json", json.dumps(found))
    return "Saved the products."


def checkout(prompt, arm):
    browser = Browser(arm)
    code = re.search(r"the code (\w+)", prompt)[1]
    yield from browser.visit(address_in(prompt))
    yield from browser.click(browser.ref("button", "Add to cart", after=f"Item code {code}"))
    yield from browser.click(browser.ref("link", "Checkout"))
    yield from browser.fill(values_in(prompt))
    yield from browser.click(browser.ref("button", "Place order"))
    yield Write("order.txt", browser.code())
    return "Placed the order, and saved its number."


def recovery(prompt, arm):
    browser = yield from submit(prompt, arm, "Verify")
    yield from browser.fill({"Access code": browser.find(r"new code is (\w+)")})
    yield from browser.click(browser.ref("button", "Verify"))
    yield Write("token.txt", browser.code())
    return "Unlocked the account, and saved the token."
