"""Files as editors and shells save them: UTF-8 or UTF-16, with a byte order mark or without."""

from json import detect_encoding


def decoded(content: bytes) -> str:
    return content.decode(detect_encoding(content), errors="replace")
