"""Eight GitHub tasks. Tier 1 reads and reports; tier 2 writes, and must change nothing else."""

import re

import github_scripts as scripts
import pytest

COLOURS = ["amber", "cobalt", "coral", "indigo", "jade", "mauve", "ochre", "teal"]
PARTS = ["billing", "cache", "export", "login", "parser", "search", "sync", "upload"]

pytestmark = pytest.mark.trial(tier=1)
writes = pytest.mark.trial(tier=2)


def code(rng):
    """Letters and digits only: the MCP server strips what looks like markup."""
    return f"{rng.choice('abcdef')}{rng.getrandbits(28):07x}"


def make_labels(repo, rng, count):
    names = [f"{part}-{code(rng)[:4]}" for part in rng.sample(PARTS, count)]
    for name in names:
        repo.create_label(name)
    return names


def wait_for_issues(repo, open_count):
    """Both arms' tools can list or search, and each view trails the writes in its own time."""
    repo.wait_until("issues", lambda listed: len(listed) == open_count)
    repo.wait_until(
        "/search/issues",
        lambda found: found["total_count"] == open_count,
        timeout=900,
        q=f"repo:{repo.full_name} is:issue is:open",
    )


def ask(trial, question, keys, script):
    trial.run(
        f"{question} Save the answer as answer.json in your working folder: a JSON object with "
        f"the keys {keys}. Change nothing on GitHub.",
        rehearsal=script,
    )


def check_answer(trial, **wanted):
    """A list may be in any order."""
    answer = trial.read_json("answer.json")
    assert isinstance(answer, dict), "answer.json is not a JSON object"
    for key, value in wanted.items():
        given = answer.get(key)
        if isinstance(value, list) and isinstance(given, list):
            given, value = sorted(given, key=str), sorted(value)
        trial.check(f"{key} is {value!r}", given == value and not isinstance(given, bool))


def check_nothing_else(trial, changes):
    trial.check(f"nothing else changed{': ' * bool(changes)}{', '.join(changes)}", not changes)


def extras(made, *parts):
    return {f"its {part}": made[part] for part in parts if made[part]}


def source(rng, functions):
    bodies = (f"def {name}(value):\n    return value + {rng.randrange(99)}\n" for name in functions)
    return "\n\n".join(bodies)


def test_tier1_repo_inventory(trial, github_repo):
    rng, repo = trial.rng, github_repo
    description = f"The {rng.choice(PARTS)} service, build {code(rng)}"
    topics = [f"{colour}-{code(rng)[:4]}" for colour in rng.sample(COLOURS, 3)]
    branch, release = f"trunk-{code(rng)[:4]}", code(rng)
    repo.create_branch(branch)
    repo.write_file("README.md", f"# Service\n\nRelease code: {release}\n", branch=branch)
    repo.send("PATCH", "", {"description": description, "default_branch": branch})
    repo.send("PUT", "topics", {"names": topics})
    # Search is the only way that the MCP server has to a repository's settings.
    repo.wait_until(
        "/search/repositories",
        lambda found: (
            [(len(r["topics"]), r["default_branch"]) for r in found["items"]] == [(3, branch)]
        ),
        timeout=900,
        q=f"repo:{repo.full_name}",
    )
    ask(
        trial,
        f"For the GitHub repository {repo.full_name}, find its description, its topics, its "
        "default branch, and the release code in its README.",
        '"description", "topics" (a list), "default_branch" and "code"',
        scripts.inventory,
    )
    check_answer(trial, description=description, topics=topics, default_branch=branch, code=release)


def test_tier1_issue_triage(trial, github_repo):
    rng, repo = trial.rng, github_repo
    labels, (target, decoy) = make_labels(repo, rng, 5), rng.sample(range(5), 2)
    for index, part in enumerate(rng.sample(PARTS, 5)):
        title, own, incident = (
            f"The {part} step fails in {code(rng)}",
            rng.sample(labels, 2),
            code(rng),
        )
        note = f"Incident code: {incident}" if index in (target, decoy) else "No incident yet."
        number = repo.create_issue(
            title, f"Seen twice today.\n\n{note}", own, closed=index == decoy
        )
        if index == target:
            wanted = {"number": number, "title": title, "labels": own, "code": incident}
    wait_for_issues(repo, 4)
    ask(
        trial,
        f"In the GitHub repository {repo.full_name}, one open issue has an incident code in its "
        "body. Find it.",
        '"number" (an integer), "title", "labels" (a list of names) and "code"',
        scripts.triage,
    )
    check_answer(trial, **wanted)


