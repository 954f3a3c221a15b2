"""Nodes: the form in which the state is given to GraphQL.

A node is a dict of an object's fields. A value that is a function is called with the field's
arguments, and only if the query asks for that field, so its parameters have the schema's names.
Where the schema has a connection, the value can be a plain list of nodes.
"""

from typing import Any

from ..state import Refusal, Thing, node_id

Node = dict[str, Any]

_LARGEST_PAGE_SIZE = 100


def identity_fields(typename: str, id_prefix: str, thing: Thing) -> Node:
    """Return the type, ids and times of a thing."""
    return {
        "__typename": typename,
        "id": node_id(id_prefix, thing.id),
        # The schema's Int has 32 bits, which GitHub itself overlooks.
        "databaseId": thing.id % 2**31,
        "fullDatabaseId": str(thing.id),
        "createdAt": thing.created_at,
        "updatedAt": thing.updated_at,
    }


def connection(items: list[Node], **paging: Any) -> Node:
    """Return the page of a list that `after`, `first` and `last` choose.

    An item's cursor is its position in the list, counted from one.
    """
    size = paging.get("first") or paging.get("last") or 0
    if size > _LARGEST_PAGE_SIZE:
        limit = f"the limit of {_LARGEST_PAGE_SIZE} records"
        raise Refusal(422, f"Requesting {size} records on the connection exceeds {limit}.")
    start = int(paging.get("after") or 0)
    stop = len(items)
    if paging.get("first") is not None:
        stop = min(stop, start + paging["first"])
    elif paging.get("last") is not None:
        start = max(start, stop - paging["last"])
    page = items[start:stop]
    numbered = enumerate(page, start + 1)
    return {
        "nodes": page,
        "edges": [{"node": item, "cursor": str(position)} for position, item in numbered],
        "totalCount": len(items),
        "pageInfo": {
            "hasPreviousPage": start > 0,
            "hasNextPage": stop < len(items),
            "startCursor": str(start + 1),
            "endCursor": str(stop),
        },
    }
