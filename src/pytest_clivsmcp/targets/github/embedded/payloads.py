"""The REST API's replies, at GitHub's full size, since an experiment measures their size."""

import base64
import re
import zlib
from typing import Any

from .git import Commit, Entry, FileChange, email
from .state import Comment, Event, Issue, Label, Repo, Run, Token, Workflow, World, node_id

API = "https://api.github.com"
WEB = "https://github.com"
RAW = "https://raw.githubusercontent.com"

Json = dict[str, Any]

# Templates for `_link_fields`.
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
_BASE64_LINE_LENGTH = 60
_REACTIONS = ("+1", "-1", "laugh", "hooray", "confused", "heart", "rocket", "eyes")


def _link_fields(base: str, templates: str) -> Json:
    """Return a NAME_url field for each of the templates, which are separated by spaces.

    A template is NAME=PATH, or just a path, whose first word is then the name. So "keys{/key_id}"
    gives {"keys_url": "BASE/keys{/key_id}"}.
    """
    fields = {}
    for template in templates.split():
        name = re.split(r"[^a-z_]", template)[0]
        path = template.rpartition("=")[2]
        fields[f"{name}_url"] = f"{base}/{path}"
    return fields


def user_payload(world: World, login: str) -> Json:
    """Return a user or organisation, as other payloads include it."""
    is_organisation = world.is_organisation(login)
    user_id = 100_000_000 + zlib.crc32(login.encode()) % 100_000_000
    url = f"{API}/users/{login}"
    return {
        "login": login,
        "id": user_id,
        "node_id": node_id("O" if is_organisation else "U", login),
        "avatar_url": f"https://avatars.githubusercontent.com/u/{user_id}?v=4",
        "gravatar_id": "",
        "url": url,
        "html_url": f"{WEB}/{login}",
        **_link_fields(url, _USER_LINKS),
        "type": "Organization" if is_organisation else "User",
        "user_view_type": "public",
        "site_admin": False,
    }


def profile_payload(world: World, login: str) -> Json:
    """Return a user or organisation in full."""
    return {
        **user_payload(world, login),
        "name": None,
        "company": None,
        "location": None,
        "email": None,
        "hireable": None,
        "bio": None,
        "twitter_username": None,
        "public_repos": 0,
        "public_gists": 0,
        "followers": 0,
        "following": 0,
        "created_at": "2020-01-01T00:00:00Z",
        "updated_at": "2020-01-01T00:00:00Z",
        "blog": "",
    }


