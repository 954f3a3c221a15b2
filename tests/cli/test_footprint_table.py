"""The table that `clivsmcp footprint` prints."""

from types import SimpleNamespace

from pytest_clivsmcp.agents.probing import RequestParts
from pytest_clivsmcp.cli.footprint import _table_of_parts


def test_a_tool_that_only_one_column_has_stands_above_the_total():
    on, off = (
        RequestParts(1, {tool: 1}, 0, {}, 0, 0, 0, 0, total=2, own=0)
        for tool in ("ToolSearch", "TaskStop")
    )
    table = _table_of_parts(SimpleNamespace(tool_search_on=on, tool_search_off=off))
    assert [row[0] for row in table.rows][3:] == ["the first request"]
