"""Playing a live trial's calls again, against today's tool.

Start with `playback`, which stands in for the model. `recording` reads the live run. `values`
follows what the model took from the replies, with the help of `replies` and `attempts`.
`correction` works out the tokens.
"""
