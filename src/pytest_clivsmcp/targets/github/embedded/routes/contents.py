"""Reading and writing files by their paths."""

import posixpath

from ..git import Entry
from ..payloads import Json
from ..state import Refusal, decode_base64, not_found
from .table import Call, route


@route("GET contents", "contents")
@route("GET contents/{path:path}", "contents")
def get_contents(call: Call, path: str = "") -> Json | list[Json] | bytes:
    """Return a file or list a folder, in the form that the Accept header asks for."""
    git = call.repo.git
    payloads = call.payloads
    ref = call.query.get("ref") or call.repo.default_branch
    path = posixpath.normpath(f"/{path}").strip("/")
    entry = git.find(call.repo.resolve(ref).tree, path)
    if entry is None:
        raise not_found()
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
    """Return the first file whose path starts with "readme", in any case."""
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
    """Make or replace a file."""
    return _commit_file(call, path, decode_base64(call.body["content"]))


@route("POST contents/{path:path}")
@route("PATCH contents/{path:path}")
@route("POST readme")
def refuse_wrong_method(call: Call, path: str = "") -> None:
    """Answer with a plain 404, as GitHub does. `gh api -f` sends a POST unless told otherwise."""
    raise not_found()


@route("DELETE contents/{path:path}", "contents")
def delete_file(call: Call, path: str) -> Json:
    """Delete a file."""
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
