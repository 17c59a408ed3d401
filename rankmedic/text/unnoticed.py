"""Finds, in the log of a command that exited with status 0, a failure that its shell took no notice of.

That is a disk's error, or what a runtime or a shell prints as a program dies. Other error messages do not count, since
tools print those for what they go on to survive. It needs only the standard library.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

_DEATH = re.compile(
    r"^(?:\S+: (?:line )?\d+: )?(?: *\d+ )?(?:Killed|Segmentation fault|Bus error|Illegal instruction|Aborted"
    r"|Floating point exception)(?: \(core dumped\).*| {2,}.*)?$"
    r"|^\S+: (?:(?:line )?\d+: .*: (?:not found|No such file or directory|Permission denied)|.*command not found)$"
    r"|^slurmstepd: error: .*(?:oom[-_]kill|[Ee]xceeded .*memory).*|^srun: error: .*: tasks? [\d,-]+: .*"
    r"|^Exception in thread \"main\" .*|^thread 'main'.* panicked at .*|^panic: .*(?=\n+goroutine )"
    r"|^terminate called .*|^Execution halted$|^Node\.js v\d.*"
    r"|^(?:gzip|gunzip|zcat|pigz|bzip2|bzcat|xz|xzcat|zstd|zstdcat|tar): .*"
    r"(?i:unexpected end|ends unexpectedly|not in gzip format|crc error|corrupt|No such file|not recoverable).*"
    r"|^cat: .*: (?:No such file or directory|Permission denied)$"
    r"|^Traceback \(most recent call last\):\n  File \".*\", line \d+, in (?:<module>|_run_module_as_main)\n"
    r"(?:.*\n){0,400}?(?P<raised>[A-Za-z_][\w.]*(?::.*)?)$",
    re.MULTILINE,
)
_TRIED_AGAIN = re.compile(r"(?i)\bretry|\bretrie[sd]\b|\b(?:trying|try) again|\battempt \d|\bfalling back|\bskipping\b")
_LOGGED = re.compile(r"\b(?:ERROR|WARN(?:ING)?|CRITICAL)\b.*\n\Z")
_NEARBY = 300


def unnoticed_failure(log: str, storage_errors: Sequence[str]) -> str | None:
    """Return a line that tells of a death, or else one that matches a pattern for a full or failing disk."""
    return unnoticed_death(log) or _storage_error(log, storage_errors)


def _storage_error(log: str, patterns: Sequence[str]) -> str | None:
    lines = "\n".join(line[-_NEARBY:] for line in log.split("\n"))  # Python's patterns can be slow on a long line
    for pattern in patterns:
        with suppress(re.error):  # a user's pattern is written for RE2
            if found := re.search(pattern, lines, re.MULTILINE):
                return lines[lines.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0].strip()
    return None


def unnoticed_death(log: str) -> str | None:
    """Return the line that tells of the last such death, unless the log goes on to say that it was handled."""
    for match in reversed(list(_DEATH.finditer(log))):
        was_logged = match["raised"] and _LOGGED.search(log[max(0, match.start() - _NEARBY) : match.start()])
        if not (was_logged or _TRIED_AGAIN.search(log, match.end(), match.end() + _NEARBY)):
            return (match["raised"] or match[0]).strip()[:300]
    return None
