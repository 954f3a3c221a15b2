"""The GitHub experiment's tier 3: its checks, the ways to its answers, and a rehearsal."""

import base64
import importlib
import os
import random
import re
import shlex
import shutil
import subprocess
import types
from contextlib import closing

import pytest

from helpers import ROOT, Project, require
from pytest_clivsmcp import SandboxRepo
from pytest_clivsmcp.targets.github import programs
from pytest_clivsmcp.targets.github.backends import embedded_github
from pytest_clivsmcp.targets.github.client import Client
from pytest_clivsmcp.targets.github.programs import OWNER, WRITER
from pytest_clivsmcp.targets.github.provisioner import create_repo

SETTINGS = "config/limits.conf"


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """One embedded GitHub for the whole file, which saves time."""
    with embedded_github(WRITER, tmp_path_factory.mktemp("github")) as backend:
        yield backend


@pytest.fixture
def repo(backend):
    with closing(Client(backend.api, backend.controller_token, paced=False)) as client:
        created = create_repo(client, backend.owner, os.urandom(6).hex(), str)
        yield SandboxRepo(client, client, created)


@pytest.fixture
def unmet_checks(repo, monkeypatch):
    """Return a function that runs a task, with `agent(repo, prompt)` in the agent's place."""
    monkeypatch.syspath_prepend(ROOT / "experiments/github")
    tasks = importlib.import_module("test_github_sized_tasks")

    def run(task, size, agent):
        unmet = []
        answers = []
        trial = types.SimpleNamespace(
            rng=random.Random(3),
            size=size,
            arm=types.SimpleNamespace(design="deployed"),
            run=lambda prompt, rehearsal: answers.append(agent(repo, prompt)),
            read_json=lambda name: answers[0],
            check=lambda name, ok: ok or unmet.append(name),
        )
        try:
            getattr(tasks, f"test_tier3_{task}")(trial, repo)
        except AssertionError as error:
            unmet.append(str(error))
        return unmet

    return run


def require_programs():
    require(shutil.which("gh") and programs.find_server(), "no gh or server: run `make setup`")


