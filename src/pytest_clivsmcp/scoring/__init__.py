"""Turning a transcript into a result: what it cost, whether it stayed in surface, how it ended.

Start with `results`, which puts together what `measures` works out. `surface` judges single calls,
with `shell_rule` for the shell. `turns` says where the tokens went. `tool_use` counts the calls to
each tool, and `waste` finds those that a fix could spare. Nothing here starts a process or knows
which agent ran.
"""
