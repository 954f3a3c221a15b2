"""The HTML report, in a real browser."""

import pytest
from playwright.sync_api import sync_playwright

from made_up import png

HOSTILE = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}"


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
            files = {{"<b>.svg": {HOSTILE!r}}}
            ask(trial, write=files, skill={{"tokens": 200 + trial.number, "calls": calls}})
            (trial.workdir / "shot.png").write_bytes({png(8)!r})
    """)
    done = stubbed.run("--arm", "skill,mcp", "--trials", "3", "--clivsmcp-html")
    assert "report: notes/runs/r/report.html" in done.out
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url := (stubbed.folder() / "report.html").as_uri())

    assert page.inner_text(".verdict").startswith("skill and mcp were each right in 6 of 6.")
    assert "the tokens of mcp" in page.inner_text(".verdict")
    assert page.locator("#dots .track b").count() == page.locator("#grid a").count() == 12
    assert page.locator("#causes .bar").count() == 2
    one, point = (
        page.locator(f"#intervals {mark}").last.bounding_box() for mark in (".one", ".point.tokens")
    )
    assert point["x"] > one["x"]

    page.click("#grid a.escaped")
    escape = page.locator(".pair[open] .escape")
    assert HOSTILE in escape.inner_text()
    left, right = (side.bounding_box() for side in page.locator(".pair[open] article").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    assert page.locator("script, b:text('.svg'), img:not([src^='data:image/png'])").count() == 0
    page.locator(".pair[open] img").first.scroll_into_view_if_needed()
    page.wait_for_function("() => document.querySelector('.pair[open] img').naturalWidth === 8")
    assert ([r for r in requests if not r.startswith("data:")], complaints) == ([url], [])

    colours = set()
    for scheme, width in (("light", 1200), ("dark", 380)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(colours) == 2
