"""`rankmedic logs`."""

import sys
import time
from argparse import Namespace
from collections import Counter

from rankmedic.api.prefect import storage_options
from rankmedic.diagnosis.attempt_logs import AttemptLog, AttemptLogs
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import RankmedicError
from rankmedic.text.clean import printable
from rankmedic.text.words import some

FOLLOW_SECONDS = 1


def logs(arguments: Namespace) -> int:
    root, folders = open_stages(arguments.logging_dir, storage_options(arguments.storage_block))
    if len(folders) > 1:
        raise RankmedicError(f"{root.url} holds several stages. Name one: {some(folder.url for folder in folders)}")
    source, shown = AttemptLogs(folders[0], arguments.rank), _Shown()
    log = source.read(arguments.attempt)
    shown.add(log)
    while arguments.follow and not log.is_final:
        time.sleep(FOLLOW_SECONDS)
        before, log = log, source.read(arguments.attempt)
        for missed in range(before.attempt or 1, log.attempt or 0):
            shown.add(source.read(missed))
        shown.add(log)
    return 0


class _Shown:
    """Prints each line of an attempt once, although each look gives the end of its log again."""

    def __init__(self) -> None:
        self._attempt: int | None = None
        self._state = ""
        self._lines: Counter[str] = Counter()

    def add(self, log: AttemptLog) -> None:
        if log.attempt != self._attempt:
            self._attempt, self._lines, self._state = log.attempt, Counter(), ""
        if (state := log.title.rpartition(": ")[2]) != self._state:
            self._state = state
            print(printable(log.title), file=sys.stderr)
        seen: Counter[str] = Counter()
        for line in printable(log.text).splitlines():
            seen[line] += 1
            if seen[line] > self._lines[line]:
                print(line)
        self._lines |= seen
        sys.stdout.flush()
