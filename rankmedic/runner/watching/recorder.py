"""Collects, in the server, what is known of one running attempt."""

import pickle
import sys
import time
import traceback

from rankmedic.model.checkpoints import Replayed
from rankmedic.model.culprits import Suspect
from rankmedic.model.messages import LOG_CUT, Progress, ReceiptCopy, Returned, Secrets, Spare, State
from rankmedic.model.verdict import Raised
from rankmedic.runner.shared.machine import host
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.output import LOGGED, START_BYTES, Output
from rankmedic.runner.watching.stall import News
from rankmedic.text.clean import clean, from_whole_line
from rankmedic.text.redact import redact, without
from rankmedic.text.secrets import remember_secrets
from rankmedic.verdicts.logs.records import READING

LOG_BYTES = 256 << 10
ECHO_BYTES = 1 << 20
"""The most that is echoed from one heartbeat to the next."""
HELD_SECONDS = 0.2
"""A heartbeat names a document that has been held for this long, in case the job is then killed as a whole."""


class Recorder:
    def __init__(self, pid: int, meter: Meter, *, echoes: bool = False) -> None:
        self.pid = pid
        self._meter = meter
        self._output = Output()
        self._news = News()
        self._to_echo = bytearray() if echoes else None
        self.done = self._has_failed = False
        self.state: State | None = None
        """What the rank itself says of its end."""
        self.spare: Spare | None = None
        self.receipt: str | None = None
        self.returned: int | None = None
        """The exit code of an attempt whose process lives on."""
        self.peak_memory = 0
        self.own_secrets: list[str] = []
        """The secrets in this attempt's rows. To look for those of every row in every log would take too long."""
        self._started = time.time()
        self._began = time.monotonic()
        self._open_note = b""
        self._suspects: list[Suspect] = []
        self._raised: list[Raised] = []
        self._moved, self._moved_at = meter.moved, self._began
        self._input_file: str | None = None
        self._files_opened = 0
        self._replayed: list[Replayed] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def activity(self) -> tuple[float, ...]:
        """Return something that changes when the rank moves a document, or logs a line that it has not just logged."""
        return (self._news.look(self._output), *self._meter.moved)

    def on_stall(self) -> None:
        """Drop the repeats, which would push the error before them out of the log's end."""
        if (text := self._news.before_repeats(self._output)) is not None:
            self._output = Output()
            self._output.add(text.encode())

    @property
    def output_size(self) -> int:
        return self._output.size

    def last_output(self, size: int) -> str:
        return self._redacted(clean(self._output.end(min(size, LOG_BYTES), whole_lines=size > LOG_BYTES)))

    def on_exception(self) -> None:
        self.on_output(f"\n{traceback.format_exc()}".encode(errors="replace"))

    def on_output(self, data: bytes) -> None:
        lines = self._output.add(data)
        if self._to_echo is not None and len(self._to_echo) < ECHO_BYTES:
            self._to_echo += lines
            if len(self._to_echo) >= ECHO_BYTES:
                self._to_echo += b"[rankmedic leaves out some lines here, because too many came at once]\n"
        if b"\x1b" in lines and b"Reading input file" in lines:  # the mark of a logged line is the quicker to look for
            for reading in READING.finditer(lines.decode(errors="replace")):
                self.on_input(reading["file"])

    def echo(self, *, is_last: bool = False) -> None:
        """Write the new lines to standard error. They have waited, so that a secret in them is known and whole."""
        if self._to_echo is None:
            return
        if is_last:
            self._to_echo += self._output.open_line
        else:
            is_inside_a_key = self._to_echo.rfind(b"-----BEGIN") > self._to_echo.rfind(b"-----END")
            if is_inside_a_key and len(self._to_echo) < ECHO_BYTES:
                return
        lines = bytes(self._to_echo)
        del self._to_echo[: len(lines)]  # another thread may have added more
        text = self._redacted(clean(lines.decode(errors="replace").replace(LOGGED, ""))).strip("\n")
        if text:
            print(text, file=sys.stderr, flush=True)

    def on_input(self, name: str) -> None:
        self._input_file = name
        self._files_opened += 1

    def on_note(self, data: bytes) -> None:
        """Take what the rank has said through `Meter.note`. Each fact is a line, of a pickle in hexadecimal."""
        *lines, self._open_note = (self._open_note + data).split(b"\n")
        for line in lines:
            fact = pickle.loads(bytes.fromhex(line.decode()))
            if isinstance(fact, Suspect):
                self._suspects.append(fact)
            elif isinstance(fact, Raised):
                self._raised.append(fact)
            elif isinstance(fact, Replayed):
                self._replayed.append(fact)
            elif isinstance(fact, ReceiptCopy):
                self.receipt = fact.text
            elif isinstance(fact, Secrets):
                remember_secrets(fact.values)
            elif isinstance(fact, Spare):
                self.spare = fact
            elif isinstance(fact, Returned):
                self.returned = fact.code
                self.on_memory(fact.peak_memory)
            else:
                self.done = fact is None  # otherwise it is a `State`
                self.state = fact

    def on_memory(self, size: int) -> None:
        self.peak_memory = max(self.peak_memory, size)

    def on_signal(self, number: int) -> None:
        self._meter.tell_to_end(number)

    def on_failure(self) -> None:
        self._meter.blame_the_active()
        self._has_failed = True

    def held(self) -> float:
        """Return for how long a step has held its document, as far as the calls of this method have seen."""
        now, moved = time.monotonic(), self._meter.moved
        if moved != self._moved or not (self._has_failed or self._meter.holds_a_document()):
            self._moved, self._moved_at = moved, now
        return now - self._moved_at

    def progress(self) -> Progress:
        held = self.held()
        suspects = self._current_suspects(held)
        return Progress(
            host=host(),
            pid=self.pid,
            started=round(self._started, 3),
            seconds=round(self.seconds, 3),
            input_file=self._input_file and self._redacted(self._input_file),
            files_opened=self._files_opened,
            steps=self._meter.read(succeeded=self.done),
            peak_memory=self.peak_memory,
            raised=tuple(self._raised),
            suspects=() if self.done else suspects,
            replayed=tuple(self._replayed),
        )

    def _current_suspects(self, held: float) -> tuple[Suspect, ...]:
        """Return the documents that the rank has named, or else what a failed or slow step is holding."""
        if self._suspects:
            return tuple(self._suspects)
        if self.done or not (self._has_failed or held >= HELD_SECONDS):
            return ()
        suspect = self._meter.suspect(held)
        return (suspect,) if suspect else ()

    def log(self, size: int = LOG_BYTES) -> str:
        """Return the end of the rank's output, without variable values or secrets."""
        text = self._redacted(clean(self._output.end(4 * size)))  # progress bars and values take most of the room
        return text if len(text) <= size else from_whole_line(text[-size:])

    def log_with_start(self) -> str:
        """As `log`, for an attempt that has failed. A log that must be cut keeps its first lines too."""
        whole = self._redacted(clean(self._output.end()))
        if not self._output.is_cut and len(whole) <= START_BYTES + LOG_BYTES:
            return whole
        end = whole if len(whole) <= LOG_BYTES else from_whole_line(whole[-LOG_BYTES:])
        return f"{self._redacted(clean(self._output.start()))}\n{LOG_CUT}\n{end}"

    def _redacted(self, text: str) -> str:
        return redact(without(self.own_secrets, text))

    def printed(self) -> str:
        """Return the output that is in no log file, without secrets."""
        text = self._output.printed()
        return self._redacted(clean(text)).strip("\n") if text else ""
