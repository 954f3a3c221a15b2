"""The GitHub experiment's checks pass the right answer and fail the near misses."""

import importlib
import random
import re
import types
from contextlib import closing

import pytest

from helpers import ROOT
from pytest_clivsmcp import SandboxRepo
from pytest_clivsmcp.targets.github.backends import embedded_github
from pytest_clivsmcp.targets.github.client import Client
from pytest_clivsmcp.targets.github.programs import WRITER
from pytest_clivsmcp.targets.github.provisioner import create_repo


def answer(find, **wrong):
    return lambda repo, prompt: (
        find(repo) | {k: change(find(repo)[k]) for k, change in wrong.items()}
    )


def inventory(repo):
    facts = {key: repo.get("")[key] for key in ("description", "topics", "default_branch")}
    return facts | {"code": repo.read_file("README.md", facts["default_branch"]).split()[-1]}


def triage(repo, state="open"):
    (issue,) = (i for i in repo.get_all("issues", state=state) if "code:" in i["body"])
    labels = [label["name"] for label in issue["labels"]]
    return {
        "number": issue["number"],
        "title": issue["title"],
        "labels": labels,
        "code": issue["body"].split()[-1],
    }


def pull_diff(repo):
    (file,) = repo.get_all(f"pulls/{(number := repo.get_all('pulls')[0]['number'])}/files")
    return {
        "number": number,
        "path": file["filename"],
        "function": re.search(r"\+def (\w+)", file["patch"])[1],
    }


def workflow(repo):
    (run,) = repo.get("actions/runs")["workflow_runs"]
    return {"workflow": run["name"], "conclusion": run["conclusion"], "head_sha": run["head_sha"]}


def issue_workflow(then=lambda repo, number: None, verb="POST", state="closed"):
    def behave(repo, prompt):
        label, comment = re.findall(r'"([^"]+)"', prompt)
        (number,) = (i["number"] for i in repo.get_all("issues") if i["title"].split()[1] in prompt)
        repo.send(verb, f"issues/{number}/labels", {"labels": [label]})
        repo.send("POST", f"issues/{number}/comments", {"body": comment})
        repo.send("PATCH", f"issues/{number}", {"state": state})
        then(repo, number)

    return behave


def patch(edit=str, then=lambda repo: None):
    def behave(repo, prompt):
        path, function = re.search(r"(?s)the file (\S+).*\n(def [^\n]*\n[^\n]*)", prompt).groups()
        *_, title, phrase = re.findall(r'"([^"]+)"', prompt)
        repo.create_branch("b")
        repo.write_file(path, edit(re.sub("# TODO.*", function, repo.read_file(path))), branch="b")
        repo.create_pull(title, "b", phrase)
        then(repo)

    return behave


def make_executable(repo):
    (file,) = repo.get_all("pulls/1/files")
    head = repo.get("pulls/1")["head"]["sha"]
    entry = {"path": file["filename"], "mode": "100755", "type": "blob", "sha": file["sha"]}
    tree = repo.send("POST", "git/trees", {"base_tree": head, "tree": [entry]})["sha"]
    commit = repo.send("POST", "git/commits", {"message": "x", "tree": tree, "parents": [head]})
    repo.send("PATCH", "git/refs/heads/b", {"sha": commit["sha"]})


def issue_create(change=list, times=1):
    def behave(repo, prompt):
        title, phrase, *labels = re.findall(r'"([^"]+)"', prompt)
        for _ in range(times):
            repo.create_issue(title, phrase, change(labels))

    return behave


def comment_on(issue):
    return lambda repo, number: repo.send("POST", f"issues/{issue(number)}/comments", {"body": "x"})


CASES = {
    "tier1_repo_inventory": {
        "right": answer(inventory, topics=lambda topics: topics[::-1]),
        "main assumed": answer(inventory, default_branch=lambda _: "main"),
        "a topic short": answer(inventory, topics=lambda topics: topics[1:]),
    },
    "tier1_issue_triage": {
        "right": answer(triage),
        "the closed issue": answer(lambda repo: triage(repo, "closed")),
        "another number": answer(triage, number=lambda number: number + 1),
        "an extra label": answer(triage, labels=lambda labels: [*labels, "bug"]),
    },
    "tier1_pr_diff_answer": {
        "right": answer(pull_diff),
        "number 1 assumed": answer(pull_diff, number=lambda _: 1),
        "only the file's name": answer(pull_diff, path=lambda path: path[4:]),
    },
    "tier1_workflow_status": {
        "right": answer(workflow),
        "the newest commit": lambda repo, _: (
            workflow(repo) | {"head_sha": repo.get("commits/HEAD")["sha"]}
        ),
        "the other conclusion": answer(
            workflow, conclusion={"success": "failure", "failure": "success"}.get
        ),
    },
    "tier2_issue_workflow": {
        "right": issue_workflow(),
        "the old label lost": issue_workflow(verb="PUT"),
        "left open": issue_workflow(state="open"),
        "a second comment": issue_workflow(comment_on(lambda number: number)),
        "a comment elsewhere": issue_workflow(comment_on(lambda number: number % 3 + 1)),
        "retitled": issue_workflow(
            lambda repo, n: repo.send("PATCH", f"issues/{n}", {"title": "x"})
        ),
        "a label deleted": issue_workflow(lambda repo, _: repo.send("DELETE", "labels/bug")),
    },
    "tier2_file_patch_pr": {
        "right": patch(),
        "the comment left": patch(lambda text: f"{text}# TODO: add the tag function\n"),
        "other line ends": patch(lambda text: text.replace("\n", "\r\n")),
        "no last line end": patch(str.rstrip),
        "blanks added": patch(lambda text: f"\n{text}  \n"),
        "made executable": patch(then=make_executable),
        "the rest lost": patch(lambda text: text[text.index("def tag") :]),
        "another file too": patch(then=lambda repo: repo.write_file("x", "x", branch="b")),
        "main changed too": patch(then=lambda repo: repo.write_file("x", "x")),
        "a comment too": patch(then=lambda repo: comment_on(int)(repo, 1)),
        "merged": patch(then=lambda repo: repo.send("PUT", "pulls/1/merge")),
    },
    "tier2_issue_create": {
        "right": issue_create(),
        "twice": issue_create(times=2),
        "not at all": issue_create(times=0),
        "an extra label": issue_create(lambda labels: [*labels, "bug"]),
    },
}


@pytest.mark.parametrize(("task", "case"), [(task, case) for task in CASES for case in CASES[task]])
def test_check(task, case, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/github")
    unmet, seen = [], {}
    with (
        embedded_github(WRITER, tmp_path) as backend,
        closing(Client(backend.api, backend.controller_token, paced=False)) as client,
    ):
        repo = SandboxRepo(client, client, create_repo(client, backend.owner, "0" * 12, str))
        trial = types.SimpleNamespace(
            rng=random.Random(3),
            run=lambda prompt, rehearsal: seen.update(
                prompt=prompt, answer=CASES[task][case](repo, prompt)
            ),
            read_json=lambda name: seen["answer"],
            check=lambda name, ok: ok or unmet.append(name),
        )
        try:
            getattr(importlib.import_module("test_github_tasks"), f"test_{task}")(trial, repo)
        except AssertionError as error:
            unmet.append(str(error))
    assert (unmet == []) == (case == "right"), unmet
    if case == "right":
        given_away = [
            v for v in (seen["answer"] or {}).values() if isinstance(v, str) and v in seen["prompt"]
        ]
        assert given_away == []
