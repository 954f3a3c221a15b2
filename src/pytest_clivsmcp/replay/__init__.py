"""Playing a live trial's calls again against today's tool, as a snapshot test.

Start with `playback`, which stands in for the model, and carries today's `ids` into its calls.
`snapshot` takes down all that the model would have seen. `comparison` sets that against the
`recording`, less the `noise` that today's plays show. `correction` works out the tokens.
"""
