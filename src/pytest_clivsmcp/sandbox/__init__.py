"""What surrounds an agent in a trial: its folders, variables, programs and confinement.

Start with `prepared_arm.PreparedArm`, which is an arm resolved on this machine. `process` runs the
agent in a `folders.TrialFolder`, and `ledger` records what must be cleaned up even after a crash.
`confinement` confines it: `visibility` chooses its files, and `gateway` is its way to the network.
`toolcache` installs the programs that arms need, and `runners` those that npx or uvx would fetch.

`supervisor`, `socket_maker` and each `*_main` are scripts, which cannot import our package.
"""
