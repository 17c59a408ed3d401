"""Collects, in the server, what is known of one running attempt."""

import pickle
import time
import traceback

from rankmedic.model.culprits import Suspect
from rankmedic.model.messages import Progress, Returned, Spare, State
from rankmedic.model.verdict import Raised
from rankmedic.runner.machine import host
from rankmedic.runner.meter import Meter
from rankmedic.runner.output import Output
from rankmedic.runner.stall import News
from rankmedic.text.clean import clean, from_whole_line
from rankmedic.text.redact import redact
from rankmedic.verdicts.logs.records import READING

LOG_BYTES = 256 << 10
HELD_SECONDS = 0.2
"""A heartbeat names a document that has been held for this long, in case the job is then killed as a whole."""


class Recorder:
    def __init__(self, pid: int, meter: Meter) -> None:
        self.pid, self._meter, self._output = pid, meter, Output()
        self._news = News()
        self.done = self._has_failed = False
        self.state: State | None = None
        """What the rank itself says of its end."""
        self.spare: Spare | None = None
        self.returned: int | None = None
        """The exit code of an attempt whose process lives on."""
        self.peak_memory = 0
        self._started, self._began = time.time(), time.monotonic()
        self._open_note, self._suspects, self._raised = b"", list[Suspect](), list[Raised]()
        self._moved, self._moved_at = meter.moved, self._began
        self._input_file: str | None = None
        self._files_opened = 0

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
        return redact(clean(self._output.end(min(size, LOG_BYTES), whole_lines=size > LOG_BYTES)))

    def on_exception(self) -> None:
        self.on_output(f"\n{traceback.format_exc()}".encode(errors="replace"))

    def on_output(self, data: bytes) -> None:
        lines = self._output.add(data)
        if b"\x1b" in lines and b"Reading input file" in lines:  # the mark of a logged line is the quicker to look for
            for reading in READING.finditer(lines.decode(errors="replace")):
                self.on_input(reading["file"])

    def on_input(self, name: str) -> None:
        self._input_file, self._files_opened = name, self._files_opened + 1

    def on_note(self, data: bytes) -> None:
        """Take what the rank has said through `Meter.note`. Each fact is a line, of a pickle in hexadecimal."""
        *lines, self._open_note = (self._open_note + data).split(b"\n")
        for fact in (pickle.loads(bytes.fromhex(line.decode())) for line in lines):
            if isinstance(fact, Suspect):
                self._suspects.append(fact)
            elif isinstance(fact, Raised):
                self._raised.append(fact)
            elif isinstance(fact, Spare):
                self.spare = fact
            elif isinstance(fact, Returned):
                self.returned = fact.code
            else:
                self.done, self.state = fact is None, fact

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
        is_telling = not self.done and (self._has_failed or held >= HELD_SECONDS)
        suspects = self._suspects or filter(None, [self._meter.suspect(held)] if is_telling else ())
        return Progress(
            host=host(),
            pid=self.pid,
            started=round(self._started, 3),
            seconds=round(self.seconds, 3),
            input_file=self._input_file and redact(self._input_file),
            files_opened=self._files_opened,
            steps=self._meter.read(succeeded=self.done),
            peak_memory=self.peak_memory,
            raised=tuple(self._raised),
            suspects=() if self.done else tuple(suspects),
        )

    def log(self, size: int = LOG_BYTES) -> str:
        """Return the end of the rank's output, without variable values or secrets."""
        text = redact(clean(self._output.end(4 * size)))  # progress bars and values take most of the room
        return text if len(text) <= size else from_whole_line(text[-size:])

    def printed(self) -> str:
        """Return the output that is in no log file, without secrets."""
        return redact(clean(text)).strip("\n") if (text := self._output.printed()) else ""
