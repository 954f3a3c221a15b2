"""Routes for what a repository keeps in git: files, commits, branches, refs, trees and blobs."""

import posixpath

from .git import Commit, Entry, Objects, as_diff
from .payloads import Json
from .routing import Call, route
from .state import Refusal, decode_base64, node_id, not_found, now, or_not_found

# Routes under a commit that are not implemented, and must not be taken for the end of its ref.
_MISSING_COMMIT_ROUTES = ("check-suites", "statuses", "pulls", "comments")


@route("GET contents", "contents")
@route("GET contents/{path:path}", "contents")
def get_contents(call: Call, path: str = "") -> Json | list[Json] | bytes:
    git = call.repo.git
    payloads = call.payloads
    ref = call.query.get("ref") or call.repo.default_branch
    path = posixpath.normpath(f"/{path}").strip("/")
    entry = or_not_found(git.find(call.repo.resolve(ref).tree, path))
    if entry.type == "tree":
        listing = [payloads.content(child.inside(path), ref) for child in git.trees[entry.sha]]
        if "object" in call.accept:
            return payloads.content(entry, ref) | {"entries": listing}
        return listing
    if "raw" in call.accept:
        return git.blobs[entry.sha]
    return payloads.content(entry, ref) | payloads.encoded(entry.sha)


@route("GET readme", "contents")
def get_readme(call: Call) -> object:
    commit = call.repo.resolve(call.query.get("ref"))
    for path in call.repo.git.files(commit.tree):
        if path.lower().startswith("readme"):
            return get_contents(call, path)
    return get_contents(call, "README.md")


@route("GET /raw/{owner}/{name}/{rest:path}", "contents")
def get_raw_file(call: Call, rest: str) -> bytes:
    """Return a file as raw.githubusercontent.com does. `rest` is REF/PATH."""
    # Both a ref and a path can hold slashes, so each way of dividing them is tried.
    parts = rest.split("/")
    for split in range(1, len(parts)):
        ref = "/".join(parts[:split])
        path = "/".join(parts[split:])
        try:
            files = call.repo.git.files(call.repo.resolve(ref).tree)
            return call.repo.git.blobs[files[path]]
        except (Refusal, KeyError):
            continue
    raise not_found()


@route("PUT contents/{path:path}", "contents")
def write_file(call: Call, path: str) -> Json:
    return _commit_file(call, path, decode_base64(call.body["content"]))


@route("POST contents/{path:path}")
@route("PATCH contents/{path:path}")
@route("POST readme")
def refuse_wrong_method(call: Call, path: str = "") -> None:
    """Answer with a plain 404, as GitHub does. `gh api -f` sends a POST unless told otherwise."""
    raise not_found()


@route("DELETE contents/{path:path}", "contents")
def delete_file(call: Call, path: str) -> Json:
    return _commit_file(call, path, None)


def _commit_file(call: Call, path: str, content: bytes | None) -> Json:
    """Commit a file's new content, or its deletion if that is None.

    If the file exists, the request must give the hash of its current blob.
    """
    branch = call.body.get("branch") or call.repo.default_branch
    branch = branch.removeprefix("refs/heads/")
    files = call.repo.files_on(branch)
    current_blob = files.pop(path, None)
    if current_blob:
        expected_blob = call.body.get("sha")
        if not expected_blob:
            raise Refusal(422, 'Invalid request.\n\n"sha" wasn\'t supplied.')
        if expected_blob != current_blob:
            raise Refusal(409, f"{path} does not match {expected_blob}")
    if content is not None:
        files[path] = call.repo.git.add_blob(content)
    elif current_blob is None:
        raise not_found()
    commit = call.repo.commit(branch, files, call.body["message"], call.token)
    call.status = 200 if current_blob else 201
    written = None
    if content is not None:
        written = call.payloads.content(Entry(path, "blob", files[path]), branch)
    return {"content": written, "commit": call.payloads.git_commit(commit)}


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
    runs = [run for run in call.repo.runs if run.commit is call.repo.resolve(ref)]
    return call.counted_page("check_runs", [call.payloads.check_run(run) for run in runs])


# This matches the paths of the two routes above as well, so it must come after them.
@route("GET commits/{ref:path}", "contents")
def get_commit(call: Call, ref: str) -> Json | str:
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
    items = []
    for name, sha in call.page(call.repo.branches.items()):
        commit = {"sha": sha, "url": f"{call.payloads.url}/commits/{sha}"}
        items.append({"name": name, "commit": commit, "protected": False})
    return items


@route("GET branches/{branch:path}", "contents")
def get_branch(call: Call, branch: str) -> Json:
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
    return any(change.path.startswith(path) for change in call.repo.git.changes_in(commit))


def _comparison_status(ahead: list[Commit], behind: list[Commit]) -> str:
    if ahead:
        return "diverged" if behind else "ahead"
    return "behind" if behind else "identical"


@route("GET git/ref/{ref:path}", "contents")
def get_ref(call: Call, ref: str) -> Json:
    if ref not in call.repo.all_refs():
        raise not_found()
    return call.payloads.ref(ref)


@route("GET git/matching-refs/{ref:path}", "contents")
def list_matching_refs(call: Call, ref: str) -> list[Json]:
    names = sorted(call.repo.all_refs())
    return [call.payloads.ref(name) for name in names if name.startswith(ref)]


