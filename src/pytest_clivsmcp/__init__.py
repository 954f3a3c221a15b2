"""Measure a tool as a CLI skill and as an MCP server, with agent trials as pytest tests.

The names in `__all__` are the public interface, with the hooks in `hookspecs`. To read the code,
start at `run` (trials, and runs of them) or `plugin` (how pytest drives them).
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agents.launch import Launch, Preparation, Readiness
    from .model.script import Call, Reply, Shell, Write
    from .records.base import SetupError
    from .records.result import CLAIM_RULE, Result
    from .records.surface import Judgement, Surface
    from .records.transcript import Tokens, ToolCall, Transcript, Turn
    from .run.trial import Trial
    from .sandbox.process import AgentExit
    from .targets.github.repo import SandboxRepo

__all__ = [
    "CLAIM_RULE",
    "AgentExit",
    "Call",
    "Judgement",
    "Launch",
    "Preparation",
    "Readiness",
    "Reply",
    "Result",
    "SandboxRepo",
    "SetupError",
    "Shell",
    "Surface",
    "Tokens",
    "ToolCall",
    "Transcript",
    "Trial",
    "Turn",
    "Write",
]

# The module that defines each public name. It is imported on first use, so that a conftest.py
# which names one type does not wait for them all to load.
_HOMES = {
    "agents.launch": ("Launch", "Preparation", "Readiness"),
    "records.base": ("SetupError",),
    "records.result": ("CLAIM_RULE", "Result"),
    "records.surface": ("Judgement", "Surface"),
    "records.transcript": ("Tokens", "ToolCall", "Transcript", "Turn"),
    "model.script": ("Call", "Reply", "Shell", "Write"),
    "sandbox.process": ("AgentExit",),
    "targets.github.repo": ("SandboxRepo",),
    "run.trial": ("Trial",),
}


def __getattr__(name: str) -> object:
    """Import a public name when it is asked for."""
    for module_name, names in _HOMES.items():
        if name in names:
            module = import_module(f".{module_name}", __name__)
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
