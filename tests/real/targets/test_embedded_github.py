"""The embedded GitHub, as the real gh and github-mcp-server see it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import types
from contextlib import closing

import httpx
import jsonschema
import pytest

from helpers import ROOT, require, weekly
from pytest_clivsmcp import SandboxRepo, Surface
from pytest_clivsmcp.sandbox.toolcache import npm_package
from pytest_clivsmcp.scoring.surface import examples as examples_in
from pytest_clivsmcp.targets.github import programs
from pytest_clivsmcp.targets.github.backends import embedded_github
from pytest_clivsmcp.targets.github.client import Client
from pytest_clivsmcp.targets.github.embedded.app import ROUTES
from pytest_clivsmcp.targets.github.embedded.git import Objects
from pytest_clivsmcp.targets.github.programs import READER, WRITER
from pytest_clivsmcp.targets.github.provisioner import create_repo

WORKFLOW = "name: Check\non: push\njobs:\n  check:\n    steps:\n      - run: exit 1\n"
NAME = "sandbox-org/clivsmcp-0123456789ab"


@pytest.fixture
def github(request, tmp_path):
    """A repository with issue 1, pull request 2 and a failed run."""
    variable, tls = getattr(request, "param", (WRITER, True))
    require(shutil.which("gh") and programs.find_server(), "no gh or server: run `make setup`")
    with (
        embedded_github(variable, tmp_path, tls=tls) as backend,
        closing(Client(backend.api, backend.controller_token, paced=False)) as client,
    ):
        repo = SandboxRepo(client, client, create_repo(client, backend.owner, NAME[-12:], str))
        repo.write_file("src/a.py", "old\n")
        repo.create_issue("A timeout", "Its body", ["bug"])
        repo.send("POST", "issues/1/comments", {"body": "First"})
        repo.create_branch("topic")
        repo.write_file("src/a.py", "old\nnew\n", branch="topic")
        repo.create_pull("A change", "topic")
        repo.write_file(".github/workflows/check.yml", WORKFLOW)
        given = programs.supplies(gh=True, server=True)
        path = f"{given.folders[0]}:{os.environ['PATH']}"
        env = {**given.env, **backend.env, "PATH": path, "HOME": str(tmp_path)}

        def run(command, check=True, **how):
            done = subprocess.run(
                shlex.split(command),
                env=env,
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=60,
                **how,
            )
            assert not check or done.returncode == 0, f"{command}: {done.stderr}"
            return done.stdout + done.stderr

        run_id = str(repo.get("actions/runs")["workflow_runs"][0]["id"])
        yield types.SimpleNamespace(repo=repo, run=run, env=env, backend=backend, run_id=run_id)


def test_every_example_in_our_skill_is_in_surface_and_works(github, tmp_path):
    surface = Surface(kind="cli", tools=["Bash"], commands=["gh"], single_cli_command=True)
    skill = (ROOT / "skills/github-cli/SKILL.md").read_text()
    examples = [e for e in examples_in(skill, surface) if "/" in e.command]
    assert len(examples) > 25
    values = {"OWNER/REPO": NAME, "RUN_ID": github.run_id}

    def filled(command):
        return re.sub("|".join(values), lambda found: values[found[0]], command)

    for example in examples:
        assert example.judgement.verdict == "in", example
        if "tree.json" in example.command:
            entry = {"path": "b.txt", "mode": "100644", "type": "blob", "content": "b\n"}
            (tmp_path / "tree.json").write_text(
                json.dumps({"base_tree": values["BASE_TREE"], "tree": [entry]})
            )
        printed = github.run(filled(example.command)).split()
        for path, names in (
            ("commits/HEAD", "BASE_COMMIT BASE_TREE"),
            ("git/trees --", "NEW_TREE"),
            ("git/commits", "NEW_COMMIT"),
        ):
            values |= (
                dict(zip(names.split(), printed, strict=True)) if path in example.command else {}
            )
    assert [file["filename"] for file in github.repo.get_all("pulls/4/files")] == ["b.txt"]
    assert github.backend.gaps == []


WANDERINGS = """
auth status => sandbox-user
repo list sandbox-org => clivsmcp-0123456789ab
issue view 1 -R REPO --comments => First
issue status -R REPO => Relevant issues
issue list -R REPO --label bug => A timeout
issue list -R REPO --author @me --state all => A timeout
issue edit 1 -R REPO --title Renamed => issues/1
pr view 2 -R REPO => A change
pr view topic -R REPO --json additions,commits --jq .additions => 1
pr list -R REPO --state all --head topic => A change
pr diff 2 -R REPO --name-only => src/a.py
run view RUN -R REPO --log => exit 1
run view RUN -R REPO --json jobs --jq .jobs[0].conclusion => failure
run list -R REPO --workflow check.yml => Check
workflow view check.yml -R REPO --yaml => on: push
label create fresh -R REPO --color ff0000 =>
release list -R REPO =>
search issues body --repo REPO => Renamed
search repos clivsmcp --owner sandbox-org => clivsmcp-0123456789ab
api repos/REPO/contents/src --jq .[].path => src/a.py
api repos/REPO/contents/src/a.py --jq .content|@base64d => old
api repos/REPO/compare/main...topic --jq .status => diverged
api repos/REPO/commits?path=src --jq length => 1
api repos/REPO/git/refs/heads/topic --jq .object.type => commit
api repos/REPO/issues/1/timeline --jq .[].event => commented
api -X GET search/code -f q=old --jq .items[].path => src/a.py
api repos/REPO/labels?per_page=2 --paginate --jq .[].name => wontfix
api repos/REPO/git/ref/pull/2/head --jq .object.type => commit
api repos/REPO/git/trees/main:src --jq .tree[].path => a.py
api repos/REPO/commits/main~1 --jq .commit.message => src/a.py
api repos/REPO/compare/topic --jq .files[].filename => ^src/a.py
api repos/REPO/actions/workflows/.github%2Fworkflows%2Fcheck.yml/runs --jq .total_count => 1
api -X GET search/issues -f 'q=body NOT change' --jq .total_count => 1
api -X GET search/issues -f 'q=label:bug OR label:question' --jq .total_count => 1
api -X GET search/issues -f q=bod --jq .total_count => 0
api -X GET search/code -f q=old -H Accept:text-match --jq .items[].text_matches[].fragment => old
issue edit 1 -R REPO --add-assignee @me =>
api repos/REPO/issues?assignee=sandbox-user --jq .[].number => ^1\\s*$
issue create -R REPO --title Mine --body Text --assignee @me => issues/3
pr close 2 -R REPO =>
pr reopen 2 -R REPO =>
pr merge 2 -R REPO --merge =>
api repos/REPO/contents/src/a.py -H Accept:application/vnd.github.raw => new
"""


def test_what_an_agent_might_try(github):
    for line in WANDERINGS.replace("REPO", NAME).replace("RUN", github.run_id).strip().splitlines():
        command, _, expected = line.partition(" =>")
        assert re.search(expected.strip(), github.run(f"gh {command}")), command
    blob = 'object(expression: "HEAD:src/a.py") {... on Blob {text}}'
    query = f'{{repository(owner: "sandbox-org", name: "{NAME[12:]}") {{{blob}}}}}'
    assert "old" in github.run(f"gh api graphql -f query='{query}'")
    for command in (f"repo view {NAME}", f"issue view 1 -R {NAME}", f"pr view 2 -R {NAME}"):
        fields = re.findall(r"^  (\w+)$", github.run(f"gh {command} --json", check=False), re.M)
        assert set(json.loads(github.run(f"gh {command} --json {','.join(fields)}"))) == set(fields)
    assert github.backend.gaps == []


def test_a_refused_request_changes_nothing_and_is_no_gap(github):
    before = github.repo.snapshot()
    for arguments, status in (
        ("contents/src/a.py -f ref=topic", 404),
        ("issues -f title=x -f labels=bug", 422),
        ("issues -f body=x", 422),
        ("issues/1 -X PATCH -f title=x -f state=CLOSED", 422),
        ("issues/1 -X PATCH -f assignees=sandbox-user", 422),
        ("contents/b -X PUT -f message=m -f content=plain.text", 422),
    ):
        assert f"HTTP {status}" in github.run(f"gh api repos/{NAME}/{arguments}", check=False)
    assert (github.repo.changes_since(before), github.backend.gaps) == ({}, [])


def test_what_it_lacks_is_refused_and_noted(github):
    assert "does not implement" in github.run(f"gh api repos/{NAME}/hooks/12", check=False)
    github.run("gh api graphql -f query={viewer{bio}}")
    github.run(f"gh repo clone {NAME}", check=False)
    assert github.backend.gaps[:2] == ["GET /repos/OWNER/REPO/hooks/N", "GraphQL User.bio"]
    assert "git over HTTPS" in github.backend.gaps[2]


@pytest.mark.parametrize("github", [(READER, True), weekly((READER, False))], indirect=True)
def test_a_read_only_token_cannot_write(github):
    before = github.repo.snapshot()
    assert "Its body" in github.run(f"gh issue view 1 -R {NAME}")
    assert "check" in github.run(f"gh run view {github.run_id} -R {NAME}")
    for command in (
        f"issue close 1 -R {NAME}",
        f"api repos/{NAME}/issues -f title=x",
        f"api -X DELETE repos/{NAME}",
    ):
        assert "Resource not accessible" in github.run(f"gh {command}", check=False)
    assert github.repo.changes_since(before) == {}


def test_the_proxy_forwards_nothing(github, serve):
    reached = []

    async def bystander(scope, receive, send):
        reached.append(scope["type"])

    url, proxy = serve(bystander), github.env[programs.PROXY]
    assert httpx.get(url, proxy=proxy).status_code == 403
    with pytest.raises(httpx.ProxyError, match="403"):
        httpx.get(url.replace("http", "https"), proxy=proxy)
    assert "http" not in reached


@pytest.mark.parametrize("github", [(WRITER, True), (WRITER, False)], indirect=True)
def test_the_mcp_servers_tools(github):
    pull, issue, run = {"pullNumber": 2}, {"issue_number": 1}, {"run_id": int(github.run_id)}
    blob = github.repo.get("contents/src/a.py")["sha"]
    calls = {
        **{
            f"get_pull_request{end}": pull
            for end in ("", "_files", "_status", "_reviews", "_comments")
        },
        **dict.fromkeys(("get_issue", "get_issue_comments"), issue),
        **dict.fromkeys(("get_workflow_run", "list_workflow_jobs"), run),
        **{tool: {} for tool in ("get_me", "list_commits", "list_tags", "list_issues")},
        **{f"search_{what}": {"query": "a"} for what in ("code", "issues", "pull_requests")},
        "get_commit": {"sha": "main"},
        "get_file_contents": {"path": "src/a.py", "ref": "refs/pull/2/head"},
        "create_or_update_file": {
            "path": "src/a.py",
            "content": "x",
            "message": "m",
            "branch": "main",
            "sha": blob,
        },
        "delete_file": {"path": "README.md", "message": "m", "branch": "main"},
        "update_pull_request": pull | {"title": "Renamed"},
    }
    env = github.env | {"GITHUB_PERSONAL_ACCESS_TOKEN": github.env["GH_TOKEN"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([programs.SERVER, "stdio"], env=env, text=True, **pipes) as server:
        for tool, arguments in calls.items():
            arguments = dict(zip(("owner", "repo"), NAME.split("/"), strict=True)) | arguments
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            print(
                json.dumps(request | {"params": {"name": tool, "arguments": arguments}}),
                file=server.stdin,
                flush=True,
            )
            reply = json.loads(server.stdout.readline())
            assert not reply.get("result", {"isError": True}).get("isError"), (tool, reply)
    assert (github.repo.read_file("src/a.py"), github.repo.read_file("README.md")) == ("x", None)
    assert github.backend.gaps == []


def as_json_schema(table):
    if "oneOf" in table:  # GitHub's own payloads fit more than one branch of some
        table["anyOf"] = table.pop("oneOf")
    return {"anyOf": [table, {"type": "null"}]} if table.get("nullable") is True else table


def test_payloads_have_githubs_shapes_and_sizes(github):
    file = (
        npm_package("@octokit/openapi", "24.0.0") / "@octokit/openapi/generated/api.github.com.json"
    )
    description = json.loads(file.read_bytes(), object_hook=as_json_schema)
    head, comment = github.repo.get("commits/main"), github.repo.get("issues/1/comments")[0]
    values = {
        **dict(zip(("owner", "name"), NAME.split("/"), strict=True)),
        "login": "sandbox-org",
        "run_id": github.run_id,
        "key": "check.yml",
        "label": "bug",
        "branch": "main",
        "tree": "main",
        "span": "main...topic",
        "path": "src/a.py",
        "comment_id": comment["id"],
    }
    described = {
        re.sub(r"\{\w+\}", "{}", path): methods for path, methods in description["paths"].items()
    }
    sizes = {}
    for route in (route for route in ROUTES if route.method == "GET"):
        template = re.sub(r":\w+\}", "}", route.path)
        operation = described.get(re.sub(r"\{\w+\}", "{}", template), {}).get("get", {})
        content = operation.get("responses", {}).get("200", {}).get("content", {})
        own = {"number": 2 if "pulls" in template else 1, "ref": "heads/main"}
        own["sha"] = head["files"][0]["sha"] if "blobs" in template else head["sha"]
        path = template.format(**values, **own) if content else "/"
        if path != "/" and (payload := github.repo.get(path, q="")) is not None:
            schema = content["application/json"]["schema"] | {
                "components": description["components"]
            }
            error = jsonschema.exceptions.best_match(
                jsonschema.Draft4Validator(schema).iter_errors(payload)
            )
            assert not error, (path, error.json_path, error.message[-200:])
            sizes[template.removeprefix("/repos/{owner}/{name}")] = len(json.dumps(payload))
    assert len(sizes) > 50
    # GitHub's published examples are larger by a milestone, assignees and a licence.
    paths = ("", "/issues/{number}", "/pulls/{number}", "/actions/runs/{run_id}")
    assert [
        sizes[path] > least for path, least in zip(paths, (6000, 2400, 17_000, 12_000), strict=True)
    ] == [True] * 4


def test_hashes_are_gits_own():
    git = Objects()
    assert git.add_blob(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"
    assert git.add_tree({}, modes={}) == "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
