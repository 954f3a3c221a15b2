"""Asking a model about a stored run: for its opinion, or for a change to the tool's text.

`asking` makes the calls. For the judge, start at `passes.judge_run`, and for a change at
`proposals.ToolText`. `evidence` chooses what either is shown of a trial.

The judge's answer is cached by a digest of its prompt, so after any change to the wording or to
the evidence, every question is asked and paid for again.
"""
