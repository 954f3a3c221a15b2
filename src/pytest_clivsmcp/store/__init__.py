"""Storing a run on disk, with credentials taken out on the way in.

Start with `run_folder.RunFolder`, which has a `Slot` for each trial's files. `transcripts`
stores what an agent printed and `kept` the files that it left, both through `redaction.Redactor`.
"""
