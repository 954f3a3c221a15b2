"""A whole run: preparing it, coordinating its workers, and opening it again later.

Start with `plan.RunPlan`, the trials that one pytest command wants from one experiment, and
`preparation`, which gets them ready. While trials run, each worker reaches the store through
`store_client`, which applies `limits` and `rounds`. `loading/`, `abandoned`, `recompute`,
`redact` and `merging` work on stored runs.
"""
