"""Versions of gh and the MCP server that cannot work are refused or provided for."""

from pathlib import Path

import pytest

from pytest_clivsmcp import SetupError
from pytest_clivsmcp.targets.base import ComingRun
from pytest_clivsmcp.targets.github import programs
from pytest_clivsmcp.targets.github.target import GitHubTarget


def check_real_github(gh_version):
    run = ComingRun(None, [1], {"gh": gh_version}, has_trials_left=True, session="s", root=Path())
    GitHubTarget("real").check(run)


@pytest.mark.parametrize("version", ["2.23.0", "2.46.0", "2.82.0"])
def test_an_old_gh_is_refused_for_real_github(version):
    with pytest.raises(SetupError, match=r"too old for real GitHub.*cli\.github\.com"):
        check_real_github(version)


@pytest.mark.parametrize("version", ["2.82.1", "2.102.0", "unknown"])
def test_a_newer_gh_is_not(version):
    assert programs.gh_problem(version) is None
