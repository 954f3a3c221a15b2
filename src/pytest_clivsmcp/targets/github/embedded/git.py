"""Git's objects, in memory, with git's own hashes."""

import difflib
import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

# A tree, flattened: each file's path and the hash of its blob.
Files = Mapping[str, str]

_NO_BLOB = "0000000"
_FOLDER_MODE = "040000"
_PLAIN_MODE = "100644"


@dataclass(frozen=True)
class Commit:
    """A commit. `tree` and `parents` are hashes, and `author` is a login."""

    sha: str
    tree: str
    parents: list[str]
    message: str
    author: str
    date: str


@dataclass(frozen=True)
class Entry:
    """A file or folder in a tree. `type` is "blob" or "tree"."""

    path: str
    type: str
    sha: str
    mode: str = _FOLDER_MODE

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def inside(self, folder: str) -> "Entry":
        """Return this entry with a folder's path put before its own."""
        return replace(self, path=posixpath.join(folder, self.path))


@dataclass(frozen=True)
class FileChange:
    """A change to one file. `before` and `after` are blobs' hashes, or None for no file."""

    path: str
    before: str | None
    after: str | None
    patch: str

    @property
    def status(self) -> str:
        if not self.before:
            return "added"
        return "modified" if self.after else "removed"

    @property
    def additions(self) -> int:
        return sum(line.startswith("+") for line in self.patch.splitlines())

    @property
    def deletions(self) -> int:
        return sum(line.startswith("-") for line in self.patch.splitlines())

    def as_diff(self) -> str:
        """Return the change as `git diff` prints it."""
        old_blob = (self.before or _NO_BLOB)[:7]
        new_blob = (self.after or _NO_BLOB)[:7]
        index = f"index {old_blob}..{new_blob}"
        lines = [f"diff --git a/{self.path} b/{self.path}"]
        if self.status == "added":
            lines += ["new file mode 100644", index]
        elif self.status == "removed":
            lines += ["deleted file mode 100644", index]
        else:
            lines.append(f"{index} 100644")
        old_path = f"a/{self.path}" if self.before else "/dev/null"
        new_path = f"b/{self.path}" if self.after else "/dev/null"
        lines += [f"--- {old_path}", f"+++ {new_path}", self.patch]
        return "\n".join(lines) + "\n"


