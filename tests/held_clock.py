"""Holds a trial's time limit back until the model's API is at the point that a test is about.

On a busy machine an agent takes many seconds to start, and a short limit would pass before then.
"""

# The project's conftest.py. `{signal}` is a file, since the API runs in another process.
CONFTEST = """
import os, time
from pytest_clivsmcp.sandbox.process import AgentProcess

def held_deadline(self, timeout, usual=AgentProcess._deadline):
    if self._finished_at is None and not os.path.exists({signal!r}):
        self._started_at = time.monotonic()
    return usual(self, timeout)

AgentProcess._deadline = held_deadline
"""


def hold_clock(project):
    """Hold the time limit back, and return the function that lets it run."""
    signal = project.root / "clock-runs"
    project.write("../conftest.py", CONFTEST.format(signal=str(signal)))
    return signal.touch


def time_from_fault(project, api, fault, *, turn):
    """Make the API give `fault` from that turn on, and let the time limit run from then."""
    start_clock = hold_clock(project)

    def give_fault(current_turn, request):
        if current_turn < turn:
            return None
        start_clock()
        return fault

    api.fault = give_fault
