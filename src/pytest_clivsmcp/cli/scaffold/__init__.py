"""The files that `clivsmcp init` writes for a new experiment.

`bundled.py` copies one of the example experiments. `own_tool.py` fills in `templates/` for the
user's own tool, with `cli_arm.py` and `mcp_arm.py` for its two arms. Neither writes to the user's
folder: they return the files, and `writing.py` writes them.
"""
