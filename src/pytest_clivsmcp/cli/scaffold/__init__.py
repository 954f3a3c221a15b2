"""The files that `clivsmcp init` writes for a new experiment.

`bundled.py` copies one of the example experiments. `own_tool.py` fills in `templates/` for the
user's own tool, with `cli_arm.py` and `mcp_arm.py` for its two arms, and `twin.py` for one that is
generated. They only return the files, and `writing.py` writes them. `credentials.py` keeps what is
secret out of them.
"""
