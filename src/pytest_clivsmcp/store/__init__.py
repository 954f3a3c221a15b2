"""The run folder, and redaction on the way in."""
