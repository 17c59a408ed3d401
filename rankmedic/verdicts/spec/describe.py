"""Formats entries for people and programs to read. The JSON and the YAML load again as a spec."""

from collections.abc import Sequence
from typing import Any

import yaml

from rankmedic.verdicts.spec.model import Entry

_INTRODUCTION = """\
# Exit kinds

<!-- Generated from rankmedic/verdicts/spec/builtin.yaml by `make docs`. -->

The entries of the built-in spec, in order of precedence. `rankmedic spec PHRASE` also prints an entry's patterns.
[The exit spec](spec.md) explains the fields, and how to add entries of your own. A NEVER_RETRY entry that needs
memory or time is never retried as it was, but [it is retried with more](recovery.md#what-each-cause-gets).
"""


def as_dict(entry: Entry) -> dict[str, Any]:
    patterns = [pattern.model_dump(mode="json", exclude_defaults=True) for pattern in entry.pattern]
    return entry.model_dump(mode="json") | {"pattern": patterns}


def as_yaml(entry: Entry) -> str:
    return yaml.safe_dump(as_dict(entry), sort_keys=False, allow_unicode=True, width=100)


def as_markdown(entries: Sequence[Entry]) -> str:
    rows = [f"| {e.code} | [{e.phrase}](#{e.phrase.lower()}) | {e.reaction} | {e.needs or ''} |" for e in entries]
    sections = [
        f"## {e.phrase}\n\n{e.reason}\n\n"
        f"- Code {e.code}, {e.type}, {e.behavior}. Issued by {e.issuer} while {e.stage}, caused by {e.causer}.\n"
        + (f"- To reproduce: {e.repro}\n" if e.repro else "")
        + f"- What to do: {e.solution}\n"
        for e in entries
    ]
    return "\n".join([_INTRODUCTION, "| Code | Phrase | Reaction | Needs |", "|---|---|---|---|", *rows, "", *sections])
