"""Playing a live trial's calls again against today's tool, as a snapshot test.

Start with `playback`, which stands in for the model, and carries today's `ids` into its calls.
`comparison` sets all that the model would have seen against the recording. `noise` tells a change
from what differs on every play. `correction` works out today's tokens.
"""
