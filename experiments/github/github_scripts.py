"""Rehearsal scripts. Each knows only the prompt and what GitHub tells it."""

import json
import re
import shlex

from pytest_clivsmcp import Call, Shell, Write

# What github-mcp-server 1.0 made of the tools of 0.12: a tool, and a method of it.
RENAMED = {
    "create_issue": ("issue_write", "create"),
    "update_issue": ("issue_write", "update"),
    "get_pull_request_diff": ("pull_request_read", "get_diff"),
    "list_workflows": ("actions_list", "list_workflows"),
    "list_workflow_runs": ("actions_list", "list_workflow_runs"),
}


class Repository:
    """The repository that a prompt names, through either surface. Use with `yield from`."""

    def __init__(self, prompt, arm):
        self.name = re.search(r"repository ([\w.-]+/[\w-]+)", prompt)[1]
        self.by_cli, self._tools = arm.kind == "cli", arm.tools

    def _reply(self, action):
        reply = yield action
        if reply.is_error:
            raise RuntimeError(reply.text)
        return reply.text

    def gh(self, command, *values):
        where = [] if command.startswith(("api", "repo")) else ["-R", self.name]
        return self._reply(Shell(shlex.join(["gh", *command.split(), *map(str, values), *where])))

    def api(self, path, *options):
        return self.gh("api", f"repos/{self.name}/{path}", *options)

    def call(self, tool, **arguments):
        if tool not in self._tools:
            tool, arguments["method"] = RENAMED[tool]
            if "workflow_id" in arguments:
                arguments["resource_id"] = arguments.pop("workflow_id")
        if not tool.startswith("search"):
            arguments["owner"], arguments["repo"] = self.name.split("/")
        return self._reply(Call(tool, arguments))

    def open_issues(self):
        if self.by_cli:
            issues = json.loads((yield from self.gh("issue list --json number,title,body,labels")))
        else:
            issues = json.loads((yield from self.call("list_issues", state="OPEN")))["issues"]
        for issue in issues:
            labels = issue.get("labels", [])
            issue["labels"] = [
                label["name"] if isinstance(label, dict) else label for label in labels
            ]
        return issues

    def read(self, path):
        if self.by_cli:
            return (
                yield from self.api(f"contents/{path}", "-H", "Accept: application/vnd.github.raw")
            )
        return (yield from self.call("get_file_contents", path=path))


def save(**answer):
    yield Write("answer.json", json.dumps(answer))
    return "Saved the answer."


def quoted(prompt):
    return re.findall(r'"([^"]+)"', prompt)


def inventory(prompt, arm):
    repo = Repository(prompt, arm)
    if repo.by_cli:
        fields = "description,repositoryTopics,defaultBranchRef"
        facts = json.loads((yield from repo.gh("repo view", repo.name, "--json", fields)))
        topics = [topic["name"] for topic in facts["repositoryTopics"]]
        branch = facts["defaultBranchRef"]["name"]
    else:
        # From 1.0 the server leaves fields out unless it is asked for them all.
        whole = {"minimal_output": False} if "issue_read" in arm.tools else {}
        found = yield from repo.call("search_repositories", query=f"repo:{repo.name}", **whole)
        (facts,) = json.loads(found)["items"]
        topics, branch = facts["topics"], facts["default_branch"]
    code = re.search(r"Release code: (\w+)", (yield from repo.read("README.md")))[1]
    return (
        yield from save(
            description=facts["description"], topics=topics, default_branch=branch, code=code
        )
    )


def triage(prompt, arm):
    for issue in (yield from Repository(prompt, arm).open_issues()):
        if found := re.search(r"Incident code: (\w+)", issue["body"]):
            facts = {key: issue[key] for key in ("number", "title", "labels")}
            return (yield from save(**facts, code=found[1]))
    return "No open issue has a code."