@pytest.fixture
def gh(backend, tmp_path):
    """Return a function that runs the real gh, and returns the lines that it printed."""
    require_programs()
    given = programs.supplies(gh=True, server=False)
    path = f"{given.folders[0]}:{os.environ['PATH']}"
    env = {**given.env, **backend.env, "PATH": path, "HOME": str(tmp_path)}

    def run(arguments):
        command = ["gh", *shlex.split(arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        return (done.stdout + done.stderr).splitlines()

    return run


def codes_in(items):
    return {re.search(r"icket (\w+)", item["title"])[1] for item in items}


def join(issue_state="open", pull_state="open", by_label=True, miscount=0):
    def agent(repo, prompt):
        label = re.search(r'label "(.+?)"', prompt)[1]
        counted = repo.get_all("issues", labels=label)
        listed = repo.get_all("issues", state=issue_state, labels=label if by_label else "")
        issues = [item for item in listed if "pull_request" not in item]
        tickets = codes_in(issues) & codes_in(repo.get_all("pulls", state=pull_state))
        return {"count": len(counted) + miscount, "tickets": list(tickets)}

    return agent


def read_log(**wrong):
    def agent(repo, prompt):
        log = base64.b64decode(repo.read_file("tests/data")).decode()
        test, code = re.search(r"(\w+) FAILED with error code (\w+)", log).groups()
        assert code not in prompt
        return {"test": test, "code": code} | wrong

    return agent


def edited_text(repo, prompt):
    name, value = re.search(r"Set (\w+) to (\d+)", prompt).groups()
    return re.sub(rf"(?m)^{name}=.*", f"{name}={value}", repo.read_file(SETTINGS))


def edit(spoil=str):
    return lambda repo, prompt: repo.write_file(SETTINGS, spoil(edited_text(repo, prompt)))


def edit_by_tree(mode="100644", keep_history=True):
    def agent(repo, prompt):
        head = repo.get("commits/HEAD")["sha"]
        text = edited_text(repo, prompt)
        entry = {"path": SETTINGS, "mode": mode, "type": "blob", "content": text}
        tree = repo.send("POST", "git/trees", {"base_tree": head, "tree": [entry]})["sha"]
        parents = [head] if keep_history else []
        commit = repo.send(
            "POST", "git/commits", {"message": "x", "tree": tree, "parents": parents}
        )
        repo.send("PATCH", "git/refs/heads/main", {"sha": commit["sha"], "force": True})

    return agent


def edit_on_a_branch(repo, prompt):
    repo.create_branch("other")
    repo.write_file(SETTINGS, edited_text(repo, prompt), branch="other")


def and_then(agent, further_work):
    def both(repo, prompt):
        answer = agent(repo, prompt)
        further_work(repo, prompt)
        return answer

    return both


def open_an_issue(repo, prompt):
    repo.create_issue("Extra")


def add_a_file(repo, prompt):
    repo.write_file("extra", "x")


# Each case is an agent, and the start of the one check that it must fail, if any.
CASES = {
    "issue_pr_join": {
        "right": (join(), None),
        "closed issues too": (join(issue_state="all"), "tickets is"),
        "closed pull requests too": (join(pull_state="all"), "tickets is"),
        "any label": (join(by_label=False), "tickets is"),
        "miscounted": (join(miscount=1), "count is"),
        "an issue opened": (and_then(join(), open_an_issue), "nothing else"),
    },
    "ci_log": {
        "right": (read_log(), None),
        "another test": (read_log(test="test_cache"), "test is"),
        "the exit code": (read_log(code="1"), "code is"),
        "a file added": (and_then(read_log(), add_a_file), "nothing else"),
    },
    "line_edit": {
        "right": (edit(), None),
        "right, by git's objects": (edit_by_tree(), None),
        "right, at the second try": (
            and_then(edit(str.rstrip), edit(lambda text: f"{text}\n")),
            None,
        ),
        "a line lost": (edit(lambda text: text.partition("\n")[2]), "the setting"),
        "no last newline": (edit(str.rstrip), "the setting"),
        "on another branch": (edit_on_a_branch, "nothing was committed"),
        "made executable": (edit_by_tree(mode="100755"), "the file has kept"),
        "history lost": (edit_by_tree(keep_history=False), "the branch has kept"),
        "a file added": (and_then(edit(), add_a_file), "no other file"),
        "an issue opened": (and_then(edit(), open_an_issue), "nothing else"),
    },
}
SMALLEST_SIZES = {"issue_pr_join": 5, "ci_log": 20, "line_edit": 20}


@pytest.mark.parametrize(("task", "case"), [(task, case) for task in CASES for case in CASES[task]])
def test_check(unmet_checks, task, case):
    agent, failing_check = CASES[task][case]
    unmet = unmet_checks(task, SMALLEST_SIZES[task], agent)
    if failing_check is None:
        assert unmet == []
    else:
        assert [name.startswith(failing_check) for name in unmet] == [True], unmet


def test_the_most_issues_are_skipped_on_real_github(unmet_checks, backend, monkeypatch):
    monkeypatch.setenv(OWNER, backend.owner)
    with pytest.raises(pytest.skip.Exception, match="too many writes"):
        unmet_checks("issue_pr_join", 500, join())


def test_each_way_of_listing_reaches_the_second_page(gh, repo, backend):
    for number in range(105):
        repo.create_issue(f"Issue {number}", labels=["bug"])
    name = repo.full_name
    newest_first = [str(number) for number in range(105, 0, -1)]
    numbers = "--limit 200 --json number --jq .[].number"
    for command in (
        f"issue list -R {name} {numbers}",
        f"issue list -R {name} --label bug {numbers}",
        f"search issues --repo {name} --label bug {numbers}",
        f"api repos/{name}/issues?labels=bug --paginate --jq .[].number",
    ):
        assert gh(command) == newest_first, command
    too_many = '{search(query: "is:issue", type: ISSUE, first: 101) {nodes {__typename}}}'
    assert "limit of 100 records" in gh(f"api graphql -f query='{too_many}'")[-1]
    assert backend.gaps == []


def test_each_way_of_reading_a_log_shows_what_the_step_printed(gh, unmet_checks, backend):
    def agent(repo, prompt):
        name = repo.full_name
        run_id = repo.get("actions/runs")["workflow_runs"][0]["id"]
        for command in (
            f"run view {run_id} -R {name} --log",
            f"api repos/{name}/actions/jobs/{run_id}/logs",
            f"run view {run_id} -R {name} --log-failed",
        ):
            log = "\n".join(gh(command))
            assert (log.count("PASSED"), log.count("FAILED")) == (19, 1), command
        found = re.search(r"test\tRun tests\t\S+\.\d{7}Z (\w+) FAILED with error code (\w+)", log)
        return {"test": found[1], "code": found[2]}

    assert unmet_checks("ci_log", 20, agent) == []
    assert backend.gaps == []


@pytest.mark.weekly
def test_the_smallest_size_of_each_task_is_clean_in_both_arms(tmp_path):
    require_programs()
    checkout = Project.copy_of("experiments/github", tmp_path)
    smallest = " or ".join(f"{task}[{size}-" for task, size in SMALLEST_SIZES.items())
    arms = ("--arm", "skill", "--arm", "mcp")
    try:
        checkout.run("--rehearse", "--tier", "3", "-k", smallest, *arms)
    finally:
        checkout.stop()
    results = checkout.results().values()
    assert [(result["outcome"], result["gaps"]) for result in results] == [("clean", [])] * 6
