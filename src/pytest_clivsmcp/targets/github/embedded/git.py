"""Git's objects, in memory, with git's own hashes."""

import difflib
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

# A tree, flattened: each file's path and the hash of its blob.
Files = Mapping[str, str]


@dataclass(frozen=True)
class Commit:
    sha: str
    tree: str
    parents: list[str]
    message: str
    author: str
    date: str


@dataclass(frozen=True)
class Entry:
    path: str
    type: str
    sha: str

    @property
    def mode(self) -> str:
        return "040000" if self.type == "tree" else "100644"


@dataclass(frozen=True)
class FileChange:
    path: str
    before: str | None
    after: str | None
    patch: str

    @property
    def status(self) -> str:
        return "added" if not self.before else "modified" if self.after else "removed"

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.patch.splitlines())

    def as_diff(self) -> str:
        old, new = (sha[:7] if sha else "0" * 7 for sha in (self.before, self.after))
        mode = {"added": "new file mode 100644\n", "removed": "deleted file mode 100644\n"}
        return (
            f"diff --git a/{self.path} b/{self.path}\n{mode.get(self.status, '')}"
            f"index {old}..{new}{' 100644' * (self.status == 'modified')}\n"
            f"--- {f'a/{self.path}' if self.before else '/dev/null'}\n"
            f"+++ {f'b/{self.path}' if self.after else '/dev/null'}\n{self.patch}\n"
        )


def _hash(kind: str, content: bytes) -> str:
    return hashlib.sha1(f"{kind} {len(content)}\0".encode() + content).hexdigest()


class Objects:
    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        self.commits: dict[str, Commit] = {}
        self.trees: dict[str, list[Entry]] = {}

    def add_blob(self, content: bytes) -> str:
        self.blobs[sha := _hash("blob", content)] = content
        return sha

    def add_tree(self, files: Files) -> str:
        folders: dict[str, dict[str, str]] = {}
        entries = []
        for path, blob in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders.setdefault(name, {})[rest] = blob
            else:
                entries.append(Entry(name, "blob", blob))
        entries += [Entry(name, "tree", self.add_tree(inner)) for name, inner in folders.items()]
        entries.sort(key=lambda entry: entry.path + "/" * (entry.type == "tree"))
        rows = (f"{e.mode.lstrip('0')} {e.path}\0".encode() + bytes.fromhex(e.sha) for e in entries)
        self.trees[sha := _hash("tree", b"".join(rows))] = entries
        return sha

    def add_commit(
        self, tree: str, parents: list[str], message: str, author: str, date: str
    ) -> Commit:
        signed = f"{author} <{email(author)}> {int(datetime.fromisoformat(date).timestamp())} +0000"
        lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        text = "\n".join([*lines, f"author {signed}", f"committer {signed}", "", message])
        commit = Commit(_hash("commit", text.encode()), tree, parents, message, author, date)
        return self.commits.setdefault(commit.sha, commit)

    def walk(self, tree: str, prefix: str = "") -> Iterator[Entry]:
        for entry in self.trees[tree]:
            yield Entry(prefix + entry.path, entry.type, entry.sha)
            if entry.type == "tree":
                yield from self.walk(entry.sha, f"{prefix}{entry.path}/")

    def files(self, tree: str) -> dict[str, str]:
        return {entry.path: entry.sha for entry in self.walk(tree) if entry.type == "blob"}

    def find(self, tree: str, path: str) -> Entry | None:
        found = (entry for entry in self.walk(tree) if entry.path == path)
        return next(found, None) if path else Entry("", "tree", tree)

    def history(self, sha: str) -> list[Commit]:
        """Newest first."""
        reached, waiting = set(), [sha]
        while waiting:
            if (each := waiting.pop()) not in reached:
                reached.add(each)
                waiting += self.commits[each].parents
        return [commit for commit in reversed(self.commits.values()) if commit.sha in reached]

    def ahead(self, base: str, head: str) -> list[Commit]:
        """The commits that `head` has and `base` lacks, oldest first."""
        known = {commit.sha for commit in self.history(base)}
        return [commit for commit in reversed(self.history(head)) if commit.sha not in known]

    def merge_base(self, base: str, head: str) -> Commit | None:
        known = {commit.sha for commit in self.history(base)}
        return next((commit for commit in self.history(head) if commit.sha in known), None)

    def changes(self, base: str | None, head: str) -> list[FileChange]:
        """What `head` has changed since it left `base`."""
        fork = self.merge_base(base, head) if base else None
        old, new = self.files(fork.tree) if fork else {}, self.files(self.commits[head].tree)
        return [
            FileChange(
                path, old.get(path), new.get(path), self._patch(old.get(path), new.get(path))
            )
            for path in sorted(old | new)
            if old.get(path) != new.get(path)
        ]

    def text(self, blob: str | None) -> str:
        return self.blobs[blob].decode(errors="replace") if blob else ""

    def _patch(self, before: str | None, after: str | None) -> str:
        old, new = (self.text(blob).splitlines(keepends=True) for blob in (before, after))
        lines = list(difflib.unified_diff(old, new))[2:]
        unended = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + unended for line in lines)[:-1]


def email(login: str) -> str:
    return f"{login}@users.noreply.github.com"
