"""Takes from a spec the words by which a log tells of a disk that is full, over its quota or failing."""

import re
from collections.abc import Iterator

from rankmedic.model.kinds import Need
from rankmedic.verdicts.classify.errnos import ERRNOS
from rankmedic.verdicts.spec.model import Pattern, Spec


def storage_errors(spec: Spec) -> tuple[str, ...]:
    """Return regular expressions, for the runner on a node, which cannot load a spec."""
    found: list[str] = []
    for entry in spec.entries:
        if entry.needs is Need.DISK or (entry.issuer, entry.causer) == ("OS", "STORAGE"):
            for pattern in entry.pattern:
                found += _of_text(pattern)
    return tuple(dict.fromkeys(found))


def _of_text(pattern: Pattern) -> Iterator[str]:
    """A pattern that asks for more than text, such as an exit status, does not fit a success."""
    keys = pattern.model_fields_set
    if keys in ({"message"}, {"log"}):
        yield from (*pattern.message, *pattern.log)
    elif keys in ({"errno"}, {"errno", "message"}):
        for number in pattern.errno:
            if number in ERRNOS:
                name, text = ERRNOS[number]
                yield rf"\b{name}\b|(?i:{re.escape(text)})"
