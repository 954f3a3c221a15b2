"""The sized browser tasks with the real Claude Code, tools and browser, and a scripted model."""

import pytest

from helpers import Project, leftovers

SMALLEST = ["tier3_invoices-5", "tier3_parcels-2", "tier3_stocktake-3"]


@pytest.fixture
def checkout(tmp_path, browser):
    project = Project.copy_of("experiments/playwright", tmp_path)
    yield project
    project.stop()


def test_each_task_is_clean_in_both_arms_at_its_smallest_size(checkout):
    selection = "invoices[5- or parcels[2- or stocktake[3-"
    checkout.run("--rehearse", "--tier", "3", "--arm", "skill,mcp", "-k", selection, "-n", "2")
    wanted = {}
    for task in SMALLEST:
        wanted[f"{task}[skill-1]"] = "clean"
        wanted[f"{task}[mcp-1]"] = "clean"
    assert checkout.outcomes() == wanted
    assert leftovers() == []
