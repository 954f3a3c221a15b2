"""Choose what the judge is shown of a trial, and cut long transcripts to size."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..agents.hooks import Hooks
from ..analysis.results import METRICS, grouped
from ..records.result import Result
from ..records.transcript import Transcript
from ..store.run_folder import Slot
from ..store.transcripts import Lines

# The most trials that are shown of one arm in one task.
TRIAL_LIMIT = 10
# The most characters that are shown of one text, of the task's prompt, and of a trial's steps.
TEXT_LIMIT = 1500
PROMPT_LIMIT = 20_000
STEPS_LIMIT = 25_000

# A JSON object in the judge's prompt.
Data = dict[str, Any]


def chosen_trials(results: Sequence[Result]) -> list[Result]:
    """Choose which of one arm's trials of a task to show, in order of number.

    Each outcome in turn gives its lowest number, so that a rare failure is among them.
    """
    in_order = sorted(results, key=lambda result: result.trial)
    candidates = []
    for same_outcome in grouped(in_order, lambda result: result.outcome).values():
        for place, result in enumerate(same_outcome):
            candidates.append((place, result.trial))
    chosen_numbers = {number for _, number in sorted(candidates)[:TRIAL_LIMIT]}
    return [result for result in in_order if result.trial in chosen_numbers]


def figures_of(result: Result) -> Data:
    """Return a trial's outcome and what it used."""
    figures: Data = {
        "trial": result.trial,
        "outcome": result.outcome,
        "scored_by": "the agent's own word" if result.self_reported else "checks",
    }
    for metric, figure in METRICS.items():
        figures[metric] = figure(result)
    return figures


def prompt_of(slot: Slot) -> str:
    """Return the prompt that a trial's agent was given, cut to size."""
    return _cut(slot.read_prompt(), PROMPT_LIMIT)


def evidence(result: Result, slot: Slot, hooks: Hooks) -> Data:
    """Return all that is shown of one trial: its figures, its tool calls and its answer."""
    transcript = Transcript()
    if slot.transcript.is_file():
        transcript = hooks.parse(Lines(slot.transcript))
    return figures_of(result) | {
        "why_it_failed": None if result.detail is None else _cut(result.detail),
        "steps": _both_ends(list(_steps(transcript, result))),
        "final_answer": _cut(transcript.answer),
    }


def _steps(transcript: Transcript, result: Result) -> Iterator[Data]:
    """Yield a step for each tool call, without its empty fields.

    The first call of each turn also has what the model said in that turn.
    """
    escape_reasons = {call.number: call.reason for call in result.escapes}
    last_quoted_turn = None
    for number, call in enumerate(transcript.tool_calls, 1):
        step: Data = {}
        if call.turn != last_quoted_turn and call.turn < len(transcript.turns):
            step["said"] = _cut(transcript.turns[call.turn].text)
            last_quoted_turn = call.turn
        step |= {
            "tool": _cut(call.name),
            "input": _cut(call.request),
            "result": _cut(call.result or ""),
            "failed": call.is_error,
            "left_the_surface": escape_reasons.get(number),
        }
        yield {key: value for key, value in step.items() if value}


def _both_ends(steps: list[Data]) -> list[Data]:
    """Keep steps from the start and the end in turn, while they fit. Count those in between."""
    # `steps[:head]` and `steps[tail:]` are kept so far.
    head = 0
    tail = len(steps)
    room = STEPS_LIMIT
    while head < tail:
        take_from_start = head <= len(steps) - tail
        step = steps[head] if take_from_start else steps[tail - 1]
        room -= len(json.dumps(step))
        if room < 0:
            return [*steps[:head], {"steps_left_out": tail - head}, *steps[tail:]]
        if take_from_start:
            head += 1
        else:
            tail -= 1
    return steps


def _cut(text: str, limit: int = TEXT_LIMIT) -> str:
    """Replace the middle of a long text with a count of the characters left out."""
    if len(text) <= limit:
        return text
    start = text[: limit // 2]
    end = text[-limit // 2 :]
    return f"{start}[{len(text) - limit} characters left out]{end}"
