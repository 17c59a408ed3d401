"""Reads the job ads that `condor_history` prints."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.outcome import FailureFilter
from rankmedic.analysis.explain.records import Reason
from rankmedic.analysis.explain.sheet import AttemptTable, Sheet
from rankmedic.errors import RankmedicError
from rankmedic.text.tables import column_key
from rankmedic.text.words import count

ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*) = (.*)")

_REMOVED, _COMPLETED, _HELD = "3", "4", "5"
_HOLDS_ON_REQUEST = ("", "0", "1", "15", "16")  # no hold, condor_hold, submitted on hold, and spooling input

_IDS = re.compile(r"(cluster|proc|globaljob|autocluster|dagmanjob)id|.*claimid.*|out|err|autoclusterattrs")
# What HTCondor writes into an ad while the job runs, or after. The rest was submitted, or describes the machine.
_RESULTS = re.compile(
    r"(toe\.|exit|last|recent|cumulative|committed|remote|activation|statslifetime|vacate|(hold|release|remove)reason"
    r"|num(job|shadow|ckpts|restarts|system|holds|vacate|input|output|pids)|block(read|write)|bytes(sent|recvd)"
    r"|network(in|out)|job(current|last|finished|disconnected)|resident|proportional|imagesize|startd(?!ate)"
    r"|transfer(in|out)(started|finished|queued)|transfer(input|output)stats|transferring|transferqueued"
    r"|scratchdir|spooled|termination|origmax).*"
    r"|toe|.*usage(raw)?|jobstatus(onrelease)?|jobruncount|jobcoredumped|completiondate|enteredcurrentstatus"
    r"|totalsuspensions|currenthosts|iowait|shadowbday|servertime"
    r"|machineattr.*[1-9]"  # of an earlier machine, which only a job that was cut short has
)
_JUDGED_BY = (
    "JobStatus",
    "ExitBySignal",
    "ExitCode",
    "ExitSignal",
    "HoldReasonCode",
    "LastHoldReasonCode",
    "RemoveReason",
)
_NEEDED = (*_JUDGED_BY, "LastRemoteHost", "LastRemoteWallClockTime", "RemoteWallClockTime")


def long_records(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """Reads ads of `Name = value` lines. An empty line ends an ad, and so does a history file's `***` line."""
    ad: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := ATTRIBUTE.fullmatch(line):
            name, value = match.groups()
            if name in ad:
                raise RankmedicError(f"line {number} gives {name} a second time; an empty line must end each job")
            ad[name] = value[1:-1].replace('\\"', '"') if value[:1] == '"' == value[-1:] else value
        elif line and not line.startswith(("***", "--", "#")):
            raise RankmedicError(f"line {number} is no ClassAd attribute of the form Name = value")
        elif ad:
            yield ad
            ad = {}
    if ad:
        yield ad


def is_job_ad(record: Mapping[str, str]) -> bool:
    keys = set(map(column_key, record))
    is_condors = keys & {"clusterid", "procid", "globaljobid", "exitbysignal", "lastremotehost"}
    return bool(is_condors) and ("jobstatus" in keys or "ExitCode" in record or "ExitBySignal" in record)


def history_source(ads: Iterable[Mapping[str, str]], options: Options) -> AttemptTable:
    named = (*(FailureFilter.parse(text).column for text in options.failed), options.job, options.host, options.seconds)
    needed = {column_key(name) for name in (*_NEEDED, *options.keep, *options.ignore, *named) if name}
    left_out: dict[str, Reason] = {}

    @cache
    def is_stored(name: str) -> bool:
        if _IDS.fullmatch(column_key(name)):
            left_out[name] = Reason.ID
        elif _RESULTS.fullmatch(column_key(name)) and column_key(name) != "lastremotehost":
            left_out[name] = Reason.OUTCOME
        return name not in left_out or column_key(name) in needed

    sheet = Sheet.of({name: value for name, value in ad.items() if is_stored(name)} for ad in ads)
    endings = list(map(cache(_ending), *(sheet.cells(sheet.find(name)) for name in _JUDGED_BY)))
    unjudged = f"Left out {count(endings.count(None), 'job')} that had not ended, or that a user removed or held."
    notes = []
    if not any(
        column_key(name).startswith(("machineattr", "match")) and "slotweight" not in column_key(name)
        for name in sheet.names
    ):
        notes.append("To compare machines by their properties, list these in the submit file's job_machine_attrs.")
    if host := sheet.find("LastRemoteHost", "MachineAttrMachine0", "Machine"):
        sheet.put(host, [cell.rpartition("@")[2] for cell in sheet.cells(host)])  # slots share their machine's faults
    for name in sheet.names:
        if column_key(name).startswith("request"):
            # A request may be a formula, whose value the ad does not keep.
            sheet.put(name, [cell if cell[:1].isdigit() else "" for cell in sheet.cells(name)])
    return AttemptTable(
        sheet=sheet,
        failed=[None if ending is None else ending != "exit 0" for ending in endings],
        host=host,
        seconds=sheet.find("LastRemoteWallClockTime", "RemoteWallClockTime"),
        ending=(ending := sheet.put("how it ended", endings)),
        left_out={**left_out, ending: None},
        outcome_notes=(unjudged,) if None in endings else (),
        notes=tuple(notes),
    )


def _ending(status: str, by_signal: str, code: str, signal: str, hold: str, last_hold: str, why: str) -> str | None:
    """Says how a job ended. `ExitSignal` alone proves nothing, as it stays when a vacated job later finishes."""
    status, code, signal, hold = (text.removesuffix(".0") for text in (status, code, signal, hold or last_hold))
    if status in (_COMPLETED, ""):  # `-attributes` may have left the status out
        if by_signal.lower() in ("true", "1"):
            return f"signal {signal}".strip()
        return f"exit {code}" if code else None
    if status in (_HELD, _REMOVED) and hold not in _HOLDS_ON_REQUEST:
        return f"hold code {hold}"
    return "removed by a policy" if status == _REMOVED and "evaluated to" in why else None
