"""The judge: a model that reads a stored run and gives its opinion, which changes no outcome.

Start at `passes.judge_run`, which decides what to ask. `evidence` chooses what the model is shown,
`questions` holds the prompts and checks the answers, and `client` makes the calls.

An answer is cached by a digest of its prompt, so after any change to the wording or to the
evidence, every question is asked and paid for again.
"""
