"""Turns HTCondor's codes and messages into a kind of error and its owner."""

import re
import signal
from functools import lru_cache

from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Owner, Priority
from rankmedic.analysis.condor.secrets import safe_line

USER, SYSTEM, UNKNOWN = Owner.USER, Owner.SYSTEM, Owner.UNKNOWN

# Hold reason codes, and from 1000 vacate reason codes, as in the appendix of HTCondor's manual.
_CODES = {
    code: (kind, owner)
    for kind, owner, codes in (
        (Kind.HELD_BY_USER, USER, [1]),
        (Kind.JOB_POLICY, USER, [3, 5, 25]),
        (Kind.CREDENTIALS, USER, [4]),
        (Kind.CANNOT_EXECUTE, USER, [6]),
        (Kind.JOB_FILES, USER, [7, 8, 9, 10, 14, 22]),
        (Kind.INPUT_TRANSFER, UNKNOWN, [13]),
        (Kind.OUTPUT_TRANSFER, UNKNOWN, [12]),
        (Kind.INPUT_TRANSFER, USER, [32]),
        (Kind.OUTPUT_TRANSFER, USER, [33]),
        (Kind.POOL_POLICY, SYSTEM, [21, 26, 27]),
        (Kind.MEMORY_LIMIT, USER, [34]),
        (Kind.TIME_LIMIT, USER, [46, 47]),
        (Kind.CONTAINER, USER, [35]),
        (Kind.CONTAINER, UNKNOWN, [45]),
        (Kind.CONTAINER, SYSTEM, [1021]),
        (Kind.CHECKPOINT, UNKNOWN, [36]),
        (Kind.HELD, USER, [37, 43, 44]),
        (Kind.HELD, SYSTEM, [2, 38, 39, 40, 41, 42]),
        (Kind.NOT_STARTED, UNKNOWN, [20]),
        (Kind.NOT_STARTED, SYSTEM, [1003, 1006, *range(1026, 1037)]),
        (Kind.MACHINE_ERROR, SYSTEM, [11, 18, 19, 28, 29, 30, 31, 1007, 1012, 1020, 1024]),
        (Kind.SHADOW_ERROR, SYSTEM, [17, 23, 24, 48, 1002]),
        (Kind.CONNECTION_LOST, SYSTEM, [1008]),
        (Kind.VACATED, USER, [1000, 1004]),
        (Kind.PREEMPTED, SYSTEM, [1001, 1010, 1011, *range(1013, 1020)]),
        (Kind.EVICTED, UNKNOWN, [1005, 1009, 1022]),
        (Kind.REMOVED, UNKNOWN, [1023]),
    )
    for code in codes
}
HARMLESS_CODES = (15, 16, 1025)
"""These jobs were submitted on hold, are spooling their input, or were requeued after a good checkpoint."""

# For messages that come without a code. The first match stands.
_WORDINGS = tuple(
    (re.compile(pattern, re.IGNORECASE), code)
    for pattern, code in (
        (r"via condor_hold", 1),
        (r"submitted on hold", 15),
        (r"spooling input", 16),
        (r"transfer (?:in|out)put files|failed to (?:transfer|send|receive|write to) file|file ?transfer", 13),
        (r"failed to execute|executable file not found|not executable|not properly linked", 6),
        (r"initial working directory|as standard (?:input|output|error)|initialize user log", 14),
        (r"over memory limit|out-of-memory|exceeded request_(?:memory|disk)", 34),
        (r"can no longer talk to|job not found at execution|disconnected too long", 1008),
        (r"system macro SYSTEM_PERIODIC_HOLD", 26),
        (r"job attribute (?:Periodic|OnExit)Hold", 3),
        (r"job attribute PeriodicVacate|condor_vacate_job", 1000),
        (r"SYSTEM_PERIODIC_VACATE|preempt|drain|startd was shut ?down", 1011),
    )
)
_OVER = r"(?=.*(?:exceed|\bover\b|limit|too (?:much|long)|out.of|more than|>))"
_LIMITS = (
    (Kind.MEMORY_LIMIT, 102, re.compile(rf"(?i){_OVER}.*(?:memory|ResidentSetSize)")),
    (Kind.DISK_LIMIT, 104, re.compile(rf"(?i){_OVER}.*disk")),
    (Kind.TIME_LIMIT, None, re.compile(rf"(?i){_OVER}.*(?:wall|run) ?(?:clock ?)?time")),
)

