"""The statistics of a run: pure functions from its results to figures.

Start at `summary.summarise`, which computes all that a report shows. `pairs` matches the trials
of two arms, `verdict` tests them, `answer` decides what to ship, and `findings` says what to fix.
`gate` compares two runs, and `statistics` holds the methods.

The field names of the dataclasses here are keys in the JSON report, so they must not be renamed.
"""
