"""What the judge is shown of a trial, and the rule by which long transcripts are cut."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..agents.hooks import Hooks
from ..analysis.pairs import METRICS, grouped
from ..records.result import Result
from ..records.transcript import Transcript
from ..store.run_folder import Slot
from ..store.transcripts import Lines

TRIAL_LIMIT = 10
TEXT_LIMIT = 1500
PROMPT_LIMIT = 20_000
STEPS_LIMIT = 25_000

Data = dict[str, Any]


def chosen_trials(results: Sequence[Result]) -> list[Result]:
    """Each outcome in turn gives its lowest number, so that a rare failure is among them."""
    groups = grouped(sorted(results, key=lambda r: r.trial), lambda r: r.outcome).values()
    ranked = sorted((place, r.trial) for group in groups for place, r in enumerate(group))
    numbers = {number for _, number in ranked[:TRIAL_LIMIT]}
    return sorted((r for r in results if r.trial in numbers), key=lambda r: r.trial)


def figures_of(result: Result) -> Data:
    scored = "the agent's own word" if result.self_reported else "checks"
    return {
        "trial": result.trial,
        "outcome": result.outcome,
        "scored_by": scored,
        **{name: figure(result) for name, figure in METRICS.items()},
    }


def prompt_of(slot: Slot) -> str:
    return _cut(slot.read_prompt(), PROMPT_LIMIT)


def evidence(result: Result, slot: Slot, hooks: Hooks) -> Data:
    transcript = hooks.parse(Lines(slot.transcript)) if slot.transcript.is_file() else Transcript()
    return figures_of(result) | {
        "why_it_failed": result.detail and _cut(result.detail),
        "steps": _both_ends(list(_steps(transcript, result))),
        "final_answer": _cut(transcript.answer),
    }


def _steps(transcript: Transcript, result: Result) -> Iterator[Data]:
    escapes = {call.number: call.reason for call in result.escapes}
    turn = None
    for number, call in enumerate(transcript.tool_calls, 1):
        step: Data = {}
        if call.turn != turn and call.turn < len(transcript.turns):
            turn = call.turn
            step["said"] = _cut(transcript.turns[turn].text)
        step |= {
            "tool": _cut(call.name),
            "input": _cut(call.request),
            "result": _cut(call.result or ""),
            "failed": call.is_error,
            "left_the_surface": escapes.get(number),
        }
        yield {key: value for key, value in step.items() if value}


def _both_ends(steps: list[Data]) -> list[Data]:
    sizes = [len(json.dumps(step)) for step in steps]
    head, tail, room = 0, len(steps), STEPS_LIMIT
    while head < tail:
        from_head = head <= len(steps) - tail
        if (room := room - sizes[head if from_head else tail - 1]) < 0:
            return [*steps[:head], {"steps_left_out": tail - head}, *steps[tail:]]
        head, tail = head + from_head, tail - (not from_head)
    return steps


def _cut(text: str, limit: int = TEXT_LIMIT) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}[{len(text) - limit} characters left out]{text[-limit // 2 :]}"
