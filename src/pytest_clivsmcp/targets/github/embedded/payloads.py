"""REST payloads at GitHub's full size, since their size is what an experiment measures."""

import base64
import re
import zlib
from typing import Any

from .git import Commit, Entry, FileChange, email
from .state import Comment, Event, Issue, Label, Repo, Run, Token, Workflow, World, node_id

API, WEB, RAW = "https://api.github.com", "https://github.com", "https://raw.githubusercontent.com"

Json = dict[str, Any]

_USER_LINKS = (
    "followers following{/other_user} gists{/gist_id} starred{/owner}{/repo} subscriptions "
    "organizations=orgs repos events{/privacy} received_events"
)
_REPO_LINKS = (
    "forks keys{/key_id} collaborators{/collaborator} teams hooks events assignees{/user} "
    "issue_events=issues/events{/number} branches{/branch} tags blobs=git/blobs{/sha} "
    "git_tags=git/tags{/sha} git_refs=git/refs{/sha} trees=git/trees{/sha} statuses/{sha} "
    "languages stargazers contributors subscribers subscription commits{/sha} comments{/number} "
    "git_commits=git/commits{/sha} issue_comment=issues/comments{/number} contents/{+path} "
    "compare/{base}...{head} merges archive={archive_format}{/ref} downloads issues{/number} "
    "pulls{/number} milestones{/number} notifications{?since,all,participating} labels{/name} "
    "releases{/id} deployments"
)
_REACTIONS = ("+1", "-1", "laugh", "hooray", "confused", "heart", "rocket", "eyes")
_LANGUAGES = {"py": "Python", "js": "JavaScript", "ts": "TypeScript", "go": "Go", "rs": "Rust"}


def _links(base: str, templates: str) -> Json:
    """Each template is a path, named by its first word, or NAME=PATH."""
    return {
        f"{re.split(r'[^a-z_]', template)[0]}_url": f"{base}/{template.rpartition('=')[2]}"
        for template in templates.split()
    }


def _all(value: object, names: str) -> Json:
    return dict.fromkeys(names.split(), value)


def user_id(login: str) -> int:
    return 100_000_000 + zlib.crc32(login.encode()) % 100_000_000


def user(world: World, login: str) -> Json:
    organisation = world.is_organisation(login)
    return {
        "login": login,
        "id": user_id(login),
        "node_id": node_id("O" if organisation else "U", login),
        "avatar_url": f"https://avatars.githubusercontent.com/u/{user_id(login)}?v=4",
        "gravatar_id": "",
        "url": f"{API}/users/{login}",
        "html_url": f"{WEB}/{login}",
        **_links(f"{API}/users/{login}", _USER_LINKS),
        "type": "Organization" if organisation else "User",
        "user_view_type": "public",
        "site_admin": False,
    }


def profile(world: World, login: str) -> Json:
    return {
        **user(world, login),
        **_all(None, "name company location email hireable bio twitter_username"),
        **_all(0, "public_repos public_gists followers following"),
        **_all("2020-01-01T00:00:00Z", "created_at updated_at"),
        "blog": "",
    }


def languages(repo: Repo) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for path, blob in repo.files_on(repo.default_branch).items():
        if language := _LANGUAGES.get(path.rpartition(".")[2]):
            sizes[language] = sizes.get(language, 0) + len(repo.git.blobs[blob])
    return sizes


