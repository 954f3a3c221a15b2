"""A wheel in a new virtualenv and an empty folder: the tutorial's own commands, and a bundled
experiment beside other plugins."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT, Project

# Read before the environment is cleared: they say how this machine reaches its packages.
PIP_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
PROXIES = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
NEIGHBOURS = """
pip install pytest-playwright pytest-timeout pytest-randomly
clivsmcp init playwright
echo 'def pytest_addoption(parser): parser.addoption("--trials")' > conftest.py
pytest experiments/playwright --rehearse --run r -k scrape --arm mcp --timeout 200 \\
    --trials for-the-conftest --clivsmcp-trials 1
"""


def pip_environment():
    return os.environ | PIP_SETTINGS | PROXIES | {"PIP_NO_COMPILE": "0", "PIP_QUIET": "1"}


@pytest.fixture
def wheel(tmp_path):
    """Built from a checkout that has a stored run and a .env in an example."""
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "tests", "runs", "__pycache__")
    shutil.copytree(ROOT, source, ignore=ignored)
    for stray in ("experiments/playwright/runs/r/run.json", "experiments/playwright/.env"):
        (source / stray).parent.mkdir(parents=True, exist_ok=True)
        (source / stray).touch()
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source]
    subprocess.run(build, env=pip_environment(), check=True)
    (wheel,) = tmp_path.glob("*.whl")
    return wheel


def test_a_wheel_has_the_examples_and_none_of_the_checkouts_own_files(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert [name for name in names if "/runs/" in name or name.endswith(".env")] == []
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    code = "from pytest_clivsmcp import cli; print(cli.__file__); cli.main(['init', 'playwright'])"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert said.startswith(str(tmp_path / "site"))
    assert (tmp_path / "skills/playwright-cli/SKILL.md").is_file()


@pytest.mark.weekly
def test_from_a_wheel_to_a_report(wheel, tmp_path, browser):
    steps = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    script = "".join(steps).replace("PATH-TO-THIS-CHECKOUT", str(wheel)) + NEIGHBOURS
    (folder := tmp_path / "empty").mkdir()
    subprocess.run(["bash", "-euc", script], cwd=folder, env=pip_environment(), check=True)

    assert Project(folder, "experiments/git").outcomes("rehearsal") == {
        f"commit[{arm}-{number}]": "failed" if arm == "baseline" else "clean"
        for arm in ("baseline", "skill", "mcp")
        for number in (1, 2)
    }
    assert "With these scripts, skill was right in" in (folder / "report.html").read_text()
    assert Project(folder, "experiments/playwright").outcomes() == {"tier1_scrape[mcp-1]": "clean"}
