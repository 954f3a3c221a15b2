"""Words for what `analysis` has worked out, and a model's opinions and proposals.

Start at `document.Report`. It lays a summary out once, as `blocks`, for every format: first the
`overview`, and then the `sections`. `gate` words `clivsmcp compare`. `judge` and `proposals` put
their questions to a model through `asking`.
"""
