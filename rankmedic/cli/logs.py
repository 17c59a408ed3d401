"""`rankmedic logs`."""

import re
import sys
import time
from argparse import Namespace
from collections import Counter

from rankmedic.app.ranks import parse_choice
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.attempt_logs import AttemptLog, AttemptLogs
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import RankmedicError
from rankmedic.journal.launch import last_launch
from rankmedic.journal.pins import read_pins
from rankmedic.journal.plan import read_plan
from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
from rankmedic.supervision.settings import RankChoice
from rankmedic.text.clean import printable
from rankmedic.text.names import shown_name
from rankmedic.text.words import some

FOLLOW_SECONDS = 1


def logs(arguments: Namespace) -> int:
    root, folders = open_stages(arguments.logging_dir, storage_options(arguments.storage_block))
    found = _by_input(folders, arguments.rank) or _stage_and_rank(root, folders, parse_choice(arguments.rank))
    source, shown = AttemptLogs(*found), _Shown()
    log = source.read(arguments.attempt)
    shown.add(log)
    while arguments.follow and not log.is_final:
        time.sleep(FOLLOW_SECONDS)
        before, log = log, source.read(arguments.attempt)
        for missed in range(before.attempt or 1, log.attempt or 0):
            shown.add(source.read(missed))
        shown.add(log)
    return 0


def _by_input(folders: list[Folder], text: str) -> tuple[Folder, int] | None:
    """Find the rank of an input by its name or its path. A number is a rank, except that an array goes by task ids."""
    is_rank = re.fullmatch(r"(?:[^:]+:)?\d+", text)
    for folder in folders if not is_rank or len(folders) == 1 else ():
        ledger, launch = read_ledger(folder), last_launch(folder)
        is_array = ledger.configured and ledger.configured.setup.is_array
        if launch is None or (is_rank and not is_array):
            continue
        for pin in read_pins(folder):
            meant = {
                name
                for name in pin.files
                if f"/{pin.folder}/{shown_name(name)}".endswith(f"/{text.removeprefix('./')}")
            }
            if len(meant) > 1:
                raise RankmedicError(f"{text} could mean {some(sorted(map(shown_name, meant)))}; give more of its path")
            share_of = pin.shares(launch.world_size)
            if ranks := [rank for rank in range(launch.world_size) if meant and not meant.isdisjoint(share_of(rank))]:
                return folder, ranks[0]
        if is_array:
            raise RankmedicError(f"the array of {folder.url} has no task {text}")
    if not is_rank:
        raise RankmedicError(f"{text} is neither a rank, such as 7 or 2:7, nor the name of a pinned input")
    return None


def _stage_and_rank(root: Folder, folders: list[Folder], choice: RankChoice) -> tuple[Folder, int]:
    meant = [each for each in folders if not choice.stage or choice.names(_number(each), each.url)]
    if len(meant) != 1:
        problem = "holds several stages" if meant else f"has no stage {choice.stage}"
        raise RankmedicError(f"{root.url} {problem}. Name one: {some(folder.url for folder in folders)}")
    return meant[0], choice.only_rank()


def _number(stage: Folder) -> int:
    plan = read_plan(stage)
    return plan.own + 1 if plan else 1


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
