"""Runs and their trials, without pytest.

To follow a trial, read `options`, `plan`, `start`, `attempt` and `agent_run`, in that order.
`trial` is what a task sees of an attempt. `limits` decides whether a trial may start or go on,
from the `session_state` that all the processes share. `loading` opens a stored run.
"""