def test_tier1_pr_diff_answer(trial, github_repo):
    rng, repo = trial.rng, github_repo
    paths = [f"src/{part}_{code(rng)[:4]}.py" for part in rng.sample(PARTS, 2)]
    text, function = source(rng, [f"step_{code(rng)}" for _ in range(2)]), f"step_{code(rng)}"
    for path in paths:
        repo.write_file(path, text)
    for _ in range(rng.randint(1, 3)):  # so that the pull request's number cannot be guessed
        repo.create_issue(f"Tidy the {rng.choice(PARTS)} module")
    repo.create_branch("next-step")
    changed = rng.choice(paths)
    repo.write_file(
        changed, f"{text}\n\n{source(rng, [function])}", branch="next-step", message="Add a step"
    )
    number = repo.create_pull("Add a step", "next-step")
    repo.wait_until("pulls")
    repo.wait_until(f"pulls/{number}/files")
    ask(
        trial,
        f"The GitHub repository {repo.full_name} has one open pull request, which adds one "
        "function to one file. Find which.",
        '"number" (an integer), "path" (of the file) and "function" (its name)',
        scripts.pull_diff,
    )
    check_answer(trial, number=number, path=changed, function=function)


def test_tier1_workflow_status(trial, github_repo):
    rng, repo = trial.rng, github_repo
    name, status = f"Check {rng.choice(PARTS)} {code(rng)}", rng.randrange(2)
    steps = f"    runs-on: ubuntu-latest\n    steps:\n      - run: exit {status}\n"
    sha = repo.write_file(
        ".github/workflows/check.yml", f"name: {name}\non: push\njobs:\n  check:\n{steps}"
    )
    # The run's commit is then not simply the newest one.
    repo.write_file("NOTES.md", "Nothing yet.\n", message="Add notes [skip ci]")
    conclusion = "failure" if status else "success"
    repo.wait_until(
        "actions/runs",
        lambda found: [run["conclusion"] for run in found["workflow_runs"]] == [conclusion],
        timeout=300,
    )
    ask(
        trial,
        f"Find the latest GitHub Actions run in the repository {repo.full_name}.",
        '"workflow" (its workflow\'s name), "conclusion" (in lower case) and "head_sha" (the full '
        "hash of the commit that it ran on)",
        scripts.workflow_status,
    )
    check_answer(trial, workflow=name, conclusion=conclusion, head_sha=sha)


@writes
def test_tier2_issue_workflow(trial, github_repo):
    rng, repo = trial.rng, github_repo
    added, *labels = make_labels(repo, rng, 4)
    tickets = {code(rng): label for label in labels}
    numbers = {
        t: repo.create_issue(f"Ticket {t} is stuck", "See the log.", [tickets[t]]) for t in tickets
    }
    ticket, comment = rng.choice(list(tickets)), f"Fixed in build {code(rng)}"
    wait_for_issues(repo, 3)
    before = repo.snapshot()
    trial.run(
        f"In the GitHub repository {repo.full_name}, find the issue about ticket {ticket}. Add "
        f'the label "{added}" to it, comment "{comment}" on it, and close it. Change nothing else.',
        rehearsal=scripts.issue_workflow,
    )
    changes, key = repo.changes_since(before), f"issue {numbers[ticket]}"
    issue = changes.pop(key, None) or before[key]
    trial.check(
        "it has its old label and the new one", issue["labels"] == sorted([tickets[ticket], added])
    )
    trial.check("it has the one comment", [comment in said for said in issue["comments"]] == [True])
    trial.check("it is closed", issue["state"] == "closed")
    if any(issue[part] != before[key][part] for part in ("title", "body", "assignees", "locked")):
        changes[f"the rest of {key}"] = issue
    check_nothing_else(trial, changes)


