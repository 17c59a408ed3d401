"""Keeps what a rank writes to its standard streams, as bytes, until somebody asks for it."""

import io
import re
import sys
from collections import deque

from rankmedic.text.clean import from_whole_line

LOGGED = "\x1b_logged\x1b\\"
"""A rank puts this before each line that also goes into its own log file."""
KEPT_BYTES = 512 << 10
"""Of the end of all output, and of the beginning and the end of what is in no log file."""
LINE_BYTES = 64 << 10
PROMPT_FLUSHES = 5000

_MARK = LOGGED.encode()
_LOGGED_LINE = re.compile(re.escape(_MARK) + b".*\n?")


class _End:
    """The last bytes of a stream."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size, self.is_cut = 0, False

    def add(self, data: bytes) -> None:
        self._chunks.append(data)
        self._size += len(data)
        while self._size - len(self._chunks[0]) >= KEPT_BYTES:
            self._size, self.is_cut = self._size - len(self._chunks.popleft()), True

    def text(self, size: int = sys.maxsize, then: bytes = b"", *, whole_lines: bool = True) -> str:
        data = b"".join([*self._chunks, then])
        text = data[-size:].decode(errors="replace")
        return from_whole_line(text) if whole_lines and (self.is_cut or len(data) > size) else text


class Output:
    def __init__(self) -> None:
        self.size = 0
        self._all, self._printed, self._first = _End(), _End(), b""
        self._open_line = b""

    def add(self, data: bytes) -> bytes:
        """Return the lines that this completes. Only the beginning of a very long one is kept."""
        self.size += len(data)
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._open_line += data[: max(0, LINE_BYTES - len(self._open_line))]
            return b""
        lines, self._open_line = self._open_line + data[:end], data[end:]
        self._all.add(lines)
        printed = _LOGGED_LINE.sub(b"", lines) if b"\x1b" in lines else lines
        if len(self._first) < KEPT_BYTES:
            self._first += printed
        elif printed:
            self._printed.add(printed)
        return lines

    def end(self, size: int = sys.maxsize, *, whole_lines: bool = True) -> str:
        return self._all.text(size, self._open_line, whole_lines=whole_lines).replace(LOGGED, "")

    def printed(self) -> str:
        between = "[the middle of the output is left out]\n" * self._printed.is_cut
        last = self._printed.text(then=_LOGGED_LINE.sub(b"", self._open_line))
        return self._first.decode(errors="replace") + between + last


class _Stdout(io.BufferedWriter):
    flushes = 0

    def flush(self) -> None:
        super().flush()
        self.flushes += 1
        if self.flushes == PROMPT_FLUSHES and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=False)


def buffer_heavy_printing() -> None:
    """Write each line at once, so that a kill loses none, until so many have come that this would cost too much."""
    sys.stdout = io.TextIOWrapper(_Stdout(io.FileIO(1, "w", closefd=False), LINE_BYTES), "utf-8", line_buffering=True)
