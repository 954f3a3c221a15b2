"""The HTML report, in a real browser."""

import pytest
from playwright.sync_api import sync_playwright

from made_up import png

HOSTILE = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}"
RIGHTMOST = """Math.max(...[...document.querySelectorAll("main *")]
    .map(element => element.getBoundingClientRect().right))"""
BROKEN_NAMES = """[...document.querySelectorAll("td, th")]
    .filter(cell => ["mcp", "skill"].includes(cell.textContent))
    .filter(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length > 1;
    }).length"""
HIDDEN_TEXTS = (
    """[...document.querySelectorAll("pre")].filter(pre => !pre.checkVisibility()).length"""
)


@pytest.fixture
def page(browser):
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=flags)
        yield chromium.new_context(offline=True).new_page()
        chromium.close()


def test_the_page_works_offline_and_agent_text_stays_text(stubbed, page):
    stubbed.tasks(f"""
        @pytest.mark.parametrize("task", "ab")
        def test_t(trial, task):
            calls = [("Bash", {{"command": {HOSTILE!r}}}, {HOSTILE!r})]
            calls *= trial.number == 1 and task == "a"
            calls *= 5
            files = {{"<b>.svg": {HOSTILE!r}, "tall.txt": "a" + "\\n" * 1400 + "z"}}
            ask(trial, write=files, skill={{"tokens": 200 + trial.number, "calls": calls}})
            (trial.workdir / "shot.png").write_bytes({png(8)!r})
    """)
    done = stubbed.run("--arm", "skill,mcp", "--trials", "3", "--clivsmcp-html")
    assert "report: notes/runs/r/report.html" in done.out
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url := (stubbed.folder() / "report.html").as_uri())

    assert page.inner_text(".decision .headline").startswith("Cannot tell yet")
    skill, mcp = (card.bounding_box() for card in page.locator(".arms .card").all())
    assert (skill["y"], skill["x"] < mcp["x"]) == (mcp["y"], True)
    assert page.locator(".by-task .run").last.bounding_box()["y"] < 720
    assert page.locator(".dots .track a").count() == page.locator("#grid a").count() == 12
    assert page.locator("#causes .bar").count() == 2
    page.click("summary:has-text('task by task')")
    one, point = (
        page.locator(f".intervals {mark}").last.bounding_box() for mark in (".one", ".point.tokens")
    )
    assert point["x"] > one["x"]

    page.check("#only-escaped")
    assert page.locator(".pair:visible").count() == 1
    page.check("#only-clean")
    assert page.locator(".pair:visible").count() == 6

    page.click("#grid a.escaped")
    assert page.url == f"{url}#t-a--skill--1"
    escape = page.locator(".pair[open] .escape").first
    assert HOSTILE in escape.inner_text()
    left, right = (side.bounding_box() for side in page.locator(".pair[open] article").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    left, right = (turn.bounding_box() for turn in page.locator(".pair[open] .turn").all())
    assert (left["y"], left["height"]) == (right["y"], right["height"])
    assert page.locator("script, b:text('.svg'), img:not([src^='data:image/png'])").count() == 0
    page.locator(".pair[open] img").first.scroll_into_view_if_needed()
    page.wait_for_function("() => document.querySelector('.pair[open] img').naturalWidth === 8")
    assert ([r for r in requests if not r.startswith("data:")], complaints) == ([url], [])

    picture = page.locator(".pair[open] .zoom").first
    picture.focus()
    page.keyboard.press("Enter")
    assert picture.locator("img").bounding_box()["width"] > 1000
    page.keyboard.press("Escape")
    assert picture.locator("img").bounding_box()["width"] < 20
    assert page.locator(".pair[open]").bounding_box()["height"] < 3000

    page.goto("about:blank")
    page.goto(f"{url}#t-b--mcp--3")
    assert page.locator("article:target h3").inner_text().endswith("mcp: clean")
    assert 0 <= page.locator("article:target").bounding_box()["y"] < 720
    page.click("nav >> text=All the figures")
    assert page.inner_text("h2:target") == "All the figures"
    for summary in page.locator(".more > summary").all():
        summary.click()

    colours = set()
    for scheme, width in (("light", 1200), ("dark", 768), ("dark", 390)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(BROKEN_NAMES) == 0
    assert len(colours) == 2

    assert page.evaluate(HIDDEN_TEXTS) > 0
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    assert (page.evaluate(HIDDEN_TEXTS), page.evaluate(RIGHTMOST) <= 700) == (0, True)
