"""GraphQL, executed against GitHub's published schema.

Start with `execution.py`. A query begins at a field in `queries.py` or `mutations.py`, and goes on
through nodes, which `nodes.py` explains.
"""

from .execution import answer_query, load_schema

__all__ = ["answer_query", "load_schema"]
