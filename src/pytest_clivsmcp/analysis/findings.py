"""What the owner of a tool could change to make its trials cheaper, and what each would save."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._util.text import plural
from ..records.result import Result, TrialKey
from ..records.run import RunSettings
from ..records.tools import Cost, Definition, Waste, WasteKind
from ..scoring.waste import error_pattern
from .results import by_arm, with_weights
from .tools import MeanCost, ToolRow, accounted

Kind = WasteKind | Literal["unused", "truncated_description"]

# One look at the help is no habit.
_FEWEST_HELP_CALLS = 2


@dataclass(frozen=True)
class Finding:
    """One thing to fix. `tokens` and `dollars` are what that would save a trial of the arm.

    Attributes:
        bound: Whether the saving is only an upper bound.
        evidence: What was seen, as a sentence.
        trial: A trial that shows it.
        call: The number of the call in that trial, if one call shows it.
    """

    arm: str
    kind: Kind
    tool: str
    tokens: float
    dollars: float | None
    bound: bool
    evidence: str
    trial: TrialKey
    call: int | None = None


class _Sighting(NamedTuple):
    """Waste in one trial, with that trial's weight in its arm's mean."""

    waste: Waste
    trial: TrialKey
    weight: float


def find_fixes(
    settings: RunSettings, results: Sequence[Result], rows: Sequence[ToolRow]
) -> list[Finding]:
    """Return the findings of all arms, with the largest saving first."""
    findings: list[Finding] = []
    for arm, trials in by_arm(accounted(results)).items():
        own_rows = [row for row in rows if row.arm == arm]
        # A replay has only some trials, and may have stopped them early.
        if settings.mode != "replay":
            findings += _unused(own_rows, trials)
        findings += _truncated(settings, trials)
        findings += _from_waste(trials)
    return sorted(findings, key=lambda finding: -finding.tokens)


def _unused(rows: Sequence[ToolRow], trials: Sequence[Result]) -> Iterator[Finding]:
    """Yield each tool that was described and never called, and a skill that was never loaded."""
    called = [row.tool for row in rows if row.calls]
    count = plural(len(trials), "trial")
    for row in rows:
        if row.kind == "skill":
            is_unused = not any(trial.skill_used for trial in trials)
            evidence = f"It was not loaded in {count}."
        else:
            is_unused = row.kind in ("mcp", "cli") and not _was_called(row.tool, called)
            evidence = f"There was no call in {count}."
        if not is_unused:
            continue
        if row.definition is None:
            evidence += " The run did not record the sizes of definitions."
        saving = row.definition or Cost()
        yield Finding(
            arm=row.arm,
            kind="unused",
            tool=row.tool,
            tokens=saving.tokens,
            dollars=saving.dollars,
            bound=False,
            evidence=evidence,
            trial=trials[0].key,
        )


def _was_called(tool: str, called: Sequence[str]) -> bool:
    """Say whether a tool was called. A use of `gh pr list` is a use of `gh pr` too."""
    return any(name == tool or name.startswith(f"{tool} ") for name in called)


def _truncated(settings: RunSettings, trials: Sequence[Result]) -> Iterator[Finding]:
    """Yield each description whose end the agent cut off. That end costs nothing, and is lost."""
    first_seen: dict[str, tuple[Definition, TrialKey]] = {}
    for trial in trials:
        for definition in settings.definitions_for(trial):
            if definition.cut_at is not None:
                first_seen.setdefault(definition.name, (definition, trial.key))
    for definition, key in first_seen.values():
        evidence = (
            f"The model gets only the first {definition.cut_at:,} of its "
            f"{len(definition.description):,} characters."
        )
        kind: Kind = "truncated_description"
        yield Finding(key.arm, kind, definition.name, 0, 0, False, evidence, key)


def _from_waste(trials: Sequence[Result]) -> Iterator[Finding]:
    """Yield a finding for each kind of waste with each tool, and for each of its causes."""
    groups: dict[tuple[str, str, str], list[_Sighting]] = defaultdict(list)
    for result, weight in with_weights(trials):
        assert result.tool_use
        for waste in result.tool_use.waste:
            group = (waste.kind, waste.tool, error_pattern(waste.cause))
            groups[group].append(_Sighting(waste, result.key, weight))
    for sightings in groups.values():
        worst = max(sightings, key=lambda sighting: sighting.waste.saving.tokens)
        calls = sum(sighting.waste.calls for sighting in sightings)
        if worst.waste.kind == "repeated_help" and calls < _FEWEST_HELP_CALLS:
            continue
        saving = MeanCost()
        for sighting in sightings:
            saving.add(sighting.waste.saving, sighting.weight)
        yield Finding(
            arm=worst.trial.arm,
            kind=worst.waste.kind,
            tool=worst.waste.tool,
            tokens=saving.tokens,
            dollars=saving.dollars,
            # Each supposes a fix that costs no tokens itself, and that the model then uses well.
            bound=True,
            evidence=_evidence(sightings, len(trials)),
            trial=worst.trial,
            call=worst.waste.call_number,
        )


def _evidence(sightings: Sequence[_Sighting], trial_count: int) -> str:
    """Say how often some waste was seen, and how large it was."""
    waste = sightings[0].waste
    calls = plural(sum(sighting.waste.calls for sighting in sightings), "call")
    where = f"in {len(sightings)} of {plural(trial_count, 'trial')}"
    match waste.kind:
        case "large_reply":
            size = max(sighting.waste.size for sighting in sightings)
            if waste.cause:
                return f"The agent had the reply {waste.cause}, for {calls} {where}."
            return f"{calls} {where} got a large reply, of as much as {size:,} tokens."
        case "failed_call":
            return f'{calls} {where} had to be tried again after "{waste.cause}".'
        case "repeated_help":
            return f"{calls} {where} only looked up its help."
        case "repeated_call":
            return f"{calls} {where} each did one item of a list."
