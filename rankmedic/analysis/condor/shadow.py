"""Parses a ShadowLog. Any line that is not named here is harmless."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rankmedic.analysis.condor.causes import cause_of, exit_cause, removal
from rankmedic.analysis.condor.clock import STAMP
from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Event, JobId, Owner, Priority, State, Step
from rankmedic.analysis.condor.places import place
from rankmedic.analysis.condor.secrets import safe, safe_line

# SHADOW_DEBUG can put fields such as (pid:12) and (D_ALWAYS) before the job and the shadow's pid.
_HEAD = rf"({STAMP}) ++(?:\([a-zA-Z][\w:|. ]{{0,40}}\) )*+(?:\((?:(\d{{1,10}})\.(\d{{1,10}})|\?\.\?)\) \(\d+\): ?)?"
# Each pattern begins with a newline, which the regex engine can skip ahead to.
_RELEVANT = re.compile(
    rf"\n{_HEAD}(?:(?:Initializing a \w+ shadow for|Switching to new) job (\d{{1,10}})\.(\d{{1,10}})(?=\s)"
    r"|(?:Job \d+\.\d+ |\*{4} condor_shadow \S+ (?:pid \d+ )?)?"
    r"((?:File transfer |Request to run |terminated: |EXITING WITH |is being |going into Hold |Initializing a "
    r"|Requesting \w+ removal|Do(?:Up|Down)load: |ERROR \"|Error from |Can no longer talk|Trying to reconnect to"
    r"|Reconnect [A-Z]|activateClaim\(\): Too many|\*{3}[SC]).{0,4000}))"
)
_ANY_LINE = re.compile(rf"\n{_HEAD}(.*)")
_STARTS = re.compile(r"(?:Initializing a \w+ shadow for|Switching to new) job (\d{1,10})\.(\d{1,10})")
_SIGNATURE = re.compile(
    rf"(?m)^{STAMP} (?:\([^\n]{{0,80}})?(?:\([\d?]+\.[\d?]+\) \(\d+\):|\*\* condor_shadow \(|Initializing a \w+ shadow"
    r"|Now in new log file \S*ShadowLog)"
)

_REQUEST = re.compile(r"Request to run on (.*?) was (ACCEPTED|DELAYED|REFUSED)")
_EXIT = re.compile(r"terminated: (?:exited with status|(killed by signal)) (-?\d{1,10})")
_HOLD = re.compile(r"going into Hold state(?: \(code (\d{1,9}),(-?\d{1,10})\))?: ?(.*)")
_TRANSFER = re.compile(r"Do(Up|Down)load: (?:\(Condor error code (\d{1,9}), subcode (-?\d{1,10})\) )?(.*failed to .*)")
_STATUS = re.compile(r"EXITING WITH STATUS (\d{1,3})\b")

_STARTED = Event(Step.SHADOW_STARTED)
_STOPPED = Cause(Kind.HELD_OR_REMOVED, Owner.USER, Priority.REQUEST, "held or removed while it was on a machine")
_EVICTED = Cause(Kind.EVICTED, Owner.UNKNOWN, Priority.SYMPTOM, "evicted, with no reason in the log")
_PLAIN = {
    "File transfer completed": Event(Step.TRANSFERRED),
    "File transfer failed": Event(Step.TRANSFER_FAILED),
    "Initializing a": _STARTED,
    "Requesting": Event(Step.REMARK, State.HELD_OR_REMOVED, _STOPPED),
    "Can no longer talk": Event(Step.DISCONNECTED),
    "Trying to reconnect": Event(Step.DISCONNECTED),
    "Reconnect SUCCESS": Event(Step.RECONNECTED),
    "***SUSPEND": Event(Step.SUSPENDED),
    "***CONTINUE": Event(Step.RESUMED),
}


def _status(ending: State, kind: Kind, owner: Owner, meaning: str) -> Event:
    return Event(Step.REMARK, ending, Cause(kind, owner, Priority.STATUS, meaning))


# The shadow's exit status says what the schedd should do next. It is 100 however the job exited.
_STATUSES = {
    **dict.fromkeys((100, 103, 115), Event(Step.REMARK, State.LEFT_QUEUE)),
    **{
        status: _status(State.EVICTED, Kind.SHADOW_ERROR, Owner.SYSTEM, f"the shadow exited with status {status}")
        for status in (4, 44, 105, 106, 109)
    },
    **dict.fromkeys((101, 107), Event(Step.REMARK, State.EVICTED, _EVICTED)),
    102: Event(Step.REMARK, State.HELD_OR_REMOVED, _STOPPED),
    108: _status(State.EVICTED, Kind.NOT_STARTED, Owner.SYSTEM, "the machine was out of reach, or refused the job"),
    110: _status(State.EVICTED, Kind.CANNOT_EXECUTE, Owner.UNKNOWN, "the executable could not be started"),
    111: _status(State.EVICTED, Kind.CHECKPOINT, Owner.SYSTEM, "the checkpoint file was lost"),
    112: _status(State.HELD, Kind.HELD, Owner.UNKNOWN, "held, with no reason in the log"),
    113: _status(State.REMOVED, Kind.REMOVED, Owner.UNKNOWN, "removed, with no reason in the log"),
    114: _status(State.HELD, Kind.NOT_STARTED, Owner.UNKNOWN, "the job missed its deferred start"),
    116: _status(State.EVICTED, Kind.CONNECTION_LOST, Owner.SYSTEM, "a new shadow could not reconnect"),
}


def is_shadow_log(text: str) -> bool:
    return bool(_SIGNATURE.search(text))


def parse(text: str) -> Iterator[tuple[str, JobId, Event]]:
    """Yields the stamp, job and meaning of each relevant line. In `text`, a newline comes before every line."""
    for stamp, cluster, process, new_cluster, new_process, message in _RELEVANT.findall(text):
        if new_cluster:  # A reused shadow announces its next job under the last one's id, and then under (?.?).
            yield stamp, (int(new_cluster), int(new_process)), _STARTED
        elif cluster and (event := _event(message)):
            yield stamp, (int(cluster), int(process)), event


def lines_of(job: JobId, text: str) -> Iterator[tuple[str, JobId, str]]:
    """Yields every line of one job, redacted."""
    if f"{job[0]}.{job[1]}" in text:
        for line in _ANY_LINE.finditer(text):
            start = _STARTS.match(line[4])
            cluster, process = start.groups() if start else line.group(2, 3)
            if cluster and (int(cluster), int(process)) == job:
                yield line[1], job, safe(line[0][1:])


@lru_cache(maxsize=1 << 14)
def _event(message: str) -> Event | None:
    if found := _REQUEST.match(message):
        refusal = Cause(Kind.NOT_STARTED, Owner.SYSTEM, Priority.REASON, "the machine refused the request to run")
        return Event(Step[found[2]], None, refusal if found[2] == "REFUSED" else None, *place(found[1]))
    if found := _EXIT.match(message):
        return Event(Step.REMARK, State.TERMINATED, exit_cause(int(found[2]), signalled=bool(found[1])))
    if found := _STATUS.match(message):
        return _STATUSES.get(int(found[1]))
    if found := _HOLD.match(message):
        codes = int(found[1] or 0), int(found[2] or 0)
        return Event(Step.REMARK, State.HELD, cause_of(found[3], *codes, Kind.HELD, Owner.UNKNOWN, Priority.VERDICT))
    if found := _TRANSFER.match(message):
        return _failed_transfer(found)
    return next((event for start, event in _PLAIN.items() if message.startswith(start)), None) or _remark(message)


def _failed_transfer(found: re.Match[str]) -> Event:
    # The shadow uploads the job's input and downloads its output.
    kind = Kind.INPUT_TRANSFER if found[1] == "Up" else Kind.OUTPUT_TRANSFER
    cause = cause_of(found[4], int(found[2] or 0), int(found[3] or 0), kind, Owner.UNKNOWN, Priority.REASON)
    if cause and cause.kind in (Kind.INPUT_TRANSFER, Kind.OUTPUT_TRANSFER):
        cause = cause._replace(kind=kind)
    # HTCondor gives a code only to failures that it will not try again, and never tries a wrong path again. It holds
    # those jobs, though version 23's shadow logs no more than an eviction.
    held = found[2] or (cause and cause.owner is Owner.USER)
    return Event(Step.REMARK, State.HELD if held else None, cause)


def _remark(message: str) -> Event | None:
    reason = message.partition(": ")[2]
    if message.startswith("is being evicted"):
        return Event(Step.REMARK, State.EVICTED, _EVICTED, *place(message.partition(" from ")[2]))
    if message.startswith("is being removed"):
        return Event(Step.REMARK, State.REMOVED, removal(reason))
    if message.startswith("is being put back"):
        return Event(Step.REMARK, State.REQUEUED, Cause(Kind.REQUEUED, Owner.USER, Priority.REQUEST, safe_line(reason)))
    if message.startswith("Reconnect FAILED"):
        lost = Cause(Kind.CONNECTION_LOST, Owner.SYSTEM, Priority.REASON, safe_line(reason))
        return Event(Step.REMARK, State.EVICTED, lost)
    if message.startswith("activateClaim"):
        busy = Cause(Kind.NOT_STARTED, Owner.SYSTEM, Priority.REASON, "the slot stayed busy with the job before")
        return Event(Step.REMARK, State.EVICTED, busy)
    if message.startswith('ERROR "'):
        return Event(Step.REMARK, State.EVICTED, exception(message[7:].partition('" at line ')[0]))
    if message.startswith("Error from"):
        return Event(Step.REMARK, None, exception(message))
    return None


def exception(text: str) -> Cause | None:
    """Finds the cause of a shadow's exception. An error that the starter reported can be anyone's fault."""
    if text.startswith("Error from"):
        return cause_of(text, 0, 0, Kind.MACHINE_ERROR, Owner.UNKNOWN, Priority.REASON)
    return cause_of(text, 0, 0, Kind.SHADOW_ERROR, Owner.SYSTEM, Priority.REASON)