class Objects:
    """One repository's blobs, trees and commits, by their hashes."""

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        self.commits: dict[str, Commit] = {}  # oldest first
        self.trees: dict[str, list[Entry]] = {}

    def add_blob(self, content: bytes) -> str:
        sha = _hash("blob", content)
        self.blobs[sha] = content
        return sha

    def add_tree(self, files: Files, modes: Mapping[str, str], prefix: str = "") -> str:
        """Store a tree for each folder that these files are in, and return the top one's hash.

        `modes` is by whole path, and `prefix` is this tree's. Any other file is a plain one.
        """
        folders: dict[str, dict[str, str]] = {}
        entries = []
        for path, blob in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders.setdefault(name, {})[rest] = blob
            else:
                entries.append(Entry(name, "blob", blob, modes.get(prefix + name, _PLAIN_MODE)))
        for name, files_inside in folders.items():
            inner_tree = self.add_tree(files_inside, modes, f"{prefix}{name}/")
            entries.append(Entry(name, "tree", inner_tree))
        # Git sorts a folder as if its name ended with a slash.
        entries.sort(key=lambda entry: f"{entry.path}/" if entry.type == "tree" else entry.path)
        rows = []
        for entry in entries:
            heading = f"{entry.mode.lstrip('0')} {entry.path}\0"
            rows.append(heading.encode() + bytes.fromhex(entry.sha))
        sha = _hash("tree", b"".join(rows))
        self.trees[sha] = entries
        return sha

    def add_commit(
        self, tree: str, parents: list[str], message: str, author: str, date: str
    ) -> Commit:
        """Store a commit and return it. If the same one is stored already, return that."""
        timestamp = int(datetime.fromisoformat(date).timestamp())
        signature = f"{author} <{email(author)}> {timestamp} +0000"
        lines = [f"tree {tree}"]
        lines += [f"parent {parent}" for parent in parents]
        lines += [f"author {signature}", f"committer {signature}", "", message]
        sha = _hash("commit", "\n".join(lines).encode())
        return self.commits.setdefault(sha, Commit(sha, tree, parents, message, author, date))

    def walk(self, tree: str, prefix: str = "") -> Iterator[Entry]:
        """Yield every file and folder under a tree, with its whole path."""
        for entry in self.trees[tree]:
            yield replace(entry, path=prefix + entry.path)
            if entry.type == "tree":
                yield from self.walk(entry.sha, f"{prefix}{entry.path}/")

    def files(self, tree: str) -> dict[str, str]:
        """Return the path and blob of every file under a tree."""
        return {entry.path: entry.sha for entry in self.walk(tree) if entry.type == "blob"}

    def modes(self, tree: str) -> dict[str, str]:
        return {entry.path: entry.mode for entry in self.walk(tree) if entry.type == "blob"}

    def find(self, tree: str, path: str) -> Entry | None:
        """Return the file or folder at a path, if there is one. The empty path is the tree."""
        if not path:
            return Entry("", "tree", tree)
        return next((entry for entry in self.walk(tree) if entry.path == path), None)

    def history(self, sha: str) -> list[Commit]:
        """Return a commit and all its ancestors, newest first."""
        reached = set()
        to_visit = [sha]
        while to_visit:
            current = to_visit.pop()
            if current not in reached:
                reached.add(current)
                to_visit += self.commits[current].parents
        return [commit for commit in reversed(self.commits.values()) if commit.sha in reached]

    def ahead(self, base: str, head: str) -> list[Commit]:
        """Return the commits that `head` has and `base` lacks, oldest first."""
        in_base = {commit.sha for commit in self.history(base)}
        return [commit for commit in reversed(self.history(head)) if commit.sha not in in_base]

    def merge_base(self, base: str, head: str) -> Commit | None:
        """Return the newest commit that both have, if they share any."""
        in_base = {commit.sha for commit in self.history(base)}
        return next((commit for commit in self.history(head) if commit.sha in in_base), None)

    def changes(self, base: str | None, head: str) -> list[FileChange]:
        """Return what `head` has changed since it left `base`. With no base, every file is new."""
        fork = self.merge_base(base, head) if base else None
        old_files = self.files(fork.tree) if fork else {}
        new_files = self.files(self.commits[head].tree)
        changes = []
        for path in sorted(old_files | new_files):
            before = old_files.get(path)
            after = new_files.get(path)
            if before != after:
                changes.append(FileChange(path, before, after, self._patch(before, after)))
        return changes

    def changes_in(self, commit: Commit) -> list[FileChange]:
        """Return what a commit changed from its first parent."""
        parent = commit.parents[0] if commit.parents else None
        return self.changes(parent, commit.sha)

    def text(self, blob: str | None) -> str:
        return self.blobs[blob].decode(errors="replace") if blob else ""

    def _patch(self, before: str | None, after: str | None) -> str:
        """Return the hunks of a unified diff between two blobs, with no final newline."""
        old_lines = self.text(before).splitlines(keepends=True)
        new_lines = self.text(after).splitlines(keepends=True)
        diff = list(difflib.unified_diff(old_lines, new_lines))
        pieces = []
        for line in diff[2:]:  # the first two lines name the files
            pieces.append(line)
            if not line.endswith("\n"):
                pieces.append("\n\\ No newline at end of file\n")
        return "".join(pieces).removesuffix("\n")


def as_diff(changes: Iterable[FileChange]) -> str:
    return "".join(change.as_diff() for change in changes)


def email(login: str) -> str:
    return f"{login}@users.noreply.github.com"


def _hash(kind: str, content: bytes) -> str:
    header = f"{kind} {len(content)}\0"
    return hashlib.sha1(header.encode() + content).hexdigest()
