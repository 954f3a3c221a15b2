"""What surrounds an agent in a trial: its folders, variables, programs and confinement.

Start with `prepared_arm.PreparedArm`, which is an arm resolved on this machine. `process` runs the
agent in a `folders.TrialFolder`, `confinement` confines it, and `ledger` records what must be
cleaned up even after a crash. `toolcache` installs the programs that arms need, and `fetching`
those that npx or uvx would download.
"""
