"""Noticing that an agent read a file outside the trial's folder."""

import json

import pytest

from pytest_clivsmcp import Surface
from pytest_clivsmcp.agents.claude.stream import ClaudeScrubber


@pytest.mark.parametrize(
    ("tool", "arguments", "withheld"),
    [
        ("Read", {"file_path": "/etc/passwd"}, True),
        ("Read", {"file_path": "../../other/file"}, True),
        ("Read", {"file_path": "~/.ssh/id"}, True),
        ("Read", {"file_path": "/private/tmp/cvm-1/work/a"}, False),
        ("Grep", {"pattern": "/etc/", "path": "."}, False),
        ("Glob", {"pattern": "/etc/*"}, True),
        ("Bash", {"command": "python3 -c \"print(open('/etc/hosts').read())\""}, True),
        ("Bash", {"command": "gh api /repos/o/r 2>/dev/null | base64 -d"}, False),
        ("mcp__b__open", {"url": "file:///etc/hosts"}, True),
    ],
)
def test_reads_outside_the_trial(tool, arguments, withheld):
    assert is_withheld(tool, arguments, cwd="/tmp/cvm-1/work") == withheld


@pytest.mark.parametrize(
    ("arguments", "withheld"),
    [
        ({"url": "file:///tmp/zoë b/cvm-1/work/a"}, False),
        ({"url": "file:///tmp/zo%C3%AB%20b/cvm-1/work/a?from=/../../.."}, False),
        ({"code": "goto('file://localhost/tmp/zoë b/cvm-1/work/a')"}, False),
        ({"url": "file:///tmp/zoë b/cvm-1/work/%2E%2E/%2e%2e/a"}, True),
        ({"url": "file:///tmp/zoë b/cvm-1/work/a file:///etc/hosts"}, True),
        ({"pages": [{"url": "file://localhost/etc/hosts"}]}, True),
    ],
)
def test_a_file_url_is_read_as_the_path_that_it_names(arguments, withheld):
    assert is_withheld("mcp__b__open", arguments, cwd="/tmp/zoë b/cvm-1/work") == withheld


def is_withheld(tool, arguments, cwd):
    scrub = ClaudeScrubber(Surface(kind="cli", tools=[], commands=["gh"]))
    scrub({"type": "system", "subtype": "init", "cwd": cwd})
    call = {"type": "tool_use", "id": "t", "name": tool, "input": arguments}
    scrub({"type": "assistant", "message": {"content": [call]}})
    reply = {"type": "tool_result", "tool_use_id": "t", "content": "CANARY"}
    event = scrub({"type": "user", "message": {"content": [reply]}, "tool_use_result": "CANARY"})
    return "CANARY" not in json.dumps(event)
