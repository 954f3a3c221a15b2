"""A seeded backlog of issues, some of which have a pull request with the same ticket code."""

import random
from dataclasses import dataclass

from test_github_tasks import PARTS, code

from pytest_clivsmcp import SandboxRepo


@dataclass(frozen=True)
class Ticket:
    """One issue. `pull_state` is that of its pull request, or None if it has none."""

    code: str
    part: str
    is_open: bool
    has_label: bool
    pull_state: str | None


def draw_tickets(rng: random.Random, count: int) -> list[Ticket]:
    """Return tickets in a random order. About a third have the label, and a few a pull request."""

    def draw(
        *, is_open: bool = True, has_label: bool = True, pull_state: str | None = "open"
    ) -> Ticket:
        return Ticket(code(rng), rng.choice(PARTS), is_open, has_label, pull_state)

    tickets = []
    for _ in range(1 + count // 50):
        tickets.append(draw())
        # Each of these misses by one condition, so an agent that forgets any gets a wrong answer.
        tickets.append(draw(is_open=False))
        tickets.append(draw(has_label=False))
        tickets.append(draw(pull_state="closed"))
    while len(tickets) < count:
        tickets.append(draw(has_label=rng.random() < 1 / 3, pull_state=None))
    rng.shuffle(tickets)
    return tickets


def create(repo: SandboxRepo, tickets: list[Ticket], label: str) -> None:
    """Make the tickets' issues and pull requests, and wait until the agent can find them."""
    repo.create_label(label)
    for ticket in tickets:
        repo.create_issue(
            f"Ticket {ticket.code}: the {ticket.part} step fails",
            "Seen twice today.",
            [label] if ticket.has_label else [],
            closed=not ticket.is_open,
        )
    _create_pulls(repo, [ticket for ticket in tickets if ticket.pull_state])
    _wait_until_visible(repo, tickets)


def _create_pulls(repo: SandboxRepo, tickets: list[Ticket]) -> None:
    """Make a pull request for each ticket. They share one commit, which saves writes."""
    repo.create_branch("fixes")
    commit = repo.write_file("CHANGES.md", "Retry the failing step.\n", branch="fixes")
    for index, ticket in enumerate(tickets):
        branch = f"fix-{index}"
        repo.send("POST", "git/refs", {"ref": f"refs/heads/{branch}", "sha": commit})
        number = repo.create_pull(f"Fix ticket {ticket.code}", branch, "Retries the step.")
        if ticket.pull_state == "closed":
            repo.send("PATCH", f"pulls/{number}", {"state": "closed"})


def _wait_until_visible(repo: SandboxRepo, tickets: list[Ticket]) -> None:
    """Wait for both search and the list of pull requests, which each lag behind the writes."""
    open_pulls = sum(ticket.pull_state == "open" for ticket in tickets)
    closed_pulls = sum(ticket.pull_state == "closed" for ticket in tickets)
    _wait_for_search(repo, "is:issue is:open", sum(ticket.is_open for ticket in tickets))
    _wait_for_search(repo, "is:pr is:open", open_pulls)
    _wait_for_search(repo, "is:pr is:closed", closed_pulls)
    repo.wait_until("pulls", lambda listed: len(listed) == open_pulls, per_page=100)


def _wait_for_search(repo: SandboxRepo, query: str, count: int) -> None:
    """Wait until a search of the repository has this many results."""
    repo.wait_until(
        "/search/issues",
        lambda found: found["total_count"] == count,
        timeout=900,
        q=f"repo:{repo.full_name} {query}",
    )
