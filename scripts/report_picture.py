"""Take the README's picture: the top of a live run's HTML report.

    python scripts/report_picture.py RUN docs/report.png

The report names the run's model under the arms' figures. It needs the browser of `clivsmcp setup`.
"""

import argparse
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_clivsmcp.report.document import Report
from pytest_clivsmcp.run.loading import load_run
from pytest_clivsmcp.targets.browser import find_browser

WIDTH = 1000


def main() -> None:
    """Render the run's report, and save a screenshot of its first screen."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    run = load_run(arguments.run)
    if run.settings.mode != "live":
        sys.exit(f"{arguments.run} is a {run.settings.mode}, whose figures are not a model's")
    browser = find_browser()
    if browser is None:
        sys.exit("there is no browser: run `clivsmcp setup experiments/playwright`")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser[0])
        page = chromium.new_context(
            offline=True, viewport={"width": WIDTH, "height": 800}
        ).new_page()
        page.set_content(Report(run).render("html"))
        height = page.locator("nav").evaluate("contents => contents.offsetTop")
        area = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        page.screenshot(path=arguments.picture, full_page=True, clip=area)
        chromium.close()


if __name__ == "__main__":
    main()
