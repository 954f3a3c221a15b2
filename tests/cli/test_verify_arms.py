"""What `clivsmcp verify-arms` prints of an MCP tool."""

from pytest_clivsmcp.cli.verify_arms import _signature
from pytest_clivsmcp.records.tools import Definition


def test_a_tool_is_shown_with_its_arguments():
    properties = {"id": {"type": "integer"}, "form": {"type": "string"}, "any": True}
    tool = Definition(
        name="get", kind="mcp", arguments={"properties": properties, "required": ["id"]}
    )
    assert _signature(tool) == "get(id: integer, [form: string], [any])"
