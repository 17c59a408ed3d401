"""Interprets the output of `sacct --parsable2`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from math import isnan

from rankmedic.analysis.explain import spelling
from rankmedic.analysis.explain.records import Reason, shown
from rankmedic.analysis.explain.sheet import MEMBERS, AttemptTable, ColumnType, Sheet
from rankmedic.text.tables import Header, column_key
from rankmedic.text.words import count, some

MAX_NODES = 20_000

_FAILED = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
# Whoever cancels or preempts a job says nothing of how it would have ended.
_VERDICTS = {"COMPLETED": False} | dict.fromkeys(_FAILED, True)
_IDS = re.compile(r"jobid(raw)?|dbindex|associd|blockid|[ug]id|qosraw|reservationid|wckeyid|sluid")
_RESULTS = re.compile(
    r"(ave|max|mincpu|tresusage|consumed|cputime|elapsed|resv|planned).*|(derived)?exitcode|state|end|reason|flags"
    r"|(total|user|system)cpu|suspended|reserved|(admin|system)comment|failednode|restarts|ntasks|layout"
)
_MEASUREMENTS = re.compile(
    r"(consumedenergy|tresusage|(ave|max)(rss|vmsize|diskread|diskwrite|pages)|avecpu|(resv|planned)cpu).*"
    r"|(cputime|elapsed)raw|mincpu(node|task)|derivedexitcode"
)
_SETTINGS = re.compile(
    r"(alloc|req)(cpu|mem|nodes|tres|gres).*|n(cpus|nodes)|nodelist|timelimit(raw)?|jobname|partition|qos|submitline"
)
_COMMON_SETTINGS = re.compile(
    r"account|cluster|comment|constraints|container|eligible|extra|group|licenses|mcslabel|priority|reservation"
    r"|start|submit|user|wckey|workdir|std(in|out|err)"
)
_ONLY_OF_JOBS = ("Partition", "User", "UID", "Group", "GID", "QOS", "Timelimit", "TimelimitRaw", "Priority")
_STEP = re.compile(r"\d[^.]*\.[\w+]+")
_MEMORY = re.compile(r"(?i)(\d+(?:\.\d+)?)([KMGT]?)([nc]?)\??")
_NODE_GROUP = re.compile(r"(?:[^,\[]|\[[^\[\]]*\])+")
_RANGES = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]")


def is_sacct(header: Header) -> bool:
    """Tells whether a header is that of sacct, with the states of its jobs."""
    if header.has("JobID") or header.has("JobIDRaw"):
        # Any table may have a job id and a state, but not with bars or in this spelling.
        return header.has("State") and (header.separator == "|" or bool({"JobID", "JobIDRaw"} & set(header.names)))
    return header.has("State") and _has_sacct_fields(header.names)


def result_columns(names: Sequence[str]) -> list[str]:
    """Finds Slurm's results of running in a table that is not read as sacct's, such as one joined with other data."""
    pattern = _RESULTS if _has_sacct_fields(names) else _MEASUREMENTS
    return [name for name in names if pattern.fullmatch(column_key(name))]


def _has_sacct_fields(names: Sequence[str]) -> bool:
    keys = [column_key(name) for name in names if name]
    known = [name for name in keys if any(p.fullmatch(name) for p in (_IDS, _RESULTS, _SETTINGS, _COMMON_SETTINGS))]
    is_slurms = any(_SETTINGS.fullmatch(name) or _MEASUREMENTS.fullmatch(name) for name in keys)
    return is_slurms and len(known) >= 0.75 * len(keys)


def _steps(sheet: Sheet, job: str | None) -> list[bool] | None:
    """Marks the rows that are steps, which repeat their job, or returns None if no column tells."""
    if job:
        return [bool(_STEP.fullmatch(cell)) for cell in sheet.cells(job)]
    if filled := [cells for name in _ONLY_OF_JOBS if any(cells := sheet.cells(sheet.find(name)))]:
        return [not any(row) for row in zip(*filled, strict=True)]
    return None


def slurm_source(sheet: Sheet, broken_rows: int) -> AttemptTable:
    job, state = sheet.find("JobID", "JobIDRaw"), sheet.find("State")
    notes = []
    if (steps := _steps(sheet, job)) is None:
        steps = [cell in ("batch", "extern") for cell in sheet.cells(sheet.find("JobName"))]
        notes.append("Steps may count as jobs here. Add JobID to `sacct --format`, or run `sacct -X`.")
    sheet = sheet.only([not is_step for is_step in steps])
    states = [cell.upper().partition(" ")[0].rstrip("+") for cell in sheet.cells(state)]
    others = Counter(word for word in states if word not in _VERDICTS)
    listed = some(f"{number:,} {shown(word) or 'with no state'}" for word, number in others.most_common())
    unjudged = f"Left out {count(others.total(), 'job')} that neither failed nor completed: {listed}."
    if broken_rows:
        notes.append(f"Left out {count(broken_rows, 'row')} with a | in a value; try `sacct --delimiter=';'`.")
    if not (host := sheet.find("NodeList")):
        notes.append("Add NodeList, Elapsed and Start to `sacct --format` to compare nodes and times.")
    kinds = {}
    if host:
        nodes = cache(lambda cell: MEMBERS.join(expand_nodes(cell)))
        kinds[sheet.put(host, [nodes(cell) for cell in sheet.cells(host)])] = ColumnType.SET
    if memory := sheet.find("ReqMem"):
        cpus, node_counts = sheet.find("ReqCPUS", "NCPUS", "AllocCPUS"), sheet.find("NNodes", "AllocNodes", "ReqNodes")
        sheet.put(memory, list(map(cache(_megabytes), *map(sheet.cells, (memory, cpus, node_counts)))))
    if limit := sheet.find("Timelimit"):
        sheet.put(limit, list(map(cache(_minutes), sheet.cells(limit))))
    for name in filter(None, map(sheet.find, ("Start", "Submit", "Eligible"))):
        sheet.put(name, ["" if cell in ("Unknown", "None") else cell for cell in sheet.cells(name)])
    return AttemptTable(
        sheet=sheet,
        failed=list(map(_VERDICTS.get, states)),
        job=job,
        host=host,
        seconds=sheet.find("ElapsedRaw", "Elapsed"),
        ending=sheet.put(state or "State", states),
        kinds=kinds,
        left_out={name: Reason.ID for name in sheet.names if _IDS.fullmatch(column_key(name))}
        | {name: Reason.OUTCOME for name in sheet.names if _RESULTS.fullmatch(column_key(name))},
        outcome_notes=(unjudged,) if others else (),
        notes=tuple(notes),
    )


def expand_nodes(text: str) -> list[str]:
    """Expands `gpu[01-03,07],cpu5` to five names. A list longer than any cluster's gives no names."""
    nodes: list[str] = []
    for group in _NODE_GROUP.findall(text) if text.lower() not in ("none assigned", "(null)") else ():
        names = [""]
        for place, part in enumerate(_RANGES.split(group.strip())):
            ends = [(span.partition("-")[0], span.rpartition("-")[2]) for span in part.split(",")] if place % 2 else []
            if len(nodes) + len(names) * sum(max(0, int(last) - int(first)) + 1 for first, last in ends) > MAX_NODES:
                return []
            numbers = [f"{n:0{len(first)}d}" for first, last in ends for n in range(int(first), int(last) + 1)]
            names = [name + ending for name in names for ending in numbers or [part]]
        nodes += names
    return list(dict.fromkeys(nodes))


def _megabytes(text: str, cpus: str, nodes: str) -> float | None:
    """Converts a memory request to MB for each node. Older releases write `4Gn` for a node, and `4Gc` for a CPU."""
    match = _MEMORY.fullmatch(text)
    if not match:
        return None
    size = float(match[1]) * 1024.0 ** ("KMGT".index(match[2].upper() or "M") - 1)
    if match[3].lower() == "c" and spelling.number(cpus) > 0:
        size *= spelling.number(cpus) / (spelling.number(nodes) if spelling.number(nodes) > 0 else 1)
    return size


def _minutes(text: str) -> float | None:
    """Converts a time limit to minutes, and returns None for UNLIMITED and Partition_Limit."""
    minutes = spelling.seconds(text) / 60 if ":" in text else spelling.number(text)
    return None if isnan(minutes) else minutes
