"""Noting the input tokens of each request as its reply begins.

OpenCode tells of a turn's tokens only once the turn is over, so it would leave out one that is cut
off. Anthropic's API gives the count with a reply's first event. Other APIs give it only at the end.
"""

from collections import deque

from ...store.transcripts import Event
from ..launch import Launch
from ..own_events import own_event


class RequestMeter:
    """An `Exchange` for the relay that changes nothing. The relay calls it from its own thread."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._unrecorded: deque[Event] = deque()

    def translate_request(self, request: Event) -> Event:
        return request

    def translate_event(self, event: Event) -> Event:
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._unrecorded.append(usage)
        return event

    def record(self) -> None:
        """Add to the stream the requests that were noted since the last call."""
        while self._unrecorded:
            self._launch.record(own_event("request", usage=self._unrecorded.popleft()))
