"""An embedded GitHub: enough of the REST and GraphQL APIs for gh and github-mcp-server.

Start with `app.py`, which hands each request to a REST route (see `routing.py`) or to
`graphql_api.py`. Both read and change `state.py`. `payloads.py` writes the REST replies, and
`graphql_nodes.py` the GraphQL ones.

Agents read the replies, so any change to one, even to the order of its keys, can change the token
counts that an experiment measures.
"""
