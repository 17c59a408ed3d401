"""Reads logging folders as a source: the journal where there is one, and else datatrove's markers and logs."""

from collections.abc import Iterator, Mapping
from typing import Any

from rankmedic.analysis.explain.journal import attempt_rows, ranks_source
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.sheet import AttemptTable
from rankmedic.diagnosis.foreign import ForeignRanks
from rankmedic.diagnosis.reader import open_launch
from rankmedic.diagnosis.stages import open_stages
from rankmedic.diagnosis.state import Failure
from rankmedic.errors import StorageError
from rankmedic.journal.pins import read_pins
from rankmedic.journal.store import read_ledger
from rankmedic.storage.files import modified
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import Launch, log_name, read_markers
from rankmedic.storage.threads import concurrently
from rankmedic.text.clean import printable
from rankmedic.text.words import count, some
from rankmedic.verdicts.logs.records import READING, first_time
from rankmedic.verdicts.spec.load import load_spec

HEAD_BYTES = 16 << 10
_CLOCK_SLACK = 10


def folder_source(url: str, storage_options: Mapping[str, Any] | None = None) -> AttemptTable:
    root, folders = open_stages(url, storage_options)
    notes: list[str] = []

    def rows() -> Iterator[dict[str, Any]]:
        unsupervised, errors = [], []
        for folder in folders:
            name = folder.root.removeprefix(f"{root.root}/")
            try:
                stage_rows, has_journal = _stage(folder, name if len(folders) > 1 else None, notes)
            except StorageError as error:
                errors.append(error)
                continue
            yield from stage_rows
            if not has_journal:
                unsupervised.append(shown(name))
        if len(errors) == len(folders):
            raise errors[0]
        notes.extend(f"A stage is left out: {error}" for error in errors)
        if unsupervised:
            notes.append(
                f"There is no journal in {some(unsupervised, 3)}, so hosts, sizes and retries are unknown there: logs "
                "give only a rank's start and its first input file. `rankmedic run` records the rest."
            )

    return ranks_source(rows(), notes)


def _stage(folder: Folder, stage: str | None, notes: list[str]) -> tuple[list[dict[str, Any]], bool]:
    folder, launch = open_launch(folder)
    ledger = read_ledger(folder)
    if ledger.attempts:
        rows = list(attempt_rows(ledger, read_pins(folder), launch.world_size, stage=stage))
    else:
        rows = list(_unsupervised(folder, launch, stage, notes))
    if absent := launch.world_size - len({row["rank"] for row in rows}):
        why = "no finished attempt in the journal" if ledger.attempts else "neither a marker nor a failure in the log"
        notes.append(f"Left out {count(absent, 'rank')}{f' of {shown(stage)}' if stage else ''} with {why}.")
    return rows, bool(ledger.attempts)


def _unsupervised(folder: Folder, launch: Launch, stage: str | None, notes: list[str]) -> Iterator[dict[str, Any]]:
    phrases: dict[int, str | None] = dict.fromkeys(read_markers(folder, launch.world_size))
    incomplete = [rank for rank in range(launch.world_size) if rank not in phrases]
    for rank, status in ForeignRanks(folder, launch, load_spec()).statuses(incomplete):
        if isinstance(status, Failure):
            phrases[rank] = status.verdict.phrase
    listed = {info["name"]: info for info in folder.entries("logs")}
    logs = {rank: info for rank in phrases if (info := listed.get(folder.path(log_name(rank))))}
    # A second launch reruns the failures and overwrites their logs, which would make a late start look like a cause.
    one_launch = all(modified(info) >= launch.at - _CLOCK_SLACK for info in logs.values())
    if not one_launch:
        notes.append(f"Start times are left out{f' for {shown(stage)}' if stage else ''}: it was launched again.")

    def head(rank: int) -> str:
        path = folder.path(log_name(rank))
        if rank not in logs or not logs[rank]["size"]:  # S3 refuses a range of an empty file
            return ""
        data: bytes = folder.patiently(f"read {path}", lambda: folder.fs.cat_file(path, start=0, end=HEAD_BYTES))
        return printable(data.decode(errors="replace"))

    for rank, text in zip(phrases, concurrently(head, phrases, folder.width), strict=True):
        # Only the first file: a rank that fails never gets to name the later ones.
        reading, began = READING.search(text), first_time(text)
        yield {
            "rank": f"{rank} of {stage}" if stage else str(rank),
            "stage": stage,
            "failed": "true" if phrases[rank] else "false",
            "phrase": phrases[rank],
            "log_started": began.isoformat() if began and one_launch else None,
            "first_input_file": reading["file"] if reading and stage else None,
            "first_input_folder": (reading["file"].rpartition("/")[0] or ".") if reading else None,
        }
