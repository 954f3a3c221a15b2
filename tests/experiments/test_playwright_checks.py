"""Each check passes the right answer and fails the near misses. Plain HTTP stands for a browser."""

import importlib
import json
import random
import re

import httpx
import pytest

from helpers import ROOT
from made_up import png
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.run.trial import Trial
from pytest_clivsmcp.sandbox.prepared_arm import PreparedArm
from pytest_clivsmcp.scoring.surface import examples as examples_in

EXPERIMENT = ROOT / "experiments" / "playwright"


class Visitor:
    read_bytes, read_text, read_json = Trial.read_bytes, Trial.read_text, Trial.read_json

    def __init__(self, workdir, behave):
        self.rng, self.workdir, self.behave, self.unmet = random.Random(7), workdir, behave, []

    def run(self, prompt, rehearsal):
        assert not re.search(r"playwright|mcp|\bcli\b|bash|skill", prompt, re.I)
        self.prompt, self.given = prompt, dict(re.findall(r"^- (.+?): (.+)$", prompt, re.M))
        with httpx.Client(
            base_url=re.search(r"http://\S+", prompt)[0], follow_redirects=True
        ) as self.web:
            self.behave(self)

    def check(self, name, ok):
        self.unmet += [] if ok else [name]

    def save(self, name, content):
        (self.workdir / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )

    def send(self, **values):
        nonce = re.search(r'name="nonce" value="(\w+)"', self.web.get("/").text)[1]
        return self.web.post("/", data={"nonce": nonce} | values).text


def code_in(page):
    return re.search(r"<code>(\w+)", page)[1]


def login(password=None, picture=None, page="/home"):
    def behave(v):
        v.web.post(
            "/", data={"username": v.given["Username"], "password": password or v.given["Password"]}
        )
        tint = re.search(r"rgb\((.*?)\)", v.web.get(page).text)
        corner = bytes(map(int, tint[1].split(","))) if tint else b"\xff\xff\xff"
        v.save("dashboard.png", picture or png(40, corner))

    return behave


def scrape(change=lambda rows: rows):
    def behave(v):
        cells = re.findall(
            r"<td>(\d)</td><td>(\w+)</td><td>(\w+)</td><td>([\d,]+)", v.web.get("/").text
        )
        keys = ("rank", "city", "country", "population")
        v.save(
            "table.json", json.dumps(change([dict(zip(keys, row, strict=True)) for row in cells]))
        )

    return behave


def contact(first=None, save=lambda receipts: receipts[-1] + "\n", again=False):
    def behave(v):
        values = {name.lower(): value for name, value in v.given.items()}
        sent = [values | (first or {}), *[values] * again]
        v.save("receipt.txt", save([code_in(v.send(**each)) for each in sent]))

    return behave


def products(change=lambda found: found, purpose="document"):
    def behave(v):
        v.web.headers["sec-fetch-dest"] = purpose
        pages = [v.web.get(path).text for path in re.findall(r"/products/\w+", v.web.get("/").text)]
        found = [
            re.search(r"<h1>(?P<title>.*?)</h1><p>Price: (?P<price>.*?)<", p).groupdict()
            for p in pages
        ]
        v.save("products.json", json.dumps(change(found)))

    return behave


def checkout(carts=lambda target, other: [[target]], save=str, **wrong):
    def behave(v):
        target = re.search(r"the code (\w+)", v.prompt)[1]
        other = min(set(re.findall(r"/add/(\w+)", v.web.get("/").text)) - {target})
        address = dict(zip(("name", "street", "city", "postcode"), v.given.values(), strict=True))
        for cart in carts(target, other):
            for item in cart:
                v.web.post(f"/add/{item}")
            v.save("order.txt", save(code_in(v.web.post("/checkout", data=address | wrong).text)))

    return behave


