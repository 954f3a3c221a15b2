"""Which tasks, tiers and totals have a row in the tables, and what those rows are called."""

from ...analysis.cells import Cell
from ...analysis.comparison import OVERALL, Scope
from ...analysis.summary import Summary

ALL_TASKS = "all tasks"


def scope_name(summary: Summary, task: str | None, tier: int | None) -> str:
    """Return the name of the row for a task, for a tier, or for all tasks."""
    if task:
        return summary.label(task)
    if tier is None:
        return ALL_TASKS
    return f"tier {tier}"


def pooled_scopes(summary: Summary) -> set[Scope]:
    """Return the tiers and the total, less those that would only repeat another row."""
    tasks = set()
    for cell in summary.cells:
        if cell.task and cell.task not in summary.unpooled:
            tasks.add((cell.task, cell.tier))
    tiers = {tier for _, tier in tasks}
    scopes: set[Scope] = set()
    if len(tasks) > 1:
        scopes.add(OVERALL)
    if len(tiers) > 1:
        scopes.update((None, tier) for tier in tiers)
    return scopes


def shown_cells(summary: Summary) -> list[Cell]:
    """Return the cells that have a row: those of every task, and of the `pooled_scopes`."""
    scopes = pooled_scopes(summary)
    return [cell for cell in summary.cells if cell.task or (None, cell.tier) in scopes]
