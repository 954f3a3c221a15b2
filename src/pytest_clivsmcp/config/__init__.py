"""Reading the files that users write, and explaining what is wrong with them.

Start with `experiment`, which reads experiment.toml and tools/NAME.md, and `arm`, which has the
keys of an arm. `task_file` reads tasks/NAME.md, and `server_files` an MCP config. A mistake in any
of them raises a `SetupError` that names the file.
"""
