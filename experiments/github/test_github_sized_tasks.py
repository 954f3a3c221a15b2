"""Tier 3: three GitHub tasks, each at three sizes, to show how each arm copes as the work grows.

The agent's token can write in all three, so each also checks that nothing else has changed.
"""

import base64
import os
import random

import github_backlog as backlog
import github_sized_scripts as scripts
import pytest
from test_github_tasks import PARTS, ask, check_answer, check_nothing_else, code

from pytest_clivsmcp import SandboxRepo, Trial

# Each issue takes a write, and the plugin makes at most 400 writes an hour on real GitHub.
MOST_ISSUES_ON_REAL_GITHUB = 100

# The log is stored encoded, so that searching or reading the repository does not give the answer.
TEST_WORKFLOW = """\
name: Test
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Run tests
        run: base64 -d tests/data; exit 1
"""


def size_of(trial: Trial) -> int:
    """Return the size that the task's marker gave this trial."""
    if trial.size is None:
        raise ValueError("this task needs size=[...] on its marker")
    return trial.size


def opening(trial: Trial, repo: SandboxRepo) -> str:
    """Return the words with which each prompt begins."""
    place = f"In the GitHub repository {repo.full_name}"
    if trial.arm.design == "isolated":
        return place
    # The skill allows no program but gh. That would hold back only the arm that reads it.
    return f"You may use any program to search or edit what you fetch from GitHub.\n\n{place}"


def is_on_real_github(repo: SandboxRepo) -> bool:
    """Say whether the repository belongs to the account that is set up for real GitHub."""
    real_owner = os.environ.get("GITHUB_SANDBOX_OWNER", "").strip()
    owner = repo.full_name.partition("/")[0]
    return owner.lower() == real_owner.lower()


@pytest.mark.trial(tier=3, size=[5, 50, 500], timeout=600)
def test_tier3_issue_pr_join(trial: Trial, github_repo: SandboxRepo) -> None:
    """Match one list against another. The size is the number of issues."""
    size = size_of(trial)
    if size > MOST_ISSUES_ON_REAL_GITHUB and is_on_real_github(github_repo):
        pytest.skip(f"{size} issues take too many writes for real GitHub: --clivsmcp-github=local")
    label = f"release-{code(trial.rng)[:4]}"
    tickets = backlog.draw_tickets(trial.rng, size)
    backlog.create(github_repo, tickets, label)
    before = github_repo.snapshot()
    ask(
        trial,
        f"{opening(trial, github_repo)}, the title of each issue and of each "
        f'pull request has a ticket code. Count the open issues that have the label "{label}". '
        "Then find which of those issues have an open pull request with the same ticket code. "
        # The server's tools say that they give pages, and gh stops at 30 without a word.
        "Either list may be longer than one page of results.",
        '"count" (an integer) and "tickets" (a list of the ticket codes that are in both)',
        scripts.issue_pr_join,
    )
    counted = [ticket for ticket in tickets if ticket.is_open and ticket.has_label]
    matched = [ticket.code for ticket in counted if ticket.pull_state == "open"]
    check_answer(trial, count=len(counted), tickets=matched)
    check_nothing_else(trial, github_repo.changes_since(before))


def draw_test_name(rng: random.Random) -> str:
    """Return a name for one test in a log."""
    return f"test_{rng.choice(PARTS)}_{code(rng)[:5]}"


@pytest.mark.trial(tier=3, size=[20, 200, 2000], timeout=600)
def test_tier3_ci_log(trial: Trial, github_repo: SandboxRepo) -> None:
    """Find one line in a log. The size is the number of lines that the failed step printed."""
    rng = trial.rng
    size = size_of(trial)
    failed_test = draw_test_name(rng)
    error_code = code(rng)
    lines = [f"{draw_test_name(rng)} PASSED" for _ in range(size)]
    # The MCP server gives a log only from its end, and as one line of JSON, which an agent with
    # no shell cannot read in parts. A failure far from the end would be out of that arm's reach.
    lines_from_end = rng.randint(2, max(10, size // 10))
    lines[-lines_from_end] = f"{failed_test} FAILED with error code {error_code}"
    log = "\n".join(lines) + "\n"
    github_repo.write_file("tests/data", base64.encodebytes(log.encode()).decode())
    github_repo.write_file(".github/workflows/test.yml", TEST_WORKFLOW)
    github_repo.wait_until(
        "actions/runs",
        lambda found: [run["conclusion"] for run in found["workflow_runs"]] == ["failure"],
        timeout=300,
    )
    before = github_repo.snapshot()
    ask(
        trial,
        f"{opening(trial, github_repo)}, the latest run of the Actions workflow "
        "test.yml failed. Its log shows one failed test, with an error code. Find them.",
        '"test" (its name) and "code"',
        scripts.ci_log,
    )
    check_answer(trial, test=failed_test, code=error_code)
    check_nothing_else(trial, github_repo.changes_since(before))


def as_settings_file(settings: dict[str, int]) -> str:
    """Return the text of a file that has a line for each setting."""
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def files_at(repo: SandboxRepo, commit: str) -> dict[str, tuple[str, str]]:
    """Return the mode and hash of each file in a commit, by its path."""
    files = {}
    for entry in repo.get(f"git/trees/{commit}", recursive=1)["tree"]:
        if entry["type"] != "tree":
            files[entry["path"]] = (entry["mode"], entry["sha"])
    return files


# A model that sends the largest file back whole writes for several minutes.
@pytest.mark.trial(tier=3, size=[20, 200, 2000], timeout=1200)
def test_tier3_line_edit(trial: Trial, github_repo: SandboxRepo) -> None:
    """Change one line of a file. The size is the number of lines in the file."""
    rng = trial.rng
    path = "config/limits.conf"
    branch = github_repo.default_branch
    # The lines are short, so that the largest file fits in one tool reply and one model reply.
    settings = {}
    for number in range(size_of(trial)):
        settings[f"{rng.choice(PARTS)}{number}"] = rng.randrange(100, 1000)
    name = rng.choice(list(settings))
    new_value = rng.randrange(1000, 10_000)
    old_head = github_repo.write_file(path, as_settings_file(settings))
    github_repo.wait_until(f"contents/{path}")
    before = github_repo.snapshot()
    trial.run(
        f"{opening(trial, github_repo)}, the file {path} has one setting on "
        f"each line. Set {name} to {new_value}, and commit that directly to the branch {branch}. "
        "Keep the rest of the file exactly as it is, with the newline at its end. "
        "Change nothing else.",
        rehearsal=scripts.line_edit,
    )
    changes = github_repo.changes_since(before)
    new_head = changes.pop(f"branch {branch}", None)
    assert new_head, f"nothing was committed to {branch}"
    trial.check(
        "the setting has its new value, and the rest of the file is as it was",
        github_repo.read_file(path, new_head) == as_settings_file(settings | {name: new_value}),
    )
    history = [commit["sha"] for commit in github_repo.get_all("commits", sha=new_head)]
    trial.check("the branch has kept its history", old_head in history)
    old_files = files_at(github_repo, old_head)
    new_files = files_at(github_repo, new_head)
    old_mode, _ = old_files.pop(path)
    new_mode, _ = new_files.pop(path, (None, None))
    trial.check("the file has kept its mode", new_mode == old_mode)
    trial.check("no other file changed", new_files == old_files)
    check_nothing_else(trial, changes)
