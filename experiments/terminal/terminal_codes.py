"""Codes for an agent to copy from a screen."""

# No two of these look alike, and none means anything to Markdown or a shell.
ALPHABET = "ACDEFHJKMNPRTWXY3479"


def draw_code(rng):
    return "".join(rng.choices(ALPHABET, k=6))