def pull_diff(prompt, arm):
    repo = Repository(prompt, arm)
    listed = repo.gh("pr list --json number") if repo.by_cli else repo.call("list_pull_requests")
    number = json.loads((yield from listed))[0]["number"]
    diff = yield from (
        repo.gh("pr diff", number)
        if repo.by_cli
        else repo.call("get_pull_request_diff", pullNumber=number)
    )
    path, function = re.search(r"^\+\+\+ b/(\S+).*^\+def (\w+)", diff, re.M | re.S).groups()
    return (yield from save(number=number, path=path, function=function))


def workflow_status(prompt, arm):
    repo = Repository(prompt, arm)
    if repo.by_cli:
        (run,) = json.loads(
            (yield from repo.gh("run list --limit 1 --json workflowName,conclusion,headSha"))
        )
        name, sha = run["workflowName"], run["headSha"]
    else:
        (workflow,) = json.loads((yield from repo.call("list_workflows")))["workflows"]
        runs = yield from repo.call("list_workflow_runs", workflow_id=str(workflow["id"]))
        run = json.loads(runs)["workflow_runs"][0]
        name, sha = workflow["name"], run["head_sha"]
    return (yield from save(workflow=name, conclusion=run["conclusion"], head_sha=sha))


def issue_workflow(prompt, arm):
    repo, (label, comment) = Repository(prompt, arm), quoted(prompt)
    ticket = re.search(r"ticket (\w+)", prompt)[1]
    issues = yield from repo.open_issues()
    (issue,) = (issue for issue in issues if ticket in issue["title"])
    number = issue["number"]
    if repo.by_cli:
        yield from repo.gh("issue edit", number, "--add-label", label)
        yield from repo.gh("issue close", number, "--comment", comment)
    else:
        yield from repo.call("add_issue_comment", issue_number=number, body=comment)
        # An update replaces the whole set of labels.
        labels = [*issue["labels"], label]
        yield from repo.call("update_issue", issue_number=number, labels=labels, state="closed")
    return "Labelled, commented and closed."


def issue_create(prompt, arm):
    repo, (title, phrase, *labels) = Repository(prompt, arm), quoted(prompt)
    if repo.by_cli:
        yield from repo.gh(
            "issue create --title", title, "--body", phrase, "--label", ",".join(labels)
        )
    else:
        yield from repo.call("create_issue", title=title, body=phrase, labels=labels)
    return "Opened the issue."


def patch(prompt, arm):
    repo, (*_, title, phrase), branch = Repository(prompt, arm), quoted(prompt), "resolve-todo"
    path = re.search(r"the file (\S+)", prompt)[1]
    function = re.search(r"^def .*\n.*", prompt, re.M)[0]
    reply = yield from repo.read(path)
    text = re.sub(r"# TODO.*", function, reply[reply.index("def ") :]).rstrip() + "\n"
    if not repo.by_cli:
        found = yield from repo.call("list_branches")
        base = json.loads(found)[0]["name"]
        yield from repo.call("create_branch", branch=branch)
        files = [{"path": path, "content": text}]
        yield from repo.call("push_files", branch=branch, files=files, message=title)
        yield from repo.call(
            "create_pull_request", title=title, body=phrase, head=branch, base=base
        )
        return "Opened the pull request."
    # The contents API wants base64, which gh cannot make. Git's own objects take plain text.
    parent, tree = (yield from repo.api("commits/HEAD", "--jq", ".sha, .commit.tree.sha")).split()
    entry = {"path": path, "mode": "100644", "type": "blob", "content": text}
    yield Write("tree.json", json.dumps({"base_tree": tree, "tree": [entry]}))
    tree = yield from repo.api("git/trees", "--input", "tree.json", "--jq", ".sha")
    fields = ["-f", f"message={title}", "-f", f"tree={tree.strip()}", "-f", f"parents[]={parent}"]
    commit = yield from repo.api("git/commits", *fields, "--jq", ".sha")
    yield from repo.api(
        "git/refs", "-f", f"ref=refs/heads/{branch}", "-f", f"sha={commit.strip()}", "--jq", ".ref"
    )
    yield from repo.gh("pr create --head", branch, "--title", title, "--body", phrase)
    return "Opened the pull request."
