"""Fits the spec's general advice on a failure to the stage that met it. Every output shows the result. Pure."""

import re
from dataclasses import replace

from rankmedic.journal.ledger import Ledger
from rankmedic.model.report import WITHOUT_DOCUMENTS, Group
from rankmedic.text.words import count

_FOR_CLUSTERS = re.compile(r"On (?:Slurm|a cluster)\b.*?\.(?: |$)")
_DROP = ", or leave it out with `--drop-input FILE`"
_AS_OPTIONS = {"`workers`": "`--workers`", "`mem_per_cpu_gb`": "`--mem-per-cpu-gb`", "`gpus_per_task`": "`--gpus`"}
_AS_IN_AN_ARRAY = {
    "`workers`": "tasks",
    "`mem_per_cpu_gb`": "`--mem`",
    "`gpus_per_task`": "`--gpus`",
    "`time`": "`--time`",
}


def with_advice(group: Group, completed: int, ledger: Ledger) -> Group:
    solution, opened = group.solution, [log.opened for log in ledger.runs.values()]
    if opened and not any(each.queues for each in opened):
        solution = _FOR_CLUSTERS.sub("", solution).strip()
    if ledger.configured and ledger.is_command:
        solution = _for_a_command(solution, group, is_array=ledger.configured.setup.is_array)
    is_theirs = group.causer in ("CODE", "DATA", "UNKNOWN") and len(group.culprits) == len(group.ranks) <= completed
    if not is_theirs or group.phrase in ("MISSING_INPUT", "DAMAGED_FILE"):
        return replace(group, solution=solution)
    who = "It failed on one document" if len(group.ranks) == 1 else "Each of them failed on one document"
    return replace(
        group,
        reason=f"{group.reason} {who}, while {count(completed, 'other rank')} passed the same step.",
        solution=f"{solution} {WITHOUT_DOCUMENTS}".lstrip(),
    )


def _for_a_command(solution: str, group: Group, *, is_array: bool) -> str:
    for setting, own in (_AS_IN_AN_ARRAY if is_array else _AS_OPTIONS).items():
        solution = solution.replace(setting, own)
    if is_array or not group.is_of_command:  # it has no pinned file to drop
        return solution.replace(_DROP, "")
    is_given_a_url = group.phrase == "MISSING_INPUT" and re.search(r"\b(?:s3|gs|az|abfss?)://", group.line)
    return f"If the program cannot read a URL by itself, add `--fetch`. {solution}" if is_given_a_url else solution
