"""Undoes what web pages, chats and word processors do to the spaces in a text."""

import re

_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def plain_spaces(text: str) -> str:
    """Replaces no-break and other wide spaces with plain ones, and drops the characters that have no width."""
    return text if text.isascii() else _SPACES.sub(" ", _INVISIBLE.sub("", text))
