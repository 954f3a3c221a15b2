"""Turning a transcript into a result: what it cost, whether it stayed in surface, how it ended.

Start with `results.build_result`, which puts together what `measures` and `outcome` work out.
`surface/` judges single calls, and `attribution` says where the tokens went. Nothing here starts a
process or knows which agent ran.
"""
