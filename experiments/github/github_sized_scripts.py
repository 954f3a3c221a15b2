"""Rehearsal scripts for tier 3. Each takes the cheapest way that we know on its surface."""

import json
import re
import shlex
from collections.abc import Generator
from typing import Any, TypeVar

from github_scripts import Repository, quoted, save

from pytest_clivsmcp import Call, Reply, Shell, Write

Result = TypeVar("Result")
Steps = Generator[Call | Shell | Write, Reply, Result]

# A larger page is over Claude Code's limit for a reply. It would be saved to a file as one line,
# which an agent with no shell cannot read.
PULLS_ON_A_PAGE = 20


def find(pattern: str, text: str) -> tuple[str, ...]:
    """Return the groups of the pattern's first match in the text."""
    found = re.search(pattern, text)
    if found is None:
        raise ValueError(f"nothing matches {pattern}")
    return found.groups()


def ticket_codes(titles: list[str]) -> set[str]:
    """Return the ticket code in each title."""
    return {find(r"[Tt]icket (\w+)", title)[0] for title in titles}


def open_issue_titles(repo: Repository, label: str) -> Steps[list[str]]:
    """Return the titles of the open issues that have a label."""
    if repo.by_cli:
        listed: str = yield from repo.gh(
            "issue list --limit 1000 --json title --jq .[].title --label", label
        )
        return listed.splitlines()
    titles = []
    arguments = {"state": "OPEN", "labels": [label], "perPage": 100}
    while True:
        page = json.loads((yield from repo.call("list_issues", **arguments)))
        titles += [issue["title"] for issue in page["issues"]]
        if not page["pageInfo"]["hasNextPage"]:
            return titles
        arguments["after"] = page["pageInfo"]["endCursor"]


def open_pull_titles(repo: Repository) -> Steps[list[str]]:
    """Return the titles of the open pull requests."""
    if repo.by_cli:
        listed: str = yield from repo.gh("pr list --limit 1000 --json title --jq .[].title")
        return listed.splitlines()
    # The server's search says far less about each pull request than its list does.
    query = f"repo:{repo.name} is:open"
    titles = []
    page_number = 1
    while True:
        reply = yield from repo.call(
            "search_pull_requests", query=query, perPage=PULLS_ON_A_PAGE, page=page_number
        )
        page = json.loads(reply)
        titles += [pull["title"] for pull in page["items"]]
        if len(titles) >= page["total_count"]:
            return titles
        page_number += 1


def issue_pr_join(prompt: str, arm: Any) -> Steps[str]:
    """List the labelled issues and the pull requests, and keep the codes that are in both."""
    repo = Repository(prompt, arm)
    label = quoted(prompt)[0]
    issue_titles = yield from open_issue_titles(repo, label)
    pull_titles = yield from open_pull_titles(repo)
    in_both = ticket_codes(issue_titles) & ticket_codes(pull_titles)
    yield from save(count=len(issue_titles), tickets=sorted(in_both))
    return "Saved the answer."


def ci_log(prompt: str, arm: Any) -> Steps[str]:
    """Find the latest run, and read the log of what failed in it."""
    repo = Repository(prompt, arm)
    (workflow,) = find(r"workflow (\S+)", prompt)
    if repo.by_cli:
        runs = yield from repo.gh("run list --limit 1 --json databaseId --workflow", workflow)
        run_id = json.loads(runs)[0]["databaseId"]
        # gh cannot shorten a log, and grep is outside an isolated arm's surface.
        command = f"gh run view {run_id} --log-failed -R {repo.name}"
        if arm.design == "deployed":
            command += " | grep -i 'error code'"
        log = (yield Shell(command)).text
    else:
        runs = yield from repo.call("list_workflow_runs", workflow_id=workflow, perPage=1)
        run_id = json.loads(runs)["workflow_runs"][0]["id"]
        # By default this gives the last 500 lines.
        log = yield from repo.call(
            "get_job_logs", run_id=run_id, failed_only=True, return_content=True
        )
    test, code = find(r"(test_\w+) FAILED with error code (\w+)", log)
    yield from save(test=test, code=code)
    return "Saved the answer."


def line_edit(prompt: str, arm: Any) -> Steps[str]:
    """Change one setting: with gh inside a pipe, or with the server by sending the whole file."""
    repo = Repository(prompt, arm)
    (path,) = find(r"the file (\S+)", prompt)
    name, value, branch = find(r"Set (\w+) to (\d+), .* the branch (\S+)\.", prompt)
    message = f"Set {name} to {value}"
    if repo.by_cli:
        yield from edit_in_a_pipe(repo, path, name, value, message)
        return "Committed the change."
    reply = yield from repo.call("get_file_contents", path=path)
    # The reply has a note before the file's text.
    settings = dict(re.findall(r"(\w+)=(\d+)$", reply, re.MULTILINE))
    settings[name] = value
    text = "".join(f"{key}={number}\n" for key, number in settings.items())
    files = [{"path": path, "content": text}]
    yield from repo.call("push_files", branch=branch, files=files, message=message)
    return "Committed the change."


def edit_in_a_pipe(repo: Repository, path: str, name: str, value: str, message: str) -> Steps[None]:
    """Change a setting with gh's own jq, so that the file never passes through the model."""
    lines = '.content | gsub("\\n"; "") | @base64d | split("\\n")'
    # The prompt does not say how a line is written, so look at this one first.
    line = yield from repo.api(
        f"contents/{path}", "--jq", f'{lines} | .[] | select(test("^{name}\\\\b"))'
    )
    old_line = line.strip()
    new_line = re.sub(r"\d+$", value, old_line)
    edited = f'{lines} | map(if . == "{old_line}" then "{new_line}" else . end) | join("\\n")'
    request = f'{{message: "{message}", sha, content: ({edited} | @base64)}}'
    address = f"repos/{repo.name}/contents/{path}"
    read = shlex.join(["gh", "api", address, "--jq", request])
    write = shlex.join(["gh", "api", address, "-X", "PUT", "--input", "-", "--jq", ".commit.sha"])
    reply = yield Shell(f"{read} | {write}")
    if reply.is_error:
        raise RuntimeError(reply.text)
