"""The adapter for OpenCode. Start with `run` in runner.py."""

NAME = "opencode"