class Payloads:
    """Of one repository, as one token sees it."""

    def __init__(self, world: World, repo: Repo, token: Token) -> None:
        self._world, self._repo, self._token = world, repo, token
        self.url, self.html = f"{API}/repos/{repo.full_name}", f"{WEB}/{repo.full_name}"

    def user(self, login: str) -> Json:
        return user(self._world, login)

    def minimal_repo(self) -> Json:
        repo = self._repo
        return {
            "id": repo.id,
            "node_id": node_id("R", repo.id),
            "name": repo.name,
            "full_name": repo.full_name,
            "private": repo.private,
            "owner": self.user(repo.owner),
            "html_url": self.html,
            "description": repo.description,
            "fork": False,
            "url": self.url,
            **_links(self.url, _REPO_LINKS),
        }

    def repo(self) -> Json:
        repo, token = self._repo, self._token
        return {
            **self.minimal_repo(),
            "created_at": repo.created_at,
            **_all(repo.updated_at, "updated_at pushed_at"),
            "git_url": f"git://github.com/{repo.full_name}.git",
            "ssh_url": f"git@github.com:{repo.full_name}.git",
            "clone_url": f"{self.html}.git",
            "svn_url": self.html,
            "homepage": repo.homepage,
            "language": next(iter(languages(repo)), None),
            **_all(0, "size stargazers_count watchers_count forks_count forks watchers"),
            **_all(True, "has_issues has_projects has_downloads has_wiki"),
            **_all(False, "has_pages has_discussions archived disabled allow_forking is_template"),
            **_all(None, "mirror_url license"),
            **_all(sum(i.state == "open" for i in repo.issues), "open_issues_count open_issues"),
            "web_commit_signoff_required": False,
            "topics": repo.topics,
            "visibility": "private" if repo.private else "public",
            "default_branch": repo.default_branch,
            "permissions": {
                **_all(token.can("administration", "write"), "admin maintain"),
                **_all(token.can("contents", "write"), "push triage"),
                "pull": True,
            },
        }

    def full_repo(self) -> Json:
        in_organisation = self._world.is_organisation(self._repo.owner)
        return {
            **self.repo(),
            "temp_clone_token": "",
            **_all(True, "allow_squash_merge allow_merge_commit allow_rebase_merge"),
            **_all(False, "allow_auto_merge delete_branch_on_merge allow_update_branch"),
            "use_squash_pr_title_as_default": False,
            "squash_merge_commit_message": "COMMIT_MESSAGES",
            "squash_merge_commit_title": "COMMIT_OR_PR_TITLE",
            "merge_commit_message": "PR_TITLE",
            "merge_commit_title": "MERGE_MESSAGE",
            "custom_properties": {},
            **({"organization": self.user(self._repo.owner)} if in_organisation else {}),
            **_all(0, "network_count subscribers_count"),
        }

    def label(self, label: Label) -> Json:
        return {
            "id": label.id,
            "node_id": node_id("LA", label.id),
            "url": f"{self.url}/labels/{label.name.replace(' ', '%20')}",
            **{key: getattr(label, key) for key in ("name", "color", "default", "description")},
            **_all(None, "archived_at archived_by"),
        }

    def _written(self, thing: Issue | Comment, kind: str) -> Json:
        return {
            "id": thing.id,
            "node_id": node_id(kind, thing.id),
            "user": self.user(thing.author),
            "body": thing.body,
            "created_at": thing.created_at,
            "updated_at": thing.updated_at,
            "author_association": "MEMBER",
        }

    def _reactions(self, url: str) -> Json:
        counts = dict.fromkeys(("total_count", *_REACTIONS), 0)
        return {
            "reactions": {"url": f"{url}/reactions", **counts},
            "performed_via_github_app": None,
        }

    def page_of(self, issue: Issue) -> str:
        return f"{self.html}/{'pull' if issue.pull else 'issues'}/{issue.number}"

    def _issue_or_pull(self, issue: Issue) -> Json:
        assignees = [self.user(login) for login in issue.assignees]
        return {
            "html_url": self.page_of(issue),
            "comments_url": f"{self.url}/issues/{issue.number}/comments",
            **{key: getattr(issue, key) for key in ("number", "title", "state", "closed_at")},
            **self._written(issue, "PR" if issue.pull else "I"),
            "labels": [self.label(label) for label in issue.labels],
            "locked": False,
            "assignee": next(iter(assignees), None),
            "assignees": assignees,
            **_all(None, "milestone active_lock_reason"),
        }

    def _pull_links(self, issue: Issue) -> Json:
        assert issue.pull
        return {
            "url": f"{self.url}/pulls/{issue.number}",
            "html_url": (page := self.page_of(issue)),
            "diff_url": f"{page}.diff",
            "patch_url": f"{page}.patch",
            "merged_at": issue.closed_at if issue.pull.merge_commit else None,
        }

    def issue(self, issue: Issue) -> Json:
        url = f"{self.url}/issues/{issue.number}"
        closers = [event.actor for event in issue.events if event.kind == "closed"]
        return {
            "url": url,
            "repository_url": self.url,
            **_links(url, "labels{/name} events timeline"),
            **self._issue_or_pull(issue),
            "comments": len(issue.comments),
            "type": None,
            "sub_issues_summary": _all(0, "total completed percent_completed"),
            "issue_dependencies_summary": _all(
                0, "blocked_by total_blocked_by blocking total_blocking"
            ),
            **(
                {"draft": issue.pull.draft, "pull_request": self._pull_links(issue)}
                if issue.pull
                else {}
            ),
            "closed_by": self.user(closers[-1]) if issue.closed_at else None,
            **self._reactions(url),
            "state_reason": issue.state_reason,
        }

    def comment(self, issue: Issue, comment: Comment) -> Json:
        return {
            "url": (url := f"{self.url}/issues/comments/{comment.id}"),
            "html_url": f"{self.page_of(issue)}#issuecomment-{comment.id}",
            "issue_url": f"{self.url}/issues/{issue.number}",
            **self._written(comment, "IC"),
            **self._reactions(url),
        }

    def event(self, event: Event) -> Json:
        label = event.label
        return {
            "id": event.id,
            "node_id": node_id("E", event.id),
            "url": f"{self.url}/issues/events/{event.id}",
            "actor": self.user(event.actor),
            "event": event.kind,
            "created_at": event.created_at,
            **({"label": {"name": label.name, "color": label.color}} if label else {}),
            **_all(None, "commit_id commit_url performed_via_github_app"),
        }

    def listed_pull(self, issue: Issue) -> Json:
        pull = issue.pull
        assert pull
        base, head = self._repo.ends(issue)
        url, owner = f"{self.url}/pulls/{issue.number}", self._repo.owner
        links = {
            "issue": f"{self.url}/issues/{issue.number}",
            "comments": f"{self.url}/issues/{issue.number}/comments",
            "review_comments": f"{url}/comments",
            "review_comment": f"{self.url}/pulls/comments{{/number}}",
            "commits": f"{url}/commits",
            "statuses": f"{self.url}/statuses/{head}",
        }
        everywhere = {"self": url, "html": self.page_of(issue), **links}
        shared = {"user": self.user(owner), "repo": self.repo()}
        return {
            **self._pull_links(issue),
            **self._issue_or_pull(issue),
            **{f"{name}_url": link for name, link in links.items()},
            "merge_commit_sha": pull.merge_commit,
            **_all([], "requested_reviewers requested_teams"),
            "draft": pull.draft,
            "head": {"label": f"{owner}:{pull.head}", "ref": pull.head, "sha": head, **shared},
            "base": {"label": f"{owner}:{pull.base}", "ref": pull.base, "sha": base, **shared},
            "_links": {name: {"href": link} for name, link in everywhere.items()},
            "auto_merge": None,
        }

    def pull(self, issue: Issue) -> Json:
        pull = issue.pull
        assert pull
        changes = self._repo.changes(issue)
        return {
            **self.listed_pull(issue),
            "merged": pull.merge_commit is not None,
            **_all(None if issue.closed_at else True, "mergeable rebaseable"),
            "mergeable_state": "unknown" if issue.closed_at else "clean",
            "merged_by": self.issue(issue)["closed_by"] if pull.merge_commit else None,
            "comments": len(issue.comments),
            "review_comments": 0,
            "maintainer_can_modify": False,
            "commits": len(self._repo.git.ahead(*self._repo.ends(issue))),
            "additions": sum(change.count("+") for change in changes),
            "deletions": sum(change.count("-") for change in changes),
            "changed_files": len(changes),
        }

    def change(self, change: FileChange, commit: str) -> Json:
        return {
            "sha": change.after or change.before,
            "filename": change.path,
            "status": change.status,
            "additions": change.count("+"),
            "deletions": change.count("-"),
            "changes": change.count("+") + change.count("-"),
            "blob_url": f"{self.html}/blob/{commit}/{change.path}",
            "raw_url": f"{self.html}/raw/{commit}/{change.path}",
            "contents_url": f"{self.url}/contents/{change.path}?ref={commit}",
            "patch": change.patch,
        }

    def _commit_links(self, sha: str, api: str) -> Json:
        return {
            "sha": sha,
            "url": f"{self.url}/{api}/{sha}",
            "html_url": f"{self.html}/commit/{sha}",
        }

    def _commit_facts(self, commit: Commit) -> Json:
        signer = {"name": commit.author, "email": email(commit.author), "date": commit.date}
        unsigned = _all(None, "signature payload verified_at")
        return {
            **_all(signer, "author committer"),
            "tree": {"sha": commit.tree, "url": f"{self.url}/git/trees/{commit.tree}"},
            "message": commit.message,
            "url": f"{self.url}/git/commits/{commit.sha}",
            "verification": {"verified": False, "reason": "unsigned", **unsigned},
        }

    def git_commit(self, commit: Commit) -> Json:
        return {
            **self._commit_links(commit.sha, "git/commits"),
            "node_id": node_id("C", commit.sha),
            **self._commit_facts(commit),
            "parents": [self._commit_links(sha, "git/commits") for sha in commit.parents],
        }

    def commit(self, commit: Commit) -> Json:
        return {
            **self._commit_links(commit.sha, "commits"),
            "node_id": node_id("C", commit.sha),
            "commit": self._commit_facts(commit) | {"comment_count": 0},
            "comments_url": f"{self.url}/commits/{commit.sha}/comments",
            **_all(self.user(commit.author), "author committer"),
            "parents": [self._commit_links(sha, "commits") for sha in commit.parents],
        }

    def ref(self, name: str) -> Json:
        sha = self._repo.all_refs()[name]
        return {
            "ref": f"refs/{name}",
            "node_id": node_id("REF", (self._repo.id, name)),
            "url": f"{self.url}/git/refs/{name}",
            "object": {"sha": sha, "type": "commit", "url": f"{self.url}/git/commits/{sha}"},
        }

    def tree_entry(self, entry: Entry) -> Json:
        size = {"size": len(self._repo.git.blobs[entry.sha])} if entry.type == "blob" else {}
        url = f"{self.url}/git/{entry.type}s/{entry.sha}"
        return {
            "path": entry.path,
            "mode": entry.mode,
            "type": entry.type,
            "sha": entry.sha,
            **size,
            "url": url,
        }

    def encoded(self, blob: str) -> Json:
        text = base64.b64encode(self._repo.git.blobs[blob]).decode()
        lines = "".join(f"{text[start : start + 60]}\n" for start in range(0, len(text), 60))
        return {"content": lines, "encoding": "base64"}

    def content(self, entry: Entry, ref: str) -> Json:
        links = {
            "self": f"{self.url}/contents/{entry.path}?ref={ref}",
            "git": f"{self.url}/git/{entry.type}s/{entry.sha}",
            "html": f"{self.html}/{entry.type}/{ref}/{entry.path}",
        }
        # A private repository's download link is signed.
        download = f"{RAW}/{self._repo.full_name}/{ref}/{entry.path}?token={entry.sha[:29].upper()}"
        return {
            "name": entry.path.rpartition("/")[2],
            "path": entry.path,
            "sha": entry.sha,
            "size": len(self._repo.git.blobs.get(entry.sha, b"")),
            "url": links["self"],
            "html_url": links["html"],
            "git_url": links["git"],
            "download_url": download if entry.type == "blob" else None,
            "type": "file" if entry.type == "blob" else "dir",
            "_links": links,
        }

    def workflow(self, workflow: Workflow) -> Json:
        return {
            "id": workflow.id,
            "node_id": node_id("W", workflow.id),
            **{key: getattr(workflow, key) for key in ("name", "path", "created_at", "updated_at")},
            "state": "active",
            "url": f"{self.url}/actions/workflows/{workflow.id}",
            "html_url": f"{self.html}/blob/{self._repo.default_branch}/{workflow.path}",
            "badge_url": f"{self.html}/workflows/{workflow.name}/badge.svg",
        }

    def _run_facts(self, run: Run) -> Json:
        return {
            "id": run.id,
            "head_branch": run.branch,
            "head_sha": run.commit.sha,
            "status": "completed",
            "conclusion": run.conclusion,
            "created_at": run.created_at,
            "run_attempt": 1,
        }

    def run(self, run: Run) -> Json:
        url, commit = f"{self.url}/actions/runs/{run.id}", run.commit
        signer = {"name": commit.author, "email": email(commit.author)}
        return {
            **self._run_facts(run),
            "name": run.workflow.name,
            "node_id": node_id("WFR", run.id),
            "path": run.workflow.path,
            "display_title": commit.message.partition("\n")[0],
            "run_number": run.number,
            "event": "push",
            "workflow_id": run.workflow.id,
            "check_suite_id": run.id,
            "check_suite_node_id": node_id("CS", run.id),
            "url": url,
            "html_url": f"{self.html}/actions/runs/{run.id}",
            **_all([], "pull_requests referenced_workflows"),
            **_all(run.created_at, "updated_at run_started_at"),
            **_all(self.user(commit.author), "actor triggering_actor"),
            **_links(url, "jobs logs artifacts cancel rerun"),
            "check_suite_url": f"{self.url}/check-suites/{run.id}",
            "previous_attempt_url": None,
            "workflow_url": f"{self.url}/actions/workflows/{run.workflow.id}",
            "head_commit": {
                "id": commit.sha,
                "tree_id": commit.tree,
                "message": commit.message,
                "timestamp": commit.date,
                **_all(signer, "author committer"),
            },
            **_all(self.minimal_repo(), "repository head_repository"),
        }

    def job(self, run: Run) -> Json:
        """A run has one job, which shares its id."""
        times = _all(run.created_at, "started_at completed_at")
        names = ["Set up job", *(f"Run {command}" for command in run.commands), "Complete job"]
        outcomes = ["success"] * (len(names) - 2) + [run.conclusion, "success"]
        return {
            **self._run_facts(run),
            **times,
            "run_id": run.id,
            "workflow_name": run.workflow.name,
            "run_url": f"{self.url}/actions/runs/{run.id}",
            "node_id": node_id("CR", run.id),
            "url": f"{self.url}/actions/jobs/{run.id}",
            "html_url": f"{self.html}/actions/runs/{run.id}/job/{run.id}",
            "name": run.job,
            "steps": [
                {
                    "name": name,
                    "status": "completed",
                    "conclusion": outcome,
                    "number": number,
                    **times,
                }
                for number, (name, outcome) in enumerate(zip(names, outcomes, strict=True), 1)
            ],
            "check_run_url": f"{self.url}/check-runs/{run.id}",
            "labels": ["ubuntu-latest"],
            **_all(1_000_000_001, "runner_id runner_group_id"),
            **_all("GitHub Actions", "runner_name runner_group_name"),
        }

    def check_run(self, run: Run) -> Json:
        job = self.job(run)
        shared = "id name node_id head_sha html_url status conclusion started_at completed_at"
        annotations = {
            "annotations_count": 0,
            "annotations_url": f"{job['check_run_url']}/annotations",
        }
        return {
            **{key: job[key] for key in shared.split()},
            "external_id": "",
            "url": job["check_run_url"],
            "details_url": job["html_url"],
            "output": _all(None, "title summary text") | annotations,
            "check_suite": {"id": run.id},
            "app": None,
            "pull_requests": [],
        }
