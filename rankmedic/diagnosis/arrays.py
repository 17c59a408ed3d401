"""Diagnoses a Slurm array that rankmedic did not launch, from its folder of `.out` files."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from math import gcd

from rankmedic.diagnosis.build import build_stage
from rankmedic.diagnosis.state import Failure, RankStatus
from rankmedic.journal.ledger import Ledger
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.report import Outcome, RankState, Report, StageReport
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.ranges import format_ranks
from rankmedic.text.redact import redact
from rankmedic.text.words import count, some
from rankmedic.verdicts.classify.verdict import classify, read_ending
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import TAIL_BYTES, as_text

_NAME = re.compile(r"(?P<job>.*?)(?P<array>\d+)[_.-](?P<task>\d+)\.(?:out|err|log)")
_UNFINISHED = {"PENDING": RankState.WAITING, "REQUEUED": RankState.WAITING, "SUSPENDED": RankState.WAITING}
_UNFINISHED |= dict.fromkeys(("RUNNING", "CONFIGURING", "COMPLETING"), RankState.RUNNING)
_MAX_GAP = 10_000


@dataclass(frozen=True, slots=True)
class TaskRecord:
    """What Slurm says of one task."""

    state: str
    exit_code: int | None
    job_name: str = ""


Records = Mapping[tuple[str, int], TaskRecord]
"""By the array's id and the task's."""
Files = dict[tuple[str, int], list[str]]


def array_files(folder: Folder) -> dict[str, Files]:
    """Return the files of each task, under the beginning of their names, which is usually the job's name."""
    found: dict[str, Files] = defaultdict(lambda: defaultdict(list))
    for match in filter(None, map(_NAME.fullmatch, sorted(folder.files(""), key=lambda name: name.endswith(".err")))):
        found[match["job"]][match["array"], int(match["task"])].append(match[0])
    return found


def diagnose_arrays(folder: Folder, spec: Spec, ask_slurm: Callable[[set[str]], Records]) -> Report:
    """The report's ranks are the array's task ids. Where a task was submitted again, its latest job counts."""
    jobs = array_files(folder)
    records = ask_slurm({array for files in jobs.values() for array, _ in files})
    stages, alerts, commands = list[StageReport](), list[Alert](), list[str]()
    jobs = dict(each for prefix, files in sorted(jobs.items()) for each in _by_job(prefix, files, records))
    for job, files in jobs.items():
        arrays = {array for array, _ in files}
        tasks = sorted({*files, *(key for key in records if key[0] in arrays)}, key=lambda key: int(key[0]))
        latest = {task: (array, task) for array, task in tasks}
        known = [(files.get(key, []), records.get(key)) for key in latest.values()]
        found = concurrently(lambda task: _status(folder, *task, spec), known, folder.width)
        statuses = {task: status for task, status in zip(latest, found, strict=True) if status}
        where = redact(f"{folder.url}/{job}*" if len(jobs) > 1 else folder.url)
        stage = build_stage(where, len(latest), latest.keys() - statuses.keys(), statuses.items(), Ledger(), set(), {})
        stages.append(replace(stage, warnings=_warnings(arrays)))
        if guessed := [task for task, key in latest.items() if key not in records]:
            alerts.append(Alert(kind=AlertKind.NOT_CHECKED, logging_dir=where, text=_doubt(guessed, sorted(latest))))
        if again := [task for task, status in statuses.items() if isinstance(status, Failure)]:
            commands.append(f"sbatch --array={format_ranks(again, separator=',')} SCRIPT")
    is_running = any(stage.running or stage.waiting for stage in stages)
    is_done = all(stage.is_done for stage in stages)
    outcome = Outcome.COMPLETE if is_done else Outcome.RUNNING if is_running else Outcome.INCOMPLETE
    name = redact("/".join(folder.root.split("/")[-2:]))
    report = Report(name=name, outcome=outcome, stages=tuple(stages), command="; ".join(commands) or None)
    return report.with_alerts(alerts)


def _by_job(prefix: str, files: Files, records: Records) -> list[tuple[str, Files]]:
    """Tell a job that was submitted again from another job with the same names of files.

    Slurm's name of the job decides. Without it, only an array of some of an earlier one's tasks counts as its retry.
    """
    tasks: dict[str, set[int]] = defaultdict(set)
    for array, task in sorted(files, key=lambda key: int(key[0])):
        tasks[array].add(task)
    names = {array: record.job_name for (array, _), record in records.items() if record.job_name}
    first_of: dict[str, str] = {}
    for array, own in tasks.items():
        firsts = reversed(dict.fromkeys(first_of.values()))
        alike = (e for e in firsts if (names[e] == names[array] if {e, array} <= names.keys() else own < tasks[e]))
        first_of[array] = next(alike, array)
    jobs = dict.fromkeys(first_of.values())
    return [
        (prefix + first * (len(jobs) > 1), {k: v for k, v in files.items() if first_of[k[0]] == first})
        for first in jobs
    ]


def _status(folder: Folder, names: list[str], record: TaskRecord | None, spec: Spec) -> RankStatus | None:
    """Return None for a task that completed."""
    if record and (record.state == "COMPLETED" or record.state in _UNFINISHED):
        return _UNFINISHED.get(record.state)
    tails = filter(None, (folder.tail(name, TAIL_BYTES[0]) for name in names))
    evidence = Evidence(log="\n".join(map(as_text, tails)))
    if record:
        state = None if record.state == "FAILED" else record.state
        evidence = replace(evidence, exit_code=record.exit_code or None, state=state)
    ending = read_ending(evidence)
    verdict = classify(evidence, spec, ending)
    has_failed = record or ending.has_error or verdict.phrase not in (spec.unknown.phrase, "SUCCEEDED")
    return Failure(verdict) if has_failed else None


def _warnings(arrays: set[str]) -> tuple[str, ...]:
    named = some(sorted(arrays, key=int))
    return (f"The arrays {named} were taken for submissions of one job.",) if len(arrays) > 1 else ()


def _doubt(guessed: list[int], tasks: list[int]) -> str:
    text = (
        f"Slurm has no record of {count(len(guessed), 'task')}, so only the logs were read. "
        "A task that still runs, or that failed without a word, passes for complete."
    )
    step = gcd(*(after - before for before, after in pairwise(tasks))) or 1
    every = range(tasks[0], tasks[-1], step)
    gaps = set(every).difference(tasks) if len(every) - len(tasks) < _MAX_GAP else set()
    return text + (f" There is no file of {format_ranks(gaps, 20)}." if gaps else "")
