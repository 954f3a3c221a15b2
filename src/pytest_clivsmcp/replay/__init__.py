"""Playing a live trial's calls again, against today's tool.

Start with `playback`, which stands in for the model. `recording` reads the live run. `values`
follows what the model took from the replies, by comparing `replies`. `rewriting` and `attempts`
turn what it wrote into today's. `correction` works out the tokens.
"""
