"""Contents, commits, branches and git's own objects."""

import base64
import binascii
import posixpath
from collections.abc import Sequence

from ..git import Entry, FileChange
from ..payloads import Json
from ..state import Refusal, node_id, not_found, now
from .table import Call, route


def decoded(content: str) -> bytes:
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except (binascii.Error, ValueError):
        raise Refusal(422, "content is not valid Base64") from None


def as_diff(changes: Sequence[FileChange]) -> str:
    return "".join(change.as_diff() for change in changes)


def wants_diff(call: Call) -> bool:
    return "diff" in call.accept or "patch" in call.accept


@route("GET contents", "contents")
@route("GET contents/{path:path}", "contents")
def contents(call: Call, path: str = "") -> Json | list[Json] | bytes:
    git, ref = call.repo.git, call.query.get("ref") or call.repo.default_branch
    path = posixpath.normpath(f"/{path}").strip("/")
    if (entry := git.find(call.repo.resolve(ref).tree, path)) is None:
        raise not_found()
    if entry.type == "tree":
        inside = (Entry(posixpath.join(path, e.path), e.type, e.sha) for e in git.trees[entry.sha])
        listing = [call.show.content(each, ref) for each in inside]
        return (
            call.show.content(entry, ref) | {"entries": listing}
            if "object" in call.accept
            else listing
        )
    if "raw" in call.accept:
        return git.blobs[entry.sha]
    return call.show.content(entry, ref) | call.show.encoded(entry.sha)


@route("GET readme", "contents")
def readme(call: Call) -> object:
    names = call.repo.git.files(call.repo.resolve(call.query.get("ref")).tree)
    return contents(call, next((n for n in names if n.lower().startswith("readme")), "README.md"))


@route("GET /raw/{owner}/{name}/{rest:path}", "contents")
def raw_file(call: Call, rest: str) -> bytes:
    # Both a ref and a path can hold slashes.
    parts = rest.split("/")
    for split in range(1, len(parts)):
        try:
            files = call.repo.git.files(call.repo.resolve("/".join(parts[:split])).tree)
            return call.repo.git.blobs[files["/".join(parts[split:])]]
        except (Refusal, KeyError):
            continue
    raise not_found()


def _change_file(call: Call, path: str, content: bytes | None) -> Json:
    branch = (call.body.get("branch") or call.repo.default_branch).removeprefix("refs/heads/")
    files = call.repo.files_on(branch)
    if (current := files.pop(path, None)) and not call.body.get("sha"):
        raise Refusal(422, 'Invalid request.\n\n"sha" wasn\'t supplied.')
    if current and call.body["sha"] != current:
        raise Refusal(409, f"{path} does not match {call.body['sha']}")
    if content is not None:
        files[path] = call.repo.git.add_blob(content)
    elif current is None:
        raise not_found()
    commit = call.repo.commit(branch, files, call.body["message"], call.token)
    call.status = 200 if current else 201
    written = call.show.content(Entry(path, "blob", files[path]), branch) if path in files else None
    return {"content": written, "commit": call.show.git_commit(commit)}


@route("PUT contents/{path:path}", "contents")
def write_file(call: Call, path: str) -> Json:
    return _change_file(call, path, decoded(call.body["content"]))


@route("POST contents/{path:path}")
@route("PATCH contents/{path:path}")
@route("POST readme")
def no_such_method(call: Call, path: str = "") -> None:
    """`gh api -f` sends a POST unless told otherwise, and GitHub's answer is a plain 404."""
    raise not_found()


@route("DELETE contents/{path:path}", "contents")
def delete_file(call: Call, path: str) -> Json:
    return _change_file(call, path, None)


@route("GET commits", "contents")
def commits(call: Call) -> list[Json]:
    git, path = call.repo.git, call.query.get("path", "")
    return [
        call.show.commit(commit)
        for commit in call.page(git.history(call.repo.resolve(call.query.get("sha")).sha))
        if not path
        or any(
            c.path.startswith(path)
            for c in git.changes(next(iter(commit.parents), None), commit.sha)
        )
    ]


