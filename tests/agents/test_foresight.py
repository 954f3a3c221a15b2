"""Finding the tools that a rehearsal script will call."""

import functools

from pytest_clivsmcp import Call
from pytest_clivsmcp.model.tool_names import foreseen_tools


class Driver:
    def look(self):
        return Call("snapshot")

    def click(self):
        return Call("click")


RENAMED = {"old": ("new", "method"), "unused": ("type", "method")}


def helper():
    yield Call("mcp__browser__navigate")
    yield Call(RENAMED["old"][0])


def script(last, prompt, arm):
    yield from helper()
    yield Driver().look()
    yield Call(last)


def test_a_scripts_tools_are_found_in_what_it_uses():
    tools = ["navigate", "snapshot", "click", "new", "close", "type"]
    found = foreseen_tools(functools.partial(script, "close"), tools)
    assert found == ["close", "navigate", "new", "snapshot"]
