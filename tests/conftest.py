import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from helpers import Project, require
from model_api import ModelApi
from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.sandbox.confinement import why_unconfined
from pytest_clivsmcp.sandbox.environment import CERTIFICATES
from pytest_clivsmcp.sandbox.toolcache import cache_folder
from pytest_clivsmcp.targets.browser import find_browser
from stock_project import StockProject

# Read while HOME is still the developer's.
TOOL_CACHES = [cache_folder("npm"), cache_folder("pypi")]
BROWSER = find_browser()
tempfile.gettempdir()  # remembered from here on, so tmp_path outlasts any one test's TMPDIR
KEPT_VARIABLES = ("PATH", "CI", "LD_LIBRARY_PATH", "SHELL_RULE_", "PYTEST_CURRENT", *CERTIFICATES)
# That plugin's collections of garbage are a sixth of a short run. The warning is about plugins that
# were imported before pytest started, as they are in a forked command.
PYTEST_OPTIONS = "-p no:unraisableexception -W ignore::pytest.PytestAssertRewriteWarning"


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    """No test sees a credential or the real home, and each has a ledger and TMPDIR of its own."""
    for name in os.environ.copy():
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    # Short, since a trial's folder is made in a TMPDIR only if that is.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as name:
        scratch = Path(name).resolve()
        for variable, part in (("HOME", "home"), ("TMPDIR", "t"), ("CLIVSMCP_CACHE_DIR", "cache")):
            (scratch / part).mkdir()
            monkeypatch.setenv(variable, str(scratch / part))
        for cache in TOOL_CACHES:
            cache.mkdir(parents=True, exist_ok=True)
            (scratch / "cache" / cache.name).symlink_to(cache)
        monkeypatch.setenv("LANG", "C.UTF-8")
        monkeypatch.setenv("COLUMNS", "200")
        unconfined = " --clivsmcp-confine=off" if why_unconfined() else ""
        monkeypatch.setenv("PYTEST_ADDOPTS", PYTEST_OPTIONS + unconfined)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        yield


@pytest.fixture
def project(tmp_path):
    """A user's project with the notes experiment, for the real Claude Code."""
    shutil.copytree(Path(__file__).with_name("notes"), tmp_path / "project" / "notes")
    made = Project(tmp_path / "project")
    yield made
    made.stop()


@pytest.fixture
def stubbed(project):
    """The same, with a stub agent attached by hook."""
    project.has_stub = True
    project.configure()
    return project


@pytest.fixture
def stock(tmp_path):
    """A user's project with the stock tool."""
    made = StockProject(tmp_path / "project")
    yield made
    made.stop()


@pytest.fixture
def api(monkeypatch):
    """A Messages API on loopback, which live runs are pointed at."""
    model = ModelApi()
    with serving(model.app) as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", model.KEY)
        yield model


@pytest.fixture
def browser(monkeypatch):
    require(BROWSER, "no browser: run `clivsmcp setup`")
    monkeypatch.setenv("CLIVSMCP_BROWSER", str(BROWSER[0]))
    return BROWSER[0]


@pytest.fixture
def bwrap():
    require(why_unconfined() is None, why_unconfined())


@pytest.fixture(params=["require", "off"])
def confine(request):
    """The flag for a run with bubblewrap, and for one without."""
    if request.param == "require":
        request.getfixturevalue("bwrap")
    return f"--clivsmcp-confine={request.param}"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty folder, which is also the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
