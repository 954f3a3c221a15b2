"""The adapter for Codex. Start with `run` in runner.py.

Its stream leaves out the turns and some calls, so session_log.py adds them from its own log.
"""

NAME = "codex"
