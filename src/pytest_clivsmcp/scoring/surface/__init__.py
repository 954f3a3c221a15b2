"""Judging tool calls: did the agent stay on its surface, the tools that its arm may use?

Start with `classifier`, which gives each call a verdict, and `shell`, which has the rules for shell
calls. `syntax` reads shell text for them. `delivery` checks the tools that the agent started with,
`use` says which of them it called, and `examples` judges the commands that a skill suggests.
"""
