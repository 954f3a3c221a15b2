"""Describing a picture by its type and dimensions."""

import base64
import io
import struct
from contextlib import suppress

# Enough base64 for a JPEG's dimensions, which follow its metadata.
_HEAD_LENGTH = 2**18


def describe_picture(media_type: object, content: bytes | str) -> str:
    """Return such as "image/png, 800x600". Text is taken as base64."""
    import imagesize

    with suppress(ValueError, struct.error):
        if isinstance(content, str):
            content = base64.b64decode(content[:_HEAD_LENGTH])
        width, height = imagesize.get(io.BytesIO(content))
        if width > 0:
            return f"{media_type}, {width}x{height}"
    return str(media_type)
