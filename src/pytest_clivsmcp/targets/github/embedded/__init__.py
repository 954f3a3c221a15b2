"""An embedded GitHub: enough of the REST and GraphQL APIs for gh and github-mcp-server.

Start with `app.py`, which takes each request from `proxy.py` and hands it to `routes/` (REST) or
`graphql_api/`. Both read and change `state/`, and `payloads/` writes the REST replies.

Agents read the replies, so any change to one, even to the order of its keys, can change the token
counts that an experiment measures.
"""
