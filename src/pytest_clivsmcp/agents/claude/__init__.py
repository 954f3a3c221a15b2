"""The adapter for Claude Code. Start with `run` in runner.py; login.py has its credentials."""

NAME = "claude"
