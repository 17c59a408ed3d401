"""Reads the text of a list or a table."""

import os
import re
import sys

import fsspec

from rankmedic.errors import PipelineError, describe

MAX_LIST_BYTES = 512 << 20
BYTE_ORDER_MARK = "\ufeff"


def is_pipe(location: str) -> bool:
    """Say whether it can be read only once, and only by this process."""
    is_special = os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location))
    return location in ("-", "/dev/stdin") or location.startswith(("/dev/fd/", "/proc/self/fd/")) or is_special


def lines_of(text: str) -> list[str]:
    """Take one input from each line, or from between NULs as `find -print0` writes them. Blank lines are left out."""
    if "\0" in text:
        return list(filter(None, text.split("\0")))
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return list(filter(None, lines))


def read_text(location: str) -> str:
    try:
        data = _read(location)
    except Exception as error:
        raise PipelineError(f"cannot read the list {location}: {describe(error)}") from None
    if len(data) > MAX_LIST_BYTES:
        raise PipelineError(f"the list {location} is larger than {MAX_LIST_BYTES >> 20} MB")
    text = data.decode("utf-8", "surrogateescape")
    if "\0" in text and (b"\0\n" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))):
        raise PipelineError(f"the list {location} looks like UTF-16. Save it as UTF-8")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise PipelineError(f"{location} is a spreadsheet's own format. Save it as CSV")
    return _without_marks(text) if BYTE_ORDER_MARK in text else text


def _read(location: str) -> bytes:
    if location == "-":
        return sys.stdin.buffer.read(MAX_LIST_BYTES + 1)
    if is_pipe(location):  # fsspec would seek in it
        with open(location, "rb") as pipe:
            return pipe.read(MAX_LIST_BYTES + 1)
    with fsspec.open(location, "rb", compression="infer", expand=False) as file:
        return bytes(file.read(MAX_LIST_BYTES + 1))


def _without_marks(text: str) -> str:
    """Remove the byte order marks, each of which shows where one of several joined files began.

    A mark in the middle of a line follows a file that had no last line break, so it becomes a separator.
    """
    text = re.sub(rf"(?:^|(?<=[\n\r\0])){BYTE_ORDER_MARK}+", "", text)
    return text.replace(BYTE_ORDER_MARK, "\0" if "\0" in text else "\n")
