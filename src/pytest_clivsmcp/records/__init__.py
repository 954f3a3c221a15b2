"""The types that every layer shares, most of which are stored in a run's folder as JSON.

The names, order and defaults of their fields are the stored format. Runs that are stored already
must still load, so give a new field a default, and never rename or remove one.

Start with `result` (one trial) and `run` (run.json), then `transcript` (what an agent did).
"""
