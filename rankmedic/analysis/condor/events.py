"""Parses a job event log in its text form. Any event that is not named here is harmless."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rankmedic.analysis.condor.causes import cause_of, exit_cause, removal
from rankmedic.analysis.condor.clock import STAMP
from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Event, JobId, Owner, Priority, Resources, State, Step
from rankmedic.analysis.condor.places import place
from rankmedic.analysis.condor.secrets import safe, safe_line
from rankmedic.analysis.condor.shadow import exception

# An event runs to its "..." line, or to the next header where a writer was cut short.
_REST = rf" \((\d{{1,10}})\.(\d{{1,10}})\.-?\d+\) ({STAMP}) (.*(?:\n(?!\.\.\.|\d\d).*){{0,200}})"
_RELEVANT = re.compile(rf"\n(0(?:0[0124579]|1[0-3]|2[1-4]|40)){_REST}")
_ANY_EVENT = re.compile(rf"\n(\d{{3}}){_REST}")
_SIGNATURE = re.compile(rf"(?m)^\d{{3}} \(-?\d+\.-?\d+\.-?\d+\) {STAMP} ")

_EXIT = re.compile(r"(?:Normal termination \(return value|(Abnormal) termination \(signal) (-?\d{1,10})\)")
_CODES = re.compile(r"\bCode (\d{1,9}) Subcode (-?\d{1,10})")
_SLOT = re.compile(r"SlotName: (\S+)")
_REPORTER = re.compile(r"Error from (?:\w+ on )?(\S+)")
# The lines of a body that are bookkeeping, and no reason.
_FIGURES = re.compile(r"\(\d\) |Usr \d|[\d.]+ +- |Code \d+ Subcode|Job terminated (?:by|of)|Reason unspecified")
_ATTRIBUTE = re.compile(
    r'\n\s+(?!CondorScratchDir)(\w{1,60}) = (?:(-?\d{1,18}(?:\.\d+)?)|"([^"\n]{0,200})")(?= *(?:\n|$))'
)
_RESOURCE = re.compile(r"\n\s+(Cpus|Gpus|GPUs|Memory|Disk)(?: \(\w+\))? *: +(?:[\d.]+ +)?(\d{1,18}) +(\d{1,18})\b")
_NAMES = {"cpus": "cpus", "gpus": "gpus", "memory": "memory_mb", "disk": "disk_kb"}

_PLAIN = {
    "000": Event(Step.SUBMITTED),
    "010": Event(Step.SUSPENDED),
    "011": Event(Step.RESUMED),
    "013": Event(Step.RELEASED),
    "023": Event(Step.RECONNECTED),
}
_OUTPUT_STARTED = Event(Step.OUTPUT_STARTED)


def is_event_log(text: str) -> bool:
    return bool(_SIGNATURE.search(text))


def parse(text: str, *, resources: bool = False) -> Iterator[tuple[str, JobId, Event]]:
    """Yields the stamp, job and meaning of each relevant event. In `text`, a newline comes before every line."""
    for number, cluster, process, stamp, body in _RELEVANT.findall(text):
        if event := _PLAIN.get(number) or _event(number, body):
            if resources and (found := _resources(number, body)):
                event = event._replace(resources=found)
            yield stamp, (int(cluster), int(process)), _shared(event)


def lines_of(job: JobId, text: str) -> Iterator[tuple[str, JobId, str]]:
    """Yields every event of one job, redacted."""
    for event in _ANY_EVENT.finditer(text):
        if (int(event[2]), int(event[3])) == job:
            yield event[4], job, safe(event[0].strip("\n"))


@lru_cache(maxsize=1 << 15)
def _shared(event: Event) -> Event:
    """Returns one object for all equal events, to save memory."""
    return event


def _event(number: str, body: str) -> Event | None:
    match number:
        case "040" if body.startswith("Started transferring input"):
            # The rest of the address names a socket, which differs from job to job.
            return Event(Step.INPUT_STARTED, None, None, *place(body.partition("host: ")[2].partition("sock=")[0]))
        case "040" if body.startswith("Started transferring output"):
            return _OUTPUT_STARTED
        case "001":
            slot = _SLOT.search(body)
            where = slot[1] if slot else body.partition("host: ")[2].partition("\n")[0]
            return Event(Step.EXECUTING, None, None, *place(where))
        case "005" if found := _EXIT.search(body):
            return Event(Step.TERMINATED, State.TERMINATED, exit_cause(int(found[2]), signalled=bool(found[1])))
        case "004":
            return _eviction(body)
        case "012":
            cause = cause_of(_reason(body), *_codes(body), Kind.HELD, Owner.UNKNOWN, Priority.VERDICT)
            return Event(Step.HELD, State.HELD, cause)
        case "009":
            return Event(Step.REMOVED, State.REMOVED, removal(_reason(body) or body.partition("\n")[0]))
        case "002":
            cause = Cause(Kind.CANNOT_EXECUTE, Owner.USER, Priority.REASON, safe_line(body))
            return Event(Step.EXCEPTION, State.EVICTED, cause)
        case "007":
            return Event(Step.EXCEPTION, State.EVICTED, exception(_reason(body)), *_reporter(body))
        case "021" if body.startswith("Error"):  # The same event carries warnings and messages.
            cause = cause_of(_reason(body), *_codes(body), Kind.MACHINE_ERROR, Owner.UNKNOWN, Priority.REASON)
            return Event(Step.REMOTE_ERROR, None, cause, *_reporter(body))
        case "022":
            reason = safe_line(_reason(body).partition("\n")[0])
            return Event(Step.DISCONNECTED, None, Cause(Kind.DISCONNECTED, Owner.SYSTEM, Priority.REASON, reason))
        case "024":
            reason = safe_line(_reason(body).partition("\n")[0])
            cause = Cause(Kind.CONNECTION_LOST, Owner.SYSTEM, Priority.REASON, reason)
            return Event(Step.RECONNECT_FAILED, State.EVICTED, cause)
    return None


def _eviction(body: str) -> Event:
    reason, codes = _reason(body), _codes(body)
    if "terminated and was requeued" in body and (found := _EXIT.search(body)):
        requeued = Cause(Kind.REQUEUED, Owner.USER, Priority.VERDICT, safe_line(f"exited with status 0. {reason}"))
        return Event(Step.EVICTED, State.REQUEUED, exit_cause(int(found[2]), signalled=bool(found[1])) or requeued)
    priority = Priority.REASON if reason or codes[0] else Priority.SYMPTOM
    reason = reason or ("evicted" if codes[0] else "evicted, with no reason in the log")
    cause = cause_of(reason, *codes, Kind.EVICTED, Owner.UNKNOWN, priority)
    if cause and cause.kind is Kind.EVICTED and priority is Priority.REASON:
        cause = cause._replace(priority=Priority.HINT)
    return Event(Step.EVICTED, State.EVICTED, cause)


def _reason(body: str) -> str:
    lines = (line.strip() for line in body.partition("Partitionable Resources")[0].split("\n")[1:])
    return "\n".join(line.removeprefix("Reason: ") for line in lines if line and not _FIGURES.match(line))[:4000]


def _codes(body: str) -> tuple[int, int]:
    found = _CODES.search(body)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _reporter(body: str) -> tuple[str | None, str | None]:
    found = _REPORTER.search(body)
    return place(found[1]) if found else (None, None)


def _resources(number: str, body: str) -> Resources:
    """Reads what the slot had and what the job asked for. What it used is left out, as that depends on its end."""
    found: dict[str, str | float] = {}
    if number == "001":
        for name, figure, text in _ATTRIBUTE.findall(body):
            value = (float(figure) if "." in figure else int(figure)) if figure else _safe_value(name, text)
            found[_NAMES.get(name.lower(), name)] = value
    elif number in ("004", "005") and "Allocated" in body:
        for name, requested, allocated in _RESOURCE.findall(body):
            found[_NAMES[name.lower()]] = int(allocated)
            if name != "Disk":  # By default that request follows what the job has used.
                found[f"request_{_NAMES[name.lower()]}"] = int(requested)
    return tuple(found.items())


@lru_cache(maxsize=4096)
def _safe_value(name: str, text: str) -> str:
    """Redacts an attribute's value together with its name, which may be what marks it as a secret."""
    return safe_line(f'{name} = "{text}"').partition('"')[2].removesuffix('"')
