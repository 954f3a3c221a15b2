"""Starting a coding agent for a trial, and reading what it prints.

Each of claude/, codex/ and opencode/ holds the adapter for one agent, and rehearsal/ holds the
scripted model. Start with adapter.py, which says what an adapter does, and launch.py, which says
what it is given. The rest of the plugin reaches the adapters through hooks.py.
"""