@route("GET commits/{ref:path}/status")
def status(call: Call, ref: str) -> Json:
    url = f"{call.show.url}/commits/{(sha := call.repo.resolve(ref).sha)}"
    links = {"repository": call.show.minimal_repo(), "commit_url": url, "url": f"{url}/status"}
    return {"state": "pending", "statuses": [], "sha": sha, "total_count": 0, **links}


@route("GET commits/{ref:path}/check-runs", "actions")
def check_runs(call: Call, ref: str) -> Json:
    runs = (run for run in call.repo.runs if run.commit is call.repo.resolve(ref))
    return call.counted("check_runs", map(call.show.check_run, runs))


@route("GET commits/{ref:path}", "contents")
def commit(call: Call, ref: str) -> Json | str:
    if ref.rpartition("/")[2] in ("check-suites", "statuses", "pulls", "comments"):
        raise NotImplementedError
    found = call.repo.resolve(ref)
    changes = call.repo.git.changes(next(iter(found.parents), None), found.sha)
    if wants_diff(call) or call.accept.endswith("sha"):
        return as_diff(changes) if wants_diff(call) else found.sha
    added, deleted = (sum(change.count(sign) for change in changes) for sign in "+-")
    return call.show.commit(found) | {
        "stats": {"total": added + deleted, "additions": added, "deletions": deleted},
        "files": [call.show.change(change, found.sha) for change in changes],
    }


@route("GET compare/{span:path}", "contents")
def compare(call: Call, span: str) -> Json | str:
    git, show = call.repo.git, call.show
    base, head = (
        call.repo.resolve(name.rpartition(":")[2]) for name in span.rpartition("...")[::2]
    )
    changes = git.changes(base.sha, head.sha)
    if wants_diff(call):
        return as_diff(changes)
    ahead, behind = git.ahead(base.sha, head.sha), git.ahead(head.sha, base.sha)
    page = f"{show.html}/compare/{span}"
    return {
        "url": f"{show.url}/compare/{span}",
        "html_url": page,
        "permalink_url": page,
        "diff_url": f"{page}.diff",
        "patch_url": f"{page}.patch",
        "base_commit": show.commit(base),
        "merge_base_commit": show.commit(git.merge_base(base.sha, head.sha) or base),
        "status": ("identical", "ahead", "behind", "diverged")[bool(ahead) + 2 * bool(behind)],
        "ahead_by": len(ahead),
        "behind_by": len(behind),
        "total_commits": len(ahead),
        "commits": [show.commit(each) for each in ahead],
        "files": [show.change(change, head.sha) for change in changes],
    }


@route("GET branches", "contents")
def branches(call: Call) -> list[Json]:
    return [
        {
            "name": name,
            "commit": {"sha": sha, "url": f"{call.show.url}/commits/{sha}"},
            "protected": False,
        }
        for name, sha in call.page(call.repo.branches.items())
    ]


@route("GET branches/{branch:path}", "contents")
def branch(call: Call, branch: str) -> Json:
    if branch not in call.repo.branches:
        raise Refusal(404, "Branch not found")
    url = f"{call.show.url}/branches/{branch}"
    return {
        "name": branch,
        "commit": call.show.commit(call.repo.resolve(branch)),
        "_links": {"self": url, "html": f"{call.show.html}/tree/{branch}"},
        "protected": False,
        "protection": {"enabled": False},
        "protection_url": f"{url}/protection",
    }


@route("GET git/ref/{ref:path}", "contents")
def get_ref(call: Call, ref: str) -> Json:
    if ref not in call.repo.all_refs():
        raise not_found()
    return call.show.ref(ref)


@route("GET git/matching-refs/{ref:path}", "contents")
def matching_refs(call: Call, ref: str) -> list[Json]:
    return [call.show.ref(name) for name in sorted(call.repo.all_refs()) if name.startswith(ref)]


@route("GET git/refs", "contents")
@route("GET git/refs/{ref:path}", "contents")
def refs(call: Call, ref: str = "") -> Json | list[Json]:
    return (ref not in call.repo.all_refs() and matching_refs(call, ref)) or get_ref(call, ref)


@route("POST git/refs", "contents", 201)
def create_ref(call: Call) -> Json:
    full_name = call.body["ref"]
    if not full_name.startswith("refs/") or full_name.count("/") < 2:
        raise Refusal(422, "Reference name must start with 'refs' and have at least two slashes.")
    if (ref := full_name.removeprefix("refs/")) in call.repo.refs:
        raise Refusal(422, "Reference already exists")
    call.repo.move_ref(ref, call.body["sha"], call.token)
    return call.show.ref(ref)


