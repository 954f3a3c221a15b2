"""Reading the files that users write, and explaining what is wrong with them.

Start with `experiment`, which reads experiment.toml, and `arm`, which has the keys of an arm.
`tool_file` reads an arm from tools/NAME.md, `task_file` a task from tasks/NAME.md, and
`server_files` an MCP config. A mistake in any of them raises a `SetupError` that names the file.
"""
