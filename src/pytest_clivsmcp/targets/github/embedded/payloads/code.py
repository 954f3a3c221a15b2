"""The payloads of commits, refs, trees and files."""

import base64

from ..git import Commit, Entry, FileChange, email
from ..state import node_id
from .repos import RAW, Json, RepoPayloads

_BASE64_LINE_LENGTH = 60


class CodePayloads(RepoPayloads):
    """Writes the payloads of what one repository keeps in git."""

    def change(self, change: FileChange, commit_sha: str) -> Json:
        """Return a changed file, with links to it as it is in a commit."""
        return {
            "sha": change.after or change.before,
            "filename": change.path,
            "status": change.status,
            "additions": change.additions,
            "deletions": change.deletions,
            "changes": change.additions + change.deletions,
            "blob_url": f"{self.html_url}/blob/{commit_sha}/{change.path}",
            "raw_url": f"{self.html_url}/raw/{commit_sha}/{change.path}",
            "contents_url": f"{self.url}/contents/{change.path}?ref={commit_sha}",
            "patch": change.patch,
        }

    def git_commit(self, commit: Commit) -> Json:
        """Return a commit as the routes under git/ give it."""
        return {
            **self._commit_links(commit.sha, "git/commits"),
            "node_id": node_id("C", commit.sha),
            **self._commit_fields(commit),
            "parents": [self._commit_links(sha, "git/commits") for sha in commit.parents],
        }

    def commit(self, commit: Commit) -> Json:
        """Return a commit with its author's account, as the other routes give it."""
        author = self.user(commit.author)
        return {
            **self._commit_links(commit.sha, "commits"),
            "node_id": node_id("C", commit.sha),
            "commit": self._commit_fields(commit) | {"comment_count": 0},
            "comments_url": f"{self.url}/commits/{commit.sha}/comments",
            "author": author,
            "committer": author,
            "parents": [self._commit_links(sha, "commits") for sha in commit.parents],
        }

    def ref(self, name: str) -> Json:
        """Return a ref, given a name such as "heads/main"."""
        sha = self._repo.all_refs()[name]
        return {
            "ref": f"refs/{name}",
            "node_id": node_id("REF", (self._repo.id, name)),
            "url": f"{self.url}/git/refs/{name}",
            "object": {"sha": sha, "type": "commit", "url": f"{self.url}/git/commits/{sha}"},
        }

    def tree_entry(self, entry: Entry) -> Json:
        """Return a file or folder as a tree lists it."""
        payload: Json = {
            "path": entry.path,
            "mode": entry.mode,
            "type": entry.type,
            "sha": entry.sha,
        }
        if entry.type == "blob":
            payload["size"] = len(self._repo.git.blobs[entry.sha])
        payload["url"] = f"{self.url}/git/{entry.type}s/{entry.sha}"
        return payload

    def encoded(self, blob: str) -> Json:
        """Return the fields that hold a blob's content, in lines of Base64."""
        text = base64.b64encode(self._repo.git.blobs[blob]).decode()
        starts = range(0, len(text), _BASE64_LINE_LENGTH)
        lines = [text[start : start + _BASE64_LINE_LENGTH] + "\n" for start in starts]
        return {"content": "".join(lines), "encoding": "base64"}

    def content(self, entry: Entry, ref: str) -> Json:
        """Return a file or folder as the routes under contents/ describe it."""
        links = {
            "self": f"{self.url}/contents/{entry.path}?ref={ref}",
            "git": f"{self.url}/git/{entry.type}s/{entry.sha}",
            "html": f"{self.html_url}/{entry.type}/{ref}/{entry.path}",
        }
        is_file = entry.type == "blob"
        download_url = None
        if is_file:
            # A private repository's download link is signed.
            signature = entry.sha[:29].upper()
            download_url = f"{RAW}/{self._repo.full_name}/{ref}/{entry.path}?token={signature}"
        return {
            "name": entry.name,
            "path": entry.path,
            "sha": entry.sha,
            "size": len(self._repo.git.blobs.get(entry.sha, b"")),
            "url": links["self"],
            "html_url": links["html"],
            "git_url": links["git"],
            "download_url": download_url,
            "type": "file" if is_file else "dir",
            "_links": links,
        }

    def _commit_links(self, sha: str, api_path: str) -> Json:
        """Return a commit's hash and addresses. `api_path` is "commits" or "git/commits"."""
        return {
            "sha": sha,
            "url": f"{self.url}/{api_path}/{sha}",
            "html_url": f"{self.html_url}/commit/{sha}",
        }

    def _commit_fields(self, commit: Commit) -> Json:
        """Return the fields that both forms of a commit have."""
        author = {"name": commit.author, "email": email(commit.author), "date": commit.date}
        return {
            "author": author,
            "committer": author,
            "tree": {"sha": commit.tree, "url": f"{self.url}/git/trees/{commit.tree}"},
            "message": commit.message,
            "url": f"{self.url}/git/commits/{commit.sha}",
            "verification": {
                "verified": False,
                "reason": "unsigned",
                "signature": None,
                "payload": None,
                "verified_at": None,
            },
        }
