"""The events that we add to an agent's stream. Their type is "clivsmcp".

They hold what a transcript needs and the agent tells only elsewhere, so that a stored stream can
be read by itself. `AnnotatedStreamReader` reads the three that have a function here.
"""

import json

from ..records.transcript import AvailableTools
from .launch import Launch


def own_event(subtype: str, **fields: object) -> str:
    """Return one of our events, as a line of a stream."""
    return json.dumps({"type": "clivsmcp", "subtype": subtype, **fields})


def record_start(launch: Launch) -> None:
    """Begin the stream with the agent's name and what it is started with."""
    event = own_event(
        "start",
        agent=launch.agent,
        model=launch.model,
        cwd=str(launch.workdir),
        servers=list(launch.servers),
        skill=launch.surface.skill,
    )
    launch.record(event)


def record_available_tools(launch: Launch, available_tools: AvailableTools) -> None:
    """Add to the stream which tools, servers and skills the agent had."""
    launch.record(own_event("offer", **available_tools.model_dump()))


def record_turn_limit(launch: Launch) -> None:
    """Add to the stream that we are stopping the agent because it has used all its turns."""
    launch.record(own_event("limit"))