class Payloads:
    """Writes the payloads of anything in one repository, as one token sees it.

    `url` is the repository's address in the API, and `html_url` is its web page.
    """

    def __init__(self, world: World, repo: Repo, token: Token) -> None:
        self._world = world
        self._repo = repo
        self._token = token
        self.url = f"{API}/repos/{repo.full_name}"
        self.html_url = f"{WEB}/{repo.full_name}"

    def user(self, login: str) -> Json:
        return user_payload(self._world, login)

    def minimal_repo(self) -> Json:
        """Return the repository as runs, statuses and code searches include it."""
        repo = self._repo
        return {
            "id": repo.id,
            "node_id": node_id("R", repo.id),
            "name": repo.name,
            "full_name": repo.full_name,
            "private": repo.private,
            "owner": self.user(repo.owner),
            "html_url": self.html_url,
            "description": repo.description,
            "fork": False,
            "url": self.url,
            **_link_fields(self.url, _REPO_LINKS),
        }

    def repo(self) -> Json:
        """Return the repository as lists and pull requests include it."""
        repo = self._repo
        first_language = next(iter(repo.languages()), None)
        open_issues = sum(issue.state == "open" for issue in repo.issues)
        is_admin = self._token.can("administration", "write")
        can_push = self._token.can("contents", "write")
        return {
            **self.minimal_repo(),
            "created_at": repo.created_at,
            "updated_at": repo.updated_at,
            "pushed_at": repo.updated_at,
            "git_url": f"git://github.com/{repo.full_name}.git",
            "ssh_url": f"git@github.com:{repo.full_name}.git",
            "clone_url": f"{self.html_url}.git",
            "svn_url": self.html_url,
            "homepage": repo.homepage,
            "language": first_language,
            "size": 0,
            "stargazers_count": 0,
            "watchers_count": 0,
            "forks_count": 0,
            "forks": 0,
            "watchers": 0,
            "has_issues": True,
            "has_projects": True,
            "has_downloads": True,
            "has_wiki": True,
            "has_pages": False,
            "has_discussions": False,
            "archived": False,
            "disabled": False,
            "allow_forking": False,
            "is_template": False,
            "mirror_url": None,
            "license": None,
            "open_issues_count": open_issues,
            "open_issues": open_issues,
            "web_commit_signoff_required": False,
            "topics": repo.topics,
            "visibility": "private" if repo.private else "public",
            "default_branch": repo.default_branch,
            "permissions": {
                "admin": is_admin,
                "maintain": is_admin,
                "push": can_push,
                "triage": can_push,
                "pull": True,
            },
        }

    def full_repo(self) -> Json:
        """Return the repository as its own route gives it."""
        payload = {
            **self.repo(),
            "temp_clone_token": "",
            "allow_squash_merge": True,
            "allow_merge_commit": True,
            "allow_rebase_merge": True,
            "allow_auto_merge": False,
            "delete_branch_on_merge": False,
            "allow_update_branch": False,
            "use_squash_pr_title_as_default": False,
            "squash_merge_commit_message": "COMMIT_MESSAGES",
            "squash_merge_commit_title": "COMMIT_OR_PR_TITLE",
            "merge_commit_message": "PR_TITLE",
            "merge_commit_title": "MERGE_MESSAGE",
            "custom_properties": {},
        }
        if self._world.is_organisation(self._repo.owner):
            payload["organization"] = self.user(self._repo.owner)
        return payload | {"network_count": 0, "subscribers_count": 0}

    # Actions

    def workflow(self, workflow: Workflow) -> Json:
        return {
            "id": workflow.id,
            "node_id": node_id("W", workflow.id),
            "name": workflow.name,
            "path": workflow.path,
            "created_at": workflow.created_at,
            "updated_at": workflow.updated_at,
            "state": "active",
            "url": f"{self.url}/actions/workflows/{workflow.id}",
            "html_url": f"{self.html_url}/blob/{self._repo.default_branch}/{workflow.path}",
            "badge_url": f"{self.html_url}/workflows/{workflow.name}/badge.svg",
        }

    def run(self, run: Run) -> Json:
        url = f"{self.url}/actions/runs/{run.id}"
        commit = run.commit
        author = {"name": commit.author, "email": email(commit.author)}
        actor = self.user(commit.author)
        repository = self.minimal_repo()
        return {
            **_run_or_job_fields(run),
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
            "html_url": f"{self.html_url}/actions/runs/{run.id}",
            "pull_requests": [],
            "referenced_workflows": [],
            "updated_at": run.created_at,
            "run_started_at": run.created_at,
            "actor": actor,
            "triggering_actor": actor,
            **_link_fields(url, "jobs logs artifacts cancel rerun"),
            "check_suite_url": f"{self.url}/check-suites/{run.id}",
            "previous_attempt_url": None,
            "workflow_url": f"{self.url}/actions/workflows/{run.workflow.id}",
            "head_commit": {
                "id": commit.sha,
                "tree_id": commit.tree,
                "message": commit.message,
                "timestamp": commit.date,
                "author": author,
                "committer": author,
            },
            "repository": repository,
            "head_repository": repository,
        }

    def job(self, run: Run) -> Json:
        """Return a run's one job, which shares its id."""
        return {
            **_run_or_job_fields(run),
            "started_at": run.created_at,
            "completed_at": run.created_at,
            "run_id": run.id,
            "workflow_name": run.workflow.name,
            "run_url": f"{self.url}/actions/runs/{run.id}",
            "node_id": node_id("CR", run.id),
            "url": f"{self.url}/actions/jobs/{run.id}",
            "html_url": f"{self.html_url}/actions/runs/{run.id}/job/{run.id}",
            "name": run.job,
            "steps": _steps(run),
            "check_run_url": f"{self.url}/check-runs/{run.id}",
            "labels": ["ubuntu-latest"],
            "runner_id": 1_000_000_001,
            "runner_group_id": 1_000_000_001,
            "runner_name": "GitHub Actions",
            "runner_group_name": "GitHub Actions",
        }

    def check_run(self, run: Run) -> Json:
        """Return a run's job as a check on its commit."""
        job = self.job(run)
        return {
            "id": job["id"],
            "name": job["name"],
            "node_id": job["node_id"],
            "head_sha": job["head_sha"],
            "html_url": job["html_url"],
            "status": job["status"],
            "conclusion": job["conclusion"],
            "started_at": job["started_at"],
            "completed_at": job["completed_at"],
            "external_id": "",
            "url": job["check_run_url"],
            "details_url": job["html_url"],
            "output": {
                "title": None,
                "summary": None,
                "text": None,
                "annotations_count": 0,
                "annotations_url": f"{job['check_run_url']}/annotations",
            },
            "check_suite": {"id": run.id},
            "app": None,
            "pull_requests": [],
        }

    # Git

    def change(self, change: FileChange, commit_sha: str) -> Json:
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
        return {
            "sha": sha,
            "url": f"{self.url}/{api_path}/{sha}",
            "html_url": f"{self.html_url}/commit/{sha}",
        }

    def _commit_fields(self, commit: Commit) -> Json:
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

    # Issues and pull requests

    def label(self, label: Label) -> Json:
        return {
            "id": label.id,
            "node_id": node_id("LA", label.id),
            "url": f"{self.url}/labels/{label.name.replace(' ', '%20')}",
            "name": label.name,
            "color": label.color,
            "default": label.default,
            "description": label.description,
            "archived_at": None,
            "archived_by": None,
        }

    def issue(self, issue: Issue) -> Json:
        """Return an issue, or a pull request as the routes for issues give it."""
        url = f"{self.url}/issues/{issue.number}"
        payload = {
            "url": url,
            "repository_url": self.url,
            **_link_fields(url, "labels{/name} events timeline"),
            **self._issue_or_pull_fields(issue),
            "comments": len(issue.comments),
            "type": None,
            "sub_issues_summary": {"total": 0, "completed": 0, "percent_completed": 0},
            "issue_dependencies_summary": {
                "blocked_by": 0,
                "total_blocked_by": 0,
                "blocking": 0,
                "total_blocking": 0,
            },
        }
        if issue.pull:
            payload["draft"] = issue.pull.draft
            payload["pull_request"] = self._pull_summary(issue)
        return payload | {
            "closed_by": self._closed_by(issue),
            "reactions": _no_reactions(url),
            "performed_via_github_app": None,
            "state_reason": issue.state_reason,
        }

    def comment(self, issue: Issue, comment: Comment) -> Json:
        url = f"{self.url}/issues/comments/{comment.id}"
        return {
            "url": url,
            "html_url": f"{self._page_of(issue)}#issuecomment-{comment.id}",
            "issue_url": f"{self.url}/issues/{issue.number}",
            **self._authored_fields(comment, "IC"),
            "reactions": _no_reactions(url),
            "performed_via_github_app": None,
        }

    def event(self, event: Event) -> Json:
        payload: Json = {
            "id": event.id,
            "node_id": node_id("E", event.id),
            "url": f"{self.url}/issues/events/{event.id}",
            "actor": self.user(event.actor),
            "event": event.kind,
            "created_at": event.created_at,
        }
        if event.label:
            payload["label"] = {"name": event.label.name, "color": event.label.color}
        return payload | {"commit_id": None, "commit_url": None, "performed_via_github_app": None}

    def listed_pull(self, issue: Issue) -> Json:
        """Return a pull request as a list includes it."""
        pull = issue.pull
        assert pull
        base, head = self._repo.base_and_head(issue)
        url = f"{self.url}/pulls/{issue.number}"
        owner = self._repo.owner
        links = {
            "issue": f"{self.url}/issues/{issue.number}",
            "comments": f"{self.url}/issues/{issue.number}/comments",
            "review_comments": f"{url}/comments",
            "review_comment": f"{self.url}/pulls/comments{{/number}}",
            "commits": f"{url}/commits",
            "statuses": f"{self.url}/statuses/{head}",
        }
        all_links = {"self": url, "html": self._page_of(issue), **links}
        origin = {"user": self.user(owner), "repo": self.repo()}
        return {
            **self._pull_summary(issue),
            **self._issue_or_pull_fields(issue),
            **{f"{name}_url": link for name, link in links.items()},
            "merge_commit_sha": pull.merge_commit,
            "requested_reviewers": [],
            "requested_teams": [],
            "draft": pull.draft,
            "head": {"label": f"{owner}:{pull.head}", "ref": pull.head, "sha": head, **origin},
            "base": {"label": f"{owner}:{pull.base}", "ref": pull.base, "sha": base, **origin},
            "_links": {name: {"href": link} for name, link in all_links.items()},
            "auto_merge": None,
        }

    def pull(self, issue: Issue) -> Json:
        """Return a pull request as its own route gives it."""
        pull = issue.pull
        assert pull
        changes = self._repo.changes(issue)
        base, head = self._repo.base_and_head(issue)
        mergeable = None if issue.closed_at else True
        return {
            **self.listed_pull(issue),
            "merged": pull.merge_commit is not None,
            "mergeable": mergeable,
            "rebaseable": mergeable,
            "mergeable_state": "unknown" if issue.closed_at else "clean",
            "merged_by": self._closed_by(issue) if pull.merge_commit else None,
            "comments": len(issue.comments),
            "review_comments": 0,
            "maintainer_can_modify": False,
            "commits": len(self._repo.git.ahead(base, head)),
            "additions": sum(change.additions for change in changes),
            "deletions": sum(change.deletions for change in changes),
            "changed_files": len(changes),
        }

    def _page_of(self, issue: Issue) -> str:
        return f"{self.html_url}/{issue.page_path}"

    def _closed_by(self, issue: Issue) -> Json | None:
        if not issue.closed_at:
            return None
        closers = [event.actor for event in issue.events if event.kind == "closed"]
        return self.user(closers[-1])

    def _authored_fields(self, thing: Issue | Comment, id_prefix: str) -> Json:
        """Return the fields that issues, pull requests and comments share."""
        return {
            "id": thing.id,
            "node_id": node_id(id_prefix, thing.id),
            "user": self.user(thing.author),
            "body": thing.body,
            "created_at": thing.created_at,
            "updated_at": thing.updated_at,
            "author_association": "MEMBER",
        }

    def _issue_or_pull_fields(self, issue: Issue) -> Json:
        assignees = [self.user(login) for login in issue.assignees]
        return {
            "html_url": self._page_of(issue),
            "comments_url": f"{self.url}/issues/{issue.number}/comments",
            "number": issue.number,
            "title": issue.title,
            "state": issue.state,
            "closed_at": issue.closed_at,
            **self._authored_fields(issue, issue.id_prefix),
            "labels": [self.label(label) for label in issue.labels],
            "locked": False,
            "assignee": assignees[0] if assignees else None,
            "assignees": assignees,
            "milestone": None,
            "active_lock_reason": None,
        }

    def _pull_summary(self, issue: Issue) -> Json:
        assert issue.pull
        page = self._page_of(issue)
        return {
            "url": f"{self.url}/pulls/{issue.number}",
            "html_url": page,
            "diff_url": f"{page}.diff",
            "patch_url": f"{page}.patch",
            "merged_at": issue.closed_at if issue.pull.merge_commit else None,
        }


def _run_or_job_fields(run: Run) -> Json:
    return {
        "id": run.id,
        "head_branch": run.branch,
        "head_sha": run.commit.sha,
        "status": "completed",
        "conclusion": run.conclusion,
        "created_at": run.created_at,
        "run_attempt": 1,
    }


def _steps(run: Run) -> list[Json]:
    """Return the steps of a run's job. If the run failed, the last command is shown as failing."""
    names = ["Set up job"]
    names += [step.name for step in run.steps]
    names.append("Complete job")
    steps = []
    for number, name in enumerate(names, start=1):
        is_last_command = number == len(names) - 1
        steps.append(
            {
                "name": name,
                "status": "completed",
                "conclusion": run.conclusion if is_last_command else "success",
                "number": number,
                "started_at": run.created_at,
                "completed_at": run.created_at,
            }
        )
    return steps


def _no_reactions(url: str) -> Json:
    return {"url": f"{url}/reactions", "total_count": 0, **dict.fromkeys(_REACTIONS, 0)}