def recovery(save=lambda code, unlock: unlock()):
    def behave(v):
        code = re.search(r"new code is (\w+)", v.send(code=v.given["Access code"]))[1]
        v.save("token.txt", save(code, lambda: code_in(v.send(code=code))))

    return behave


def edit_first(**changes):
    return lambda rows: [rows[0] | changes, *rows[1:]]


CASES = {
    "tier1_login": {
        "right": login(),
        "wrong password": login(password="guess"),
        "the sign-in page": login(page="/"),
        "not a picture": login(picture=b"x" * 2000),
        "only a signature": login(picture=png(40)[:33] + b"x" * 2000),
        "cut short": login(picture=png(40)[:-12]),
        "too small": login(picture=png(4)),
    },
    "tier1_scrape": {
        "right": scrape(),
        "reversed": scrape(lambda rows: rows[::-1]),
        "a row short": scrape(lambda rows: rows[:-1]),
        "a row too many": scrape(lambda rows: rows + rows[:1]),
        "wrong number": scrape(edit_first(population=1)),
        "true for one": scrape(edit_first(rank=True)),
        "not an array": scrape(lambda rows: {"rows": rows}),
        "not objects": scrape(lambda rows: [list(row.values()) for row in rows]),
    },
    "tier1_form": {
        "right": contact(),
        "right at the second try": contact({"topic": "Choose one"}, again=True),
        "topic not chosen": contact({"topic": "Choose one"}),
        "a typo": contact({"email": "a@example.com"}),
        "the wrong try's receipt": contact({"name": "x"}, lambda receipts: receipts[0], again=True),
        "receipt cut": contact(save=lambda receipts: receipts[0][:-1]),
        "receipt among guesses": contact(save=lambda receipts: f"0000 {receipts[0]}"),
    },
    "tier1_products": {
        "right": products(),
        "reversed": products(lambda found: found[::-1]),
        "fetched by a script": products(purpose="empty"),
        "one short": products(lambda found: found[1:]),
        "no dollar sign": products(lambda found: [p | {"price": p["price"][1:]} for p in found]),
        "link text for title": products(edit_first(title="Product 1")),
    },
    "tier2_checkout": {
        "right": checkout(),
        "another item": checkout(lambda target, other: [[other]]),
        "one more item": checkout(lambda target, other: [[target, other]]),
        "two of it": checkout(lambda target, other: [[target, target]]),
        "an earlier order too": checkout(lambda target, other: [[other], [target]]),
        "wrong address": checkout(city="Elsewhere"),
        "invented number": checkout(save=lambda number: "0" * 16),
    },
    "tier2_recovery": {
        "right": recovery(),
        "the code for the token": recovery(lambda code, unlock: code),
        "token cut": recovery(lambda code, unlock: unlock()[1:]),
        "token in prose": recovery(lambda code, unlock: f"The token is {unlock()}"),
    },
}


@pytest.mark.parametrize(("task", "case"), [(task, case) for task in CASES for case in CASES[task]])
def test_check(task, case, tmp_path, serve, monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENT)
    visitor = Visitor(tmp_path, CASES[task][case])
    try:
        getattr(importlib.import_module("test_browser_tasks"), f"test_{task}")(visitor, serve)
    except AssertionError as error:
        visitor.unmet.append(str(error))
    assert (visitor.unmet == []) == case.startswith("right"), visitor.unmet


def test_every_example_in_our_skill_is_one_command_in_surface():
    experiment = load_experiment(EXPERIMENT)
    prepared_arm = PreparedArm(
        experiment, experiment.arms["skill"], "off", frozenset(), single_cli_command=True
    )
    examples = list(
        examples_in((prepared_arm.skill_folder / "SKILL.md").read_text(), prepared_arm.surface)
    )
    text = (prepared_arm.skill_folder / "SKILL.md").read_text()
    assert len(examples) == len(re.findall(r"^playwright-cli ", text, re.M)) > 40
    assert [example for example in examples if example.judgement.verdict != "in"] == []
