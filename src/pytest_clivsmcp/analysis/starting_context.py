"""What a trial's starting context was made of, and its tokens with other built-in tools.

The sizes in a result's `first_request` are estimates from bytes. They are scaled here so that
they add up to the count that the model's server gave for that request.
"""

from collections.abc import Iterable

from ..records.result import FirstRequest, Result, tokens_per_estimated_token

START_PARTS = ("agent", "built_in_tools", "tool", "task")


def turns_carried(result: Result) -> float | None:
    """Return how many requests carried the starting context. A subagent's carry their own."""
    if result.parts is None or not result.start_context:
        return None
    return result.parts.start / result.start_context


def start_parts(result: Result) -> dict[str, float] | None:
    """Split the tokens that the trial paid for its starting context, over all its turns."""
    request = result.first_request
    scale = _tokens_paid_per_estimated_token(result)
    if request is None or scale is None or result.parts is None:
        return None
    agent = scale * request.agent
    built_in_tools = scale * sum(request.built_in_tools.values())
    task = scale * request.task
    tool = result.parts.start - agent - built_in_tools - task
    return {"agent": agent, "built_in_tools": built_in_tools, "tool": tool, "task": task}


def with_every_built_in_tool(results: Iterable[Result]) -> FirstRequest:
    """Return the agent's part of a first request that has the built-in tools of all these trials.

    An agent's prompt has advice on each tool that it is given, so the longest prompt is taken.
    """
    sizes: dict[str, int] = {}
    longest_prompt = 0
    for result in results:
        if result.first_request:
            sizes.update(result.first_request.built_in_tools)
            longest_prompt = max(longest_prompt, result.first_request.agent)
    return FirstRequest(agent=longest_prompt, built_in_tools=sizes, tool=None)


def tokens_with(result: Result, fullest: FirstRequest) -> float | None:
    """Return the trial's tokens if each request had carried the built-in tools of `fullest`."""
    own = result.first_request
    if result.tokens is None or own is None:
        return None
    lacked = [
        size for name, size in fullest.built_in_tools.items() if name not in own.built_in_tools
    ]
    if not lacked:
        return result.tokens.total
    scale = _tokens_paid_per_estimated_token(result) or 0
    return result.tokens.total + (sum(lacked) + fullest.agent - own.agent) * scale


def _tokens_paid_per_estimated_token(result: Result) -> float | None:
    """Return what one estimated token of the starting context cost, over all the trial's turns."""
    turns = turns_carried(result)
    if result.first_request is None or turns is None:
        return None
    return turns * tokens_per_estimated_token(result)
