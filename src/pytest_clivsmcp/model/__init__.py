"""The scripted model: an API on loopback that plays a task's script against the real agent.

A script yields the actions of actions.py, and player.py turns each into a tool call of the agent.
messages_api.py and openai_api.py serve those calls as a model's replies, with the token counts that
usage.py estimates. Start with player.py.
"""
