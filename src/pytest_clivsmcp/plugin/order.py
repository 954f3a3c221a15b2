"""The order in which trials run, and how shards share them. Neither may favour an arm."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from .items import TrialItem
from .options import Shard

Member = TypeVar("Member")


def fair_order(trials: Sequence[TrialItem]) -> list[TrialItem]:
    """Order the trials by number and then by task, so that the arms of a pair run side by side.

    The arms take turns to go first, so that neither the time of day nor a warm cache favours one.
    """
    task_positions: dict[tuple[Path, str], int] = {}
    pairs: dict[tuple[int, int], list[TrialItem]] = defaultdict(list)
    for trial in trials:
        task = (trial.experiment.folder, trial.key.task)
        position = task_positions.setdefault(task, len(task_positions))
        pairs[trial.key.number, position].append(trial)
    ordered = []
    for number, position in sorted(pairs):
        pair = pairs[number, position]
        compared = [trial for trial in pair if trial.parameter.arm.expect != "fail"]
        baselines = [trial for trial in pair if trial.parameter.arm.expect == "fail"]
        turn = number - 1 + position
        ordered += in_turn(compared, turn)
        ordered += in_turn(baselines, turn)
    return ordered


def in_turn(members: Sequence[Member], turn: int) -> list[Member]:
    """Return the members in the order for this turn.

    Over successive turns each leads equally often, and comes before each other one as often as
    after it.
    """
    if not members:
        return []
    lap, start = divmod(turn, len(members))
    first, *rest = [*members[start:], *members[:start]]
    if lap % 2:
        rest.reverse()
    return [first, *rest]


def in_shard(trials: Sequence[TrialItem], shard: Shard) -> list[TrialItem]:
    """Return this shard's share of the trials.

    Whole pairs are dealt out like cards, one trial number after another. Each deal starts one task
    later, so that no shard always gets the same tasks. Asking for more trials moves none.
    """
    tasks = sorted({(trial.experiment.name, trial.key.task) for trial in trials})
    task_positions = {task: position for position, task in enumerate(tasks)}
    share = []
    for trial in trials:
        deal = trial.key.number - 1
        position = task_positions[trial.experiment.name, trial.key.task]
        card = deal * len(tasks) + (position + deal) % len(tasks)
        if card % shard.out_of == shard.number - 1:
            share.append(trial)
    return share
