"""Splitting the tokens of each arm's first request between the agent and the tool under test.

The tool's part is what the arm sends beyond its bare form: the same arm without its MCP servers,
its skill and its instructions.
"""

from collections.abc import Mapping, Sequence

from ..config.arm import with_cheat_sheet
from ..records.result import FirstRequest
from ..sandbox.prepared_arm import PreparedArm
from .rehearsal.usage import RequestSize, estimate_text


def bare_arms_to_start(prepared_arms: Sequence[PreparedArm]) -> dict[str, PreparedArm]:
    """Return the bare forms that need a start of their own, by a key that equal ones share.

    None is needed where one of the arms is that bare form already.
    """
    started_anyway = set()
    for prepared_arm in prepared_arms:
        if _is_bare(prepared_arm):
            started_anyway.add(_bare_key(prepared_arm))
    bare_arms = {}
    for prepared_arm in prepared_arms:
        key = _bare_key(prepared_arm)
        if key not in started_anyway:
            bare_arms[key] = prepared_arm.with_arm_keys(config=None, skill=None, instructions=None)
    return bare_arms


def split_first_requests(
    prepared_arms: Sequence[PreparedArm],
    requests: Mapping[str, RequestSize | None],
    bare_requests: Mapping[str, RequestSize | None],
    prompt: str,
    rate: float,
) -> dict[str, FirstRequest]:
    """Return each arm's first request in parts, by the arm's label.

    `requests` is keyed by label too, and `bare_requests` by the keys of `bare_arms_to_start`.
    The tokens of `prompt`, which every start was given, belong to no part.
    """
    all_bare_requests = dict(bare_requests)
    for prepared_arm in prepared_arms:
        if _is_bare(prepared_arm):
            all_bare_requests[_bare_key(prepared_arm)] = requests[prepared_arm.label]

    first_requests = {}
    for prepared_arm in prepared_arms:
        request = requests[prepared_arm.label]
        bare_request = all_bare_requests[_bare_key(prepared_arm)]
        if bare_request is None:
            continue
        tool_tokens = None
        if request is not None:
            sheet_tokens = estimate_text(with_cheat_sheet("", prepared_arm.arm), rate)
            tool_tokens = request.total - bare_request.total + sheet_tokens
        built_in_tokens = sum(bare_request.tools.values())
        first_requests[prepared_arm.label] = FirstRequest(
            agent=bare_request.total - built_in_tokens - estimate_text(prompt, rate),
            built_in_tools=bare_request.tools,
            tool=tool_tokens,
        )
    return first_requests


def _is_bare(prepared_arm: PreparedArm) -> bool:
    return not (prepared_arm.servers or prepared_arm.surface.skill or prepared_arm.instructions)


def _bare_key(prepared_arm: PreparedArm) -> str:
    """Return a key that is the same for arms whose bare forms make the same first request."""
    return prepared_arm.arm.model_dump_json(
        include={"tools", "has_default_tools", "tool_search", "setup"}
    )
