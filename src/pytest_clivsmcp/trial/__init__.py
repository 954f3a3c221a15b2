"""Running one trial, with no knowledge of pytest or of other trials.

Start with `trial.Trial`, which is what a task is given. Behind it, `attempt.Attempt` takes a
`spec.TrialSpec` from its start to its result, using `resources` and `agent_run`. `markdown_task`
runs a task that is written in Markdown.
"""