# Before version 9, codes 12 and 13 meant receiving and sending, on either side, so the words decide the direction.
_OUTPUT = re.compile(r"Transfer output|STARTER (?:at \S+ )?failed to send|SHADOW (?:at \S+ )?failed to (?:rec|wri)")
_INPUT = re.compile(r"Transfer input|SHADOW (?:at \S+ )?failed to send|STARTER (?:at \S+ )?failed to (?:rec|wri)")
_ERRNO = re.compile(r"errno[ =:]{1,2}(\d{1,3})\b")
_HTTP_STATUS = re.compile(r"(?i)(?:returned error:|HTTP(?: error| status| code)*:?|status code:?) ([45]\d\d)\b")
_NETWORK = re.compile(
    r"(?i)timed? ?out|connection (?:reset|refused|closed)|broken pipe|no space left|could(?: not|n't) (?:resolve|conn)"
)
_ON_SCRATCH = re.compile(r"STARTER (?:at \S+ )?failed to write|execution point \S+ while receiving")
# Linux's numbers, whatever machine reads the log. The user's: a wrong path, no permission, over quota.
_USER_ERRNOS = (1, 2, 13, 20, 21, 36, 40, 122)
_SYSTEM_ERRNOS = (5, 12, 23, 24, 28, 30, 32, 62, 101, 104, 107, 110, 111, 112, 113, 116)
_CRASHES = (4, 6, 8, 11)
"""SIGILL, SIGABRT, SIGFPE and SIGSEGV come from the program itself. Anyone can send the other signals."""


@lru_cache(maxsize=4096)
def cause_of(text: str, code: int, subcode: int, default: Kind, owner: Owner, priority: Priority) -> Cause | None:
    """Finds the cause that a message and its codes (0 if it has none) name. Returns None if they are harmless."""
    text = safe_line(text)
    detail = f"{text} (code {code}, subcode {subcode})".lstrip() if code else text
    code = code or next((known for pattern, known in _WORDINGS if pattern.search(text)), 0)
    if code in HARMLESS_CODES:
        return None
    kind, owner = _CODES.get(code, (default, owner))
    if code in (12, 13):
        kind = Kind.OUTPUT_TRANSFER if _OUTPUT.search(text) else Kind.INPUT_TRANSFER if _INPUT.search(text) else kind
        owner = _transfer_owner(text, subcode)
    elif kind in (Kind.CANNOT_EXECUTE, Kind.JOB_FILES) and _errno(text, subcode) in _SYSTEM_ERRNOS:
        owner = SYSTEM
    elif code in (3, 21, 26, 34) and (limit := _limit(text, subcode if code in (21, 34) else 0)):
        # Whoever enforces the limit, it was the job that used more than it asked for.
        kind, owner = limit, USER
    return Cause(kind, owner, priority, detail)


def removal(text: str) -> Cause:
    text = safe_line(text)
    by_user = re.search(r"condor_rm|by the user|by user|job attribute|OtherJobRemoveRequirements|DAGMan", text)
    owner = SYSTEM if "SYSTEM_PERIODIC_REMOVE" in text else USER if by_user else UNKNOWN
    return Cause(Kind.REMOVED, owner, Priority.VERDICT, text)


@lru_cache(maxsize=1024)
def exit_cause(number: int, *, signalled: bool) -> Cause | None:
    if not signalled:
        return Cause(Kind.NONZERO_EXIT, USER, Priority.VERDICT, f"exited with status {number}") if number else None
    # Only these have the same number on every Unix.
    name = f" ({signal.Signals(number).name})" if number in (1, 2, 3, 9, 13, 14, 15, *_CRASHES) else ""
    return Cause(
        Kind.SIGNAL, USER if number in _CRASHES else UNKNOWN, Priority.VERDICT, f"killed by signal {number}{name}"
    )


def _errno(text: str, subcode: int) -> int:
    return int(found[1]) if (found := _ERRNO.search(text)) else subcode


def _limit(text: str, subcode: int) -> Kind | None:
    by_subcode = (kind for kind, number, _ in _LIMITS if number == subcode)
    return next(by_subcode, None) or next((kind for kind, _, pattern in _LIMITS if pattern.match(text)), None)


def _transfer_owner(text: str, subcode: int) -> Owner:
    if status := _HTTP_STATUS.search(text):
        return USER if status[1] < "500" and status[1] not in ("408", "429") else SYSTEM
    # After a plug-in's failure the subcode may be its exit code, and no errno.
    errno = _errno(text, 0 if "plugin" in text.lower() and subcode != 62 else subcode)
    if errno in _SYSTEM_ERRNOS or _NETWORK.search(text):
        return SYSTEM
    if errno in _USER_ERRNOS:
        return SYSTEM if errno in (1, 13, 122) and _ON_SCRATCH.search(text) else USER
    return UNKNOWN
