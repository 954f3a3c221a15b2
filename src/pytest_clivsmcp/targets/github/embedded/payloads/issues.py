"""The payloads of issues and pull requests, and of their labels, comments and events."""

from ..state import Comment, Event, Issue, Label, node_id
from .repos import Json, RepoPayloads, link_fields

_REACTIONS = ("+1", "-1", "laugh", "hooray", "confused", "heart", "rocket", "eyes")


class IssuePayloads(RepoPayloads):
    """Writes the payloads of one repository's issues and pull requests."""

    def label(self, label: Label) -> Json:
        """Return a label."""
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
            **link_fields(url, "labels{/name} events timeline"),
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
        """Return a comment on an issue."""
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
        """Return a step in an issue's history."""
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
        """Return the address of an issue's web page."""
        return f"{self.html_url}/{issue.page_path}"

    def _closed_by(self, issue: Issue) -> Json | None:
        """Return the user who last closed an issue, or None if it is open."""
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
        """Return the fields that issues and pull requests share."""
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
        """Return a pull request's links, and when it was merged."""
        assert issue.pull
        page = self._page_of(issue)
        return {
            "url": f"{self.url}/pulls/{issue.number}",
            "html_url": page,
            "diff_url": f"{page}.diff",
            "patch_url": f"{page}.patch",
            "merged_at": issue.closed_at if issue.pull.merge_commit else None,
        }


def _no_reactions(url: str) -> Json:
    """Return the counts of reactions to the thing at this address, which are all zero."""
    return {"url": f"{url}/reactions", "total_count": 0, **dict.fromkeys(_REACTIONS, 0)}
