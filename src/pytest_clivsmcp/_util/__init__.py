"""Small helpers that know nothing about experiments, and import nothing else of ours.

Each module stands alone: file `locks`, `logs`, `signals`, `text` for messages, TCP `tunnels`, and
`web`, which serves an app on loopback.
"""
