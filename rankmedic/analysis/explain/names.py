"""Infers the role of a column from its name."""

import re

HOSTS = (
    *("host", "hostname", "machine", "node", "nodename", "machinename", "exechost", "remotehost", "lastremotehost"),
    *("nodelist", "server", "worker", "hostid", "machineid", "nodeid"),
)
JOBS = ("jobid", "job", "taskid", "task", "rank", "shard", "shardid")
ATTEMPTS = ("attempt", "attemptnumber", "attemptno", "try", "trynumber", "retry")
FILES = ("inputfile", "file", "filename", "input", "inputpath", "path")


def _any_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ENDINGS = _any_of(
    "exit exitcode exitstatus rc ret retval retcode returncode return errno error errors err stderr exception "
    "traceback signal reason message msg outcome result verdict fail failed failure failures success succeeded "
    "successful ok passed killed crashed oom evicted end ended endtime finish finished completed completion done "
    "retry retries attempt attempts restart restarts tries timed peak maxrss rss used usage written processed produced"
)
_STATES = _any_of("status state code")
_OF_THE_JOB = _any_of("job task run final last http")
_DURATIONS = _any_of("elapsed duration runtime walltime wall wallclock cputime seconds secs took latency")
_UNITS = _any_of("s sec secs seconds ms min minutes h hours")
_ASKED_FOR = _any_of("limit req request requested allowed budget timeout expected estimated start submit queue wait")
_SETTINGS = _any_of(
    "host hostname machine node rack site zone region cluster pool partition queue domain os opsys kernel arch image "
    "version python driver cuda library cpu cpus cores gpu gpus memory mem ram disk swap user owner account group "
    "input file folder dataset size model type start started submit submitted"
)
_VERSIONS = _any_of("version ver release python kernel driver cuda glibc")
_AMOUNTS = _any_of("memory mem size count cores bytes mb gb rows lines")
_IDS = _any_of("id uuid guid jobid procid taskid pid uid gid index idx row unnamed rank seq serial")
_TIMES = _any_of("time timestamp date at start started submit submitted")


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def is_outcome(name: str) -> bool:
    words = _words(name)
    if words & _ASKED_FOR or words in ({"max", "retries"}, {"max", "attempts"}, {"failure", "domain"}):
        return False
    if words & {"output", "out"} and words & _AMOUNTS:
        return True
    # A job's state is its outcome, and a machine's `power_state` is not.
    return bool(words & _ENDINGS) or (bool(words & _STATES) and words <= _STATES | _OF_THE_JOB)


def is_duration(name: str) -> bool:
    words = _words(name)
    spent = words & _DURATIONS or ("time" in words and words & (_UNITS | {"run", "cpu", "exec", "execution"}))
    return bool(spent or words in ({"time"}, {"minutes"})) and not words & _ASKED_FOR


def seconds_in_unit(name: str) -> float:
    words = _words(name)
    units = {"ms": 0.001, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
    return next((size for unit, size in units.items() if unit in words), 1)


def is_setting(name: str) -> bool:
    """Tells whether a column describes the machine or the submission, so that a perfect match is believable."""
    return bool(_words(name) & (_SETTINGS | _ASKED_FOR))


def is_version(name: str) -> bool:
    """Tells whether a column holds versions, in which 3.10 is not the number 3.1."""
    words = _words(name)
    return bool(words & _VERSIONS) and not words & _AMOUNTS


def is_id(name: str) -> bool:
    return bool(_words(name) & _IDS)


def is_timestamp(name: str) -> bool:
    return bool(_words(name) & _TIMES)
