"""GitHub as a target: a private repository for each trial, on the real one or an embedded one.

Start with `target.py`, which is what `github = true` adds to an experiment, and `repo.py`, which
is what a task gets from the `github_repo` fixture. `backends.py` gives a trial one of the two
GitHubs, and `embedded/` is the one that runs in memory.
"""
