"""Commits and comparisons between them, branches and tags."""

from ..git import Commit, as_diff
from ..payloads import Json
from ..state import Refusal
from .table import Call, route

# Routes under a commit that are not implemented, and must not be taken for the end of its ref.
_MISSING_COMMIT_ROUTES = ("check-suites", "statuses", "pulls", "comments")


@route("GET commits", "contents")
def list_commits(call: Call) -> list[Json]:
    """List a ref's history, newest first. A `path` in the query filters the page."""
    head = call.repo.resolve(call.query.get("sha"))
    commits = call.page(call.repo.git.history(head.sha))
    path = call.query.get("path")
    if path:
        commits = [commit for commit in commits if _touches(call, commit, path)]
    return [call.payloads.commit(commit) for commit in commits]


@route("GET commits/{ref:path}/status")
def get_status(call: Call, ref: str) -> Json:
    """Return a commit's combined status, which is pending because nothing here sets one."""
    sha = call.repo.resolve(ref).sha
    url = f"{call.payloads.url}/commits/{sha}"
    return {
        "state": "pending",
        "statuses": [],
        "sha": sha,
        "total_count": 0,
        "repository": call.payloads.minimal_repo(),
        "commit_url": url,
        "url": f"{url}/status",
    }


@route("GET commits/{ref:path}/check-runs", "actions")
def list_check_runs(call: Call, ref: str) -> Json:
    """List the checks on a commit."""
    runs = [run for run in call.repo.runs if run.commit is call.repo.resolve(ref)]
    return call.counted_page("check_runs", [call.payloads.check_run(run) for run in runs])


# This matches the paths of the two routes above as well, so it must come after them.
@route("GET commits/{ref:path}", "contents")
def get_commit(call: Call, ref: str) -> Json | str:
    """Return a commit with its changes, or only its diff or its hash."""
    if ref.rpartition("/")[2] in _MISSING_COMMIT_ROUTES:
        raise NotImplementedError
    commit = call.repo.resolve(ref)
    changes = call.repo.git.changes_in(commit)
    if call.wants_diff:
        return as_diff(changes)
    if call.accept.endswith("sha"):
        return commit.sha
    additions = sum(change.additions for change in changes)
    deletions = sum(change.deletions for change in changes)
    return call.payloads.commit(commit) | {
        "stats": {"total": additions + deletions, "additions": additions, "deletions": deletions},
        "files": [call.payloads.change(change, commit.sha) for change in changes],
    }


@route("GET compare/{span:path}", "contents")
def compare(call: Call, span: str) -> Json | str:
    """Compare BASE...HEAD, or HEAD alone with the default branch. Either may be OWNER:REF."""
    git = call.repo.git
    payloads = call.payloads
    base_name, _, head_name = span.rpartition("...")
    base = call.repo.resolve(base_name.rpartition(":")[2])
    head = call.repo.resolve(head_name.rpartition(":")[2])
    changes = git.changes(base.sha, head.sha)
    if call.wants_diff:
        return as_diff(changes)
    ahead = git.ahead(base.sha, head.sha)
    behind = git.ahead(head.sha, base.sha)
    merge_base = git.merge_base(base.sha, head.sha) or base
    page = f"{payloads.html_url}/compare/{span}"
    return {
        "url": f"{payloads.url}/compare/{span}",
        "html_url": page,
        "permalink_url": page,
        "diff_url": f"{page}.diff",
        "patch_url": f"{page}.patch",
        "base_commit": payloads.commit(base),
        "merge_base_commit": payloads.commit(merge_base),
        "status": _comparison_status(ahead, behind),
        "ahead_by": len(ahead),
        "behind_by": len(behind),
        "total_commits": len(ahead),
        "commits": [payloads.commit(commit) for commit in ahead],
        "files": [payloads.change(change, head.sha) for change in changes],
    }


@route("GET branches", "contents")
def list_branches(call: Call) -> list[Json]:
    """List the branches by name."""
    items = []
    for name, sha in call.page(call.repo.branches.items()):
        commit = {"sha": sha, "url": f"{call.payloads.url}/commits/{sha}"}
        items.append({"name": name, "commit": commit, "protected": False})
    return items


@route("GET branches/{branch:path}", "contents")
def get_branch(call: Call, branch: str) -> Json:
    """Return a branch."""
    if branch not in call.repo.branches:
        raise Refusal(404, "Branch not found")
    url = f"{call.payloads.url}/branches/{branch}"
    return {
        "name": branch,
        "commit": call.payloads.commit(call.repo.resolve(branch)),
        "_links": {"self": url, "html": f"{call.payloads.html_url}/tree/{branch}"},
        "protected": False,
        "protection": {"enabled": False},
        "protection_url": f"{url}/protection",
    }


@route("GET tags", "contents")
def list_tags(call: Call) -> list[Json]:
    """List the tags."""
    url = call.payloads.url
    items = []
    for ref, sha in call.repo.refs.items():
        if not ref.startswith("tags/"):
            continue
        tag = {
            "name": ref.removeprefix("tags/"),
            "zipball_url": f"{url}/zipball/refs/{ref}",
            "tarball_url": f"{url}/tarball/refs/{ref}",
            "commit": {"sha": sha, "url": f"{url}/commits/{sha}"},
            "node_id": call.payloads.ref(ref)["node_id"],
        }
        items.append(tag)
    return items


def _touches(call: Call, commit: Commit, path: str) -> bool:
    """Say whether a commit changed a file whose path starts with this one."""
    return any(change.path.startswith(path) for change in call.repo.git.changes_in(commit))


def _comparison_status(ahead: list[Commit], behind: list[Commit]) -> str:
    """Return GitHub's word for how a head stands to its base."""
    if ahead and behind:
        return "diverged"
    if ahead:
        return "ahead"
    if behind:
        return "behind"
    return "identical"
