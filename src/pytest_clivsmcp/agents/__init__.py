"""Starting a coding agent for a trial, and reading what it prints.

Start with launch.py, which says what an agent is given. hooks.py passes that to the adapter in
claude/, codex/ or opencode/. Each has a runner.py, which starts the agent, a stream.py, which reads
its output, and a translator.py, which turns a rehearsal script into its tool calls. What they share
is in runners.py, streams.py and endpoint.py.
"""
