"""Keeps what a rank writes to its standard streams, as bytes, until somebody asks for it."""

import io
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from rankmedic.model.messages import LOG_CUT
from rankmedic.text.clean import from_whole_line

LOGGED = "\x1b_logged\x1b\\"
"""A rank puts this before each line that also goes into its own log file."""
KEPT_BYTES = 512 << 10
"""How much is kept of the end of all output, and of the beginning and the end of what is in no log file."""
START_BYTES = 64 << 10
"""How much is kept of the beginning of all output, for the log of a failed attempt."""
LINE_BYTES = 64 << 10
PIPE_BYTES = 1 << 20
"""The most that Linux lets any user's pipe hold."""
PROMPT_FLUSHES = 5000

_MARK = LOGGED.encode()
_LOGGED_LINE = re.compile(re.escape(_MARK) + b".*\n?")


class _End:
    """The last bytes of a stream."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self.is_cut = False

    def add(self, data: bytes) -> None:
        self._chunks.append(data)
        self._size += len(data)
        while self._size - len(self._chunks[0]) >= KEPT_BYTES:
            self._size -= len(self._chunks.popleft())
            self.is_cut = True

    def text(self, size: int = sys.maxsize, then: bytes = b"", *, whole_lines: bool = True) -> str:
        data = b"".join([*self._chunks, then])
        text = data[-size:].decode(errors="replace")
        return from_whole_line(text) if whole_lines and (self.is_cut or len(data) > size) else text


class Output:
    def __init__(self) -> None:
        self.size = 0
        self.open_line = b""
        self._start = b""
        self._all = _End()
        # "Printed" is the output that goes into no log file.
        self._printed_start = b""
        self._printed_end = _End()

    def add(self, data: bytes) -> bytes:
        """Return the lines that this completes. Only the beginning of a very long one is kept."""
        self.size += len(data)
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self.open_line += data[: max(0, LINE_BYTES - len(self.open_line))]
            return b""
        lines, self.open_line = self.open_line + data[:end], data[end:]
        self._all.add(lines)
        if len(self._start) < START_BYTES:
            self._start += lines[:START_BYTES]
        printed = _LOGGED_LINE.sub(b"", lines) if b"\x1b" in lines else lines
        if len(self._printed_start) < KEPT_BYTES:
            self._printed_start += printed
        elif printed:
            self._printed_end.add(printed)
        return lines

    def end(self, size: int = sys.maxsize, *, whole_lines: bool = True) -> str:
        return self._all.text(size, self.open_line, whole_lines=whole_lines).replace(LOGGED, "")

    def start(self) -> str:
        """Return the first lines."""
        return self._start[:START_BYTES].rpartition(b"\n")[0].decode(errors="replace").replace(LOGGED, "")

    @property
    def is_cut(self) -> bool:
        return self._all.is_cut

    def printed(self) -> str:
        between = f"{LOG_CUT}\n" if self._printed_end.is_cut else ""
        last = self._printed_end.text(then=_LOGGED_LINE.sub(b"", self.open_line))
        return self._printed_start.decode(errors="replace") + between + last


class _PromptWriter(io.BufferedWriter):
    flushes = 0

    def flush(self) -> None:
        super().flush()
        self.flushes += 1
        if self.flushes == PROMPT_FLUSHES and getattr(sys.stdout, "buffer", None) is self:
            stream: Any = sys.stdout
            sys.stdout = open(1, "w", PIPE_BYTES // 4, stream.encoding, stream.errors, closefd=False)  # noqa: SIM115


@cache
def _prompt_stream(encoding: str, errors: str | None) -> Any:
    """There is one for all attempts, since a step may keep it for later ranks."""
    return io.TextIOWrapper(_PromptWriter(io.FileIO(1, "w", closefd=False)), encoding, errors, line_buffering=True)


@contextmanager
def printing_promptly() -> Iterator[None]:
    """Write each line at once, so that a kill loses none, until so many have come that this would cost too much."""
    before: Any = sys.stdout
    if not before or id(before) != id(sys.__stdout__):  # the script prints to a place of its own
        yield
        return
    if _prompt_stream(before.encoding, before.errors).closed:
        _prompt_stream.cache_clear()
    sys.stdout = prompt = _prompt_stream(before.encoding, before.errors)
    prompt.buffer.flushes = 0
    try:
        yield
    finally:
        flush_standard_streams()
        sys.stdout = before


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
