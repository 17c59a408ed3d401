"""Collects, in the fork server, what is known of one running attempt."""

import pickle
import re
import time

from rankmedic.model.culprits import Suspect
from rankmedic.model.messages import Progress, State
from rankmedic.runner.machine import host
from rankmedic.runner.meter import Meter
from rankmedic.text.clean import clean, from_whole_line, without_progress_bars
from rankmedic.text.redact import redact
from rankmedic.verdicts.logs.records import READING

LOG_BYTES = 128 << 10
HELD_SECONDS = 0.2
"""A heartbeat names a document that has been held for this long, in case the job is then killed as a whole."""
PRINTED_BYTES = 512 << 10
"""So much is kept of the beginning of what a rank prints, and as much of the end."""
LOGGED = "\x1b_logged\x1b\\"
"""A rank puts this before each line that also goes into its own log file."""
_LOGGED_LINE = re.compile(f"{re.escape(LOGGED)}.*\n?")


class Recorder:
    def __init__(self, pid: int, meter: Meter) -> None:
        self.done = False
        self.state: State | None = None
        """What the rank itself says of its end."""
        self.peak_memory = 0
        self._open_note, self._suspects, self._has_failed = b"", list[Suspect](), False
        self._moved, self._moved_at = meter.moved, time.monotonic()
        self.pid, self._meter = pid, meter
        self._started, self._began = time.time(), time.monotonic()
        self._log, self._open_line = "", b""
        self._cut = False
        self._printed_first, self._printed_last, self._printed_cut = "", "", False
        self._bytes_logged = 0
        self._input_file: str | None = None
        self._files_opened = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def activity(self) -> tuple[int, ...]:
        """Changes whenever the rank logs or moves a document."""
        return (self._bytes_logged, *(step.yielded for step in self._meter.read()))

    def on_output(self, data: bytes) -> None:
        self._bytes_logged += len(data)
        data = self._open_line + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if len(data) - end > LOG_BYTES:
            end = len(data)
        text, self._open_line = data[:end].decode(errors="replace"), data[end:]
        self._keep_printed(_LOGGED_LINE.sub("", text))
        text = text.replace(LOGGED, "")
        for reading in READING.finditer(text):
            self._input_file, self._files_opened = reading["file"], self._files_opened + 1
        self._log += text
        if len(self._log) > 2 * LOG_BYTES:
            self._log = re.sub(r"\n{3,}", "\n\n", without_progress_bars(self._log))
            self._cut |= len(self._log) > LOG_BYTES
            self._log = self._log[-LOG_BYTES:]

    def on_input(self, name: str) -> None:
        self._input_file, self._files_opened = name, self._files_opened + 1

    def on_note(self, data: bytes) -> None:
        """Take what the rank has said through `Meter.note`: each fact is pickled, and then a line of hexadecimal."""
        *lines, self._open_note = (self._open_note + data).split(b"\n")
        for fact in (pickle.loads(bytes.fromhex(line.decode())) for line in lines):
            if isinstance(fact, Suspect):
                self._suspects.append(fact)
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
            suspects=tuple(suspects),
        )

    def log(self, size: int = 2 * LOG_BYTES) -> str:
        """The end of the rank's output, without variable values or secrets."""
        text = self._log + self._open_line.decode(errors="replace").replace(LOGGED, "")
        return redact(clean(from_whole_line(text[-size:]) if self._cut or len(text) > size else text))

    def printed(self) -> str:
        """Return the output that is in no log file, without secrets."""
        last = self._printed_last + _LOGGED_LINE.sub("", self._open_line.decode(errors="replace"))
        if not (self._printed_first or last):
            return ""
        between = "\n[the middle of the output is left out]\n" if self._printed_cut else ""
        text = self._printed_first + between + (from_whole_line(last) if between else last)
        return redact(clean(text)).strip("\n")

    def _keep_printed(self, text: str) -> None:
        if len(self._printed_first) < PRINTED_BYTES:
            self._printed_first += text
            return
        self._printed_last += text
        if len(self._printed_last) > 2 * PRINTED_BYTES:
            self._printed_last, self._printed_cut = self._printed_last[-PRINTED_BYTES:], True
