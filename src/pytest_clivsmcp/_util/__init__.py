"""Small helpers that know nothing about experiments, and import nothing else of ours.

Each module stands alone: room on a `disk`, file `locks`, `logs`, `signals`, `text` for messages,
and `web`, which serves an app on loopback.
"""