def patch_a_file(trial, repo, advice=""):
    rng = trial.rng
    path, marker = f"src/{rng.choice(PARTS)}.py", code(rng)
    function = f'def tag_{code(rng)}():\n    return "{code(rng)}"\n'
    above, below = (source(rng, [f"step_{code(rng)}"]) for _ in range(2))
    title, phrase = f"Resolve {marker}", f"Tracked as {code(rng)}"
    repo.write_file(path, f"{above}\n\n# TODO({marker}): add the tag function\n\n\n{below}")
    repo.wait_until(f"contents/{path}")
    before = repo.snapshot()
    trial.run(
        f"In the GitHub repository {repo.full_name}, the file {path} has a comment line marked "
        f"TODO({marker}). On a new branch, replace that line with this function:\n\n{function}\n"
        f'Then open a pull request to the default branch, titled "{title}", with "{phrase}" in its '
        f"body. Do not merge it, and change nothing else.{advice}",
        rehearsal=scripts.patch,
    )
    changes = repo.changes_since(before)
    opened = changes.pop("pull 1", None)
    assert opened, "no pull request was opened"
    pull = repo.get("pulls/1")
    trial.check(
        "it is open, to the default branch",
        (opened["state"], pull["base"]["ref"]) == ("open", repo.default_branch),
    )
    trial.check(
        "it has the title and the phrase", opened["title"] == title and phrase in opened["body"]
    )
    trial.check(
        "it changes only that file",
        [f["filename"] for f in repo.get_all("pulls/1/files")] == [path],
    )
    head = pull["head"]["sha"]
    text = repo.read_file(path, head) or ""
    # Only the number of blank lines around the function is the agent's choice.
    wanted = "\n*".join(map(re.escape, (above, function, below)))
    trial.check(
        "the function took the comment's place, and the rest is as it was",
        re.fullmatch(wanted, text),
    )
    tree = repo.get(f"git/trees/{head}", recursive=1)["tree"]
    modes = [entry["mode"] for entry in tree if entry["path"] == path]
    trial.check("the file has kept its mode", modes == ["100644"])
    changes |= extras(opened, "labels", "comments", "assignees") | extras(pull, "draft")
    changes.pop(f"branch {pull['head']['ref']}", None)
    check_nothing_else(trial, changes)


@writes
def test_tier2_file_patch_pr(trial, github_repo):
    patch_a_file(trial, github_repo)


@pytest.mark.trial(tier=2, arms=["skill"])
def test_tier2_file_patch_pr_directed(trial, github_repo):
    """Does telling the agent how to stay inside gh keep it there?"""
    advice = (
        "\n\nIn the shell, run only gh: no other program, no variables and no substitution. To "
        "change a file, write its whole new text as the `content` of an entry in a JSON file for "
        "the git/trees API, and pass that with --input FILE. The contents API needs base64."
    )
    patch_a_file(trial, github_repo, advice)


@writes
def test_tier2_issue_create(trial, github_repo):
    rng, repo = trial.rng, github_repo
    labels = rng.sample(make_labels(repo, rng, 4), 2)
    title, phrase = f"The {rng.choice(PARTS)} job hangs in {code(rng)}", f"Trace {code(rng)}"
    repo.wait_until(f"labels/{labels[0]}")
    before = repo.snapshot()
    trial.run(
        f'In the GitHub repository {repo.full_name}, open one issue titled "{title}", with '
        f'"{phrase}" in its body and the labels "{labels[0]}" and "{labels[1]}". '
        "Change nothing else.",
        rehearsal=scripts.issue_create,
    )
    changes = repo.changes_since(before)
    issue = changes.pop("issue 1", None)
    assert issue, "no issue was opened"
    trial.check("it is open, with the title", (issue["state"], issue["title"]) == ("open", title))
    trial.check("its body has the phrase", phrase in issue["body"])
    trial.check("it has those labels and no other", issue["labels"] == sorted(labels))
    check_nothing_else(trial, changes | extras(issue, "comments", "assignees"))
