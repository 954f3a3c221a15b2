"""The sections of a report. Each is a function that takes a `Summary` and yields blocks.

`document.SECTIONS` puts them in order. `outcomes.claims` is a short one to copy.
"""
