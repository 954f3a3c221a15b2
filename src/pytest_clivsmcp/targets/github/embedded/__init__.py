"""An embedded GitHub: enough of the REST and GraphQL APIs for gh and github-mcp-server."""
