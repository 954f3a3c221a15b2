"""Git's own objects: the refs, commits, trees and blobs under git/."""

from ..git import Objects
from ..payloads import Json
from ..state import Refusal, decode_base64, node_id, not_found, now
from .table import Call, route


@route("GET git/ref/{ref:path}", "contents")
def get_ref(call: Call, ref: str) -> Json:
    """Return the ref with exactly this name."""
    if ref not in call.repo.all_refs():
        raise not_found()
    return call.payloads.ref(ref)


@route("GET git/matching-refs/{ref:path}", "contents")
def list_matching_refs(call: Call, ref: str) -> list[Json]:
    """List the refs whose names start with this one."""
    names = sorted(call.repo.all_refs())
    return [call.payloads.ref(name) for name in names if name.startswith(ref)]


@route("GET git/refs", "contents")
@route("GET git/refs/{ref:path}", "contents")
def get_ref_or_matching(call: Call, ref: str = "") -> Json | list[Json]:
    """Return the ref with this name, or else list those whose names start with it."""
    if ref in call.repo.all_refs():
        return call.payloads.ref(ref)
    matching = list_matching_refs(call, ref)
    if not matching:
        raise not_found()
    return matching


@route("POST git/refs", "contents", 201)
def create_ref(call: Call) -> Json:
    """Make a branch or tag."""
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
    """Delete a branch or tag."""
    if ref == f"heads/{call.repo.default_branch}" or ref not in call.repo.refs:
        raise Refusal(422, "Reference does not exist, or is the default branch")
    del call.repo.refs[ref]


@route("GET git/commits/{sha}", "contents")
def get_commit(call: Call, sha: str) -> Json:
    """Return a commit."""
    return call.payloads.git_commit(call.repo.resolve(sha))


@route("POST git/commits", "contents", 201)
def create_commit(call: Call) -> Json:
    """Store a commit, without moving any ref."""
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
    """List a tree's entries, and with `recursive` those of the trees under it."""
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
    """Return a blob, in Base64 or as it is."""
    content = call.repo.git.blobs.get(sha)
    if content is None:
        raise not_found()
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
    """Store a blob."""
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