@route("PATCH git/refs/{ref:path}", "contents")
@route("POST git/refs/{ref:path}", "contents")
def update_ref(call: Call, ref: str) -> Json:
    sha, repo = call.body["sha"], call.repo
    if ref not in repo.refs:
        raise Refusal(422, "Reference does not exist")
    if (
        sha in repo.git.commits
        and repo.git.ahead(sha, repo.refs[ref])
        and not call.body.get("force")
    ):
        raise Refusal(422, "Update is not a fast forward")
    repo.move_ref(ref, sha, call.token)
    return call.show.ref(ref)


@route("DELETE git/refs/{ref:path}", "contents")
def delete_ref(call: Call, ref: str) -> None:
    if ref == f"heads/{call.repo.default_branch}" or not call.repo.refs.pop(ref, None):
        raise Refusal(422, "Reference does not exist, or is the default branch")


@route("GET git/commits/{sha}", "contents")
def git_commit(call: Call, sha: str) -> Json:
    return call.show.git_commit(call.repo.resolve(sha))


@route("POST git/commits", "contents", 201)
def create_commit(call: Call) -> Json:
    git, tree, parents = call.repo.git, call.body["tree"], call.body.get("parents") or []
    if not isinstance(parents, list):
        raise Refusal(422, "Invalid request.\n\nFor 'properties/parents', it is not an array.")
    if tree not in git.trees or not set(parents) <= set(git.commits):
        raise Refusal(422, "Tree or parent SHA does not exist")
    return call.show.git_commit(
        git.add_commit(tree, parents, call.body["message"], call.token.login, now())
    )


def _tree_sha(call: Call, name: str) -> str:
    ref, _, path = name.partition(":")
    root = ref if ref in call.repo.git.trees else call.repo.resolve(ref).tree
    if (entry := call.repo.git.find(root, path.strip("/"))) is None or entry.type != "tree":
        raise not_found()
    return entry.sha


@route("GET git/trees/{tree:path}", "contents")
def get_tree(call: Call, tree: str) -> Json:
    git, sha = call.repo.git, _tree_sha(call, tree)
    entries = git.walk(sha) if "recursive" in call.query else git.trees[sha]
    listed = list(map(call.show.tree_entry, entries))
    return {
        "sha": sha,
        "url": f"{call.show.url}/git/trees/{sha}",
        "tree": listed,
        "truncated": False,
    }


@route("POST git/trees", "contents", 201)
def create_tree(call: Call) -> Json:
    git, base = call.repo.git, call.body.get("base_tree")
    files = git.files(_tree_sha(call, base)) if base else {}
    for entry in call.body["tree"]:
        path, sha = entry["path"], entry.get("sha")
        if not isinstance(entry["mode"], str):
            raise Refusal(422, "Must supply a valid tree.mode")
        if entry.get("content") is not None:
            files[path] = git.add_blob(entry["content"].encode())
        elif sha in git.trees:
            files |= {f"{path}/{inner}": blob for inner, blob in git.files(sha).items()}
        elif sha in git.blobs:
            files[path] = sha
        elif sha is not None or not files.pop(path, None):
            raise Refusal(422, f"tree.sha {sha} is not a valid blob")
    return get_tree(call, git.add_tree(files))


@route("GET git/blobs/{sha}", "contents")
def get_blob(call: Call, sha: str) -> Json | bytes:
    if (content := call.repo.git.blobs.get(sha)) is None:
        raise not_found()
    facts = {"sha": sha, "node_id": node_id("B", sha), "size": len(content)}
    shown = facts | {"url": f"{call.show.url}/git/blobs/{sha}"} | call.show.encoded(sha)
    return content if "raw" in call.accept else shown


@route("POST git/blobs", "contents", 201)
def create_blob(call: Call) -> Json:
    text = call.body["content"]
    sha = call.repo.git.add_blob(
        decoded(text) if call.body.get("encoding") == "base64" else text.encode()
    )
    return {"sha": sha, "url": f"{call.show.url}/git/blobs/{sha}"}
