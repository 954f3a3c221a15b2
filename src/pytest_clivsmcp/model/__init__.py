"""The model's side of a trial: a scripted model on loopback, and a real one's token counts.

Start with script.py, which has the actions that a script yields. player.py turns each into a tool
call of the real agent, and apis.py serves those as a model's replies, with the tokens that usage.py
estimates. replies.py reads the tokens that a real API reports.
"""
