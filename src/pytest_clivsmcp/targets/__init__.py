"""Targets: the things that agents work on and that we must provide, such as GitHub or a browser.

Start with `base.Target`, which says what a target does. `browser.py` is the smallest example.
`registry.py` lists the targets, and is how the rest of the package reaches them.
"""