@route("GET git/refs", "contents")
@route("GET git/refs/{ref:path}", "contents")
def get_ref_or_matching(call: Call, ref: str = "") -> Json | list[Json]:
    if ref in call.repo.all_refs():
        return call.payloads.ref(ref)
    matching = list_matching_refs(call, ref)
    if not matching:
        raise not_found()
    return matching


@route("POST git/refs", "contents", 201)
def create_ref(call: Call) -> Json:
    full_name = call.body["ref"]
    if not full_name.startswith("refs/") or full_name.count("/") < 2:
        raise Refusal(422, "Reference name must start with 'refs' and have at least two slashes.")
    ref = full_name.removeprefix("refs/")
    if ref in call.repo.refs:
        raise Refusal(422, "Reference already exists")
    call.repo.move_ref(ref, call.body["sha"], call.token)
    return call.payloads.ref(ref)


@route("PATCH git/refs/{ref:path}", "contents")
@route("POST git/refs/{ref:path}", "contents")
def update_ref(call: Call, ref: str) -> Json:
    """Move a ref. Unless the request says `force`, it must lose no commits."""
    sha = call.body["sha"]
    repo = call.repo
    if ref not in repo.refs:
        raise Refusal(422, "Reference does not exist")
    if sha in repo.git.commits:  # `move_ref` refuses any other
        lost_commits = repo.git.ahead(sha, repo.refs[ref])
        if lost_commits and not call.body.get("force"):
            raise Refusal(422, "Update is not a fast forward")
    repo.move_ref(ref, sha, call.token)
    return call.payloads.ref(ref)


@route("DELETE git/refs/{ref:path}", "contents")
def delete_ref(call: Call, ref: str) -> None:
    if ref == f"heads/{call.repo.default_branch}" or ref not in call.repo.refs:
        raise Refusal(422, "Reference does not exist, or is the default branch")
    del call.repo.refs[ref]


@route("GET git/commits/{sha}", "contents")
def get_git_commit(call: Call, sha: str) -> Json:
    return call.payloads.git_commit(call.repo.resolve(sha))


@route("POST git/commits", "contents", 201)
def create_commit(call: Call) -> Json:
    git = call.repo.git
    tree = call.body["tree"]
    parents = call.body.get("parents") or []
    if not isinstance(parents, list):
        raise Refusal(422, "Invalid request.\n\nFor 'properties/parents', it is not an array.")
    if tree not in git.trees or not set(parents).issubset(git.commits):
        raise Refusal(422, "Tree or parent SHA does not exist")
    commit = git.add_commit(tree, parents, call.body["message"], call.token.login, now())
    return call.payloads.git_commit(commit)


@route("GET git/trees/{tree:path}", "contents")
def get_tree(call: Call, tree: str) -> Json:
    git = call.repo.git
    sha = _find_tree(call, tree)
    entries = git.walk(sha) if "recursive" in call.query else git.trees[sha]
    return {
        "sha": sha,
        "url": f"{call.payloads.url}/git/trees/{sha}",
        "tree": [call.payloads.tree_entry(entry) for entry in entries],
        "truncated": False,
    }


@route("POST git/trees", "contents", 201)
def create_tree(call: Call) -> Json:
    """Store a tree: the request's entries, laid over its `base_tree` if it has one."""
    git = call.repo.git
    files = {}
    modes = {}
    base_tree = call.body.get("base_tree")
    if base_tree:
        base = _find_tree(call, base_tree)
        files = git.files(base)
        modes = git.modes(base)
    for entry in call.body["tree"]:
        _apply_entry(git, files, entry)
        modes[entry["path"]] = entry["mode"]
    return get_tree(call, git.add_tree(files, modes))


@route("GET git/blobs/{sha}", "contents")
def get_blob(call: Call, sha: str) -> Json | bytes:
    content = or_not_found(call.repo.git.blobs.get(sha))
    if "raw" in call.accept:
        return content
    return {
        "sha": sha,
        "node_id": node_id("B", sha),
        "size": len(content),
        "url": f"{call.payloads.url}/git/blobs/{sha}",
        **call.payloads.encoded(sha),
    }


@route("POST git/blobs", "contents", 201)
def create_blob(call: Call) -> Json:
    text = call.body["content"]
    is_base64 = call.body.get("encoding") == "base64"
    content = decode_base64(text) if is_base64 else text.encode()
    sha = call.repo.git.add_blob(content)
    return {"sha": sha, "url": f"{call.payloads.url}/git/blobs/{sha}"}


def _find_tree(call: Call, name: str) -> str:
    """Return the hash of the tree that a hash, a ref or REF:PATH names, or refuse with a 404."""
    git = call.repo.git
    ref, _, path = name.partition(":")
    root = ref if ref in git.trees else call.repo.resolve(ref).tree
    entry = git.find(root, path.strip("/"))
    if entry is None or entry.type != "tree":
        raise not_found()
    return entry.sha


def _apply_entry(git: Objects, files: dict[str, str], entry: Json) -> None:
    """Change `files` as one entry of a new tree asks. With no content and no hash, it deletes."""
    path = entry["path"]
    sha = entry.get("sha")
    if not isinstance(entry["mode"], str):
        raise Refusal(422, "Must supply a valid tree.mode")
    if entry.get("content") is not None:
        files[path] = git.add_blob(entry["content"].encode())
    elif sha in git.trees:
        for inner_path, blob in git.files(sha).items():
            files[f"{path}/{inner_path}"] = blob
    elif sha in git.blobs:
        files[path] = sha
    elif sha is None and path in files:
        del files[path]
    else:
        raise Refusal(422, f"tree.sha {sha} is not a valid blob")
