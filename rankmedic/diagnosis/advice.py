"""Chooses the advice on a failure, from its verdict, the workload and the engine. Every output shows it. Pure."""

import re
from dataclasses import dataclass, replace

from rankmedic.journal.ledger import Ledger
from rankmedic.model.kinds import Reaction
from rankmedic.model.report import WITHOUT_DOCUMENTS, Group, LeaveOut
from rankmedic.model.usage import EngineKind
from rankmedic.model.verdict import Verdict
from rankmedic.text.words import count
from rankmedic.verdicts.spec.blanks import Circumstances
from rankmedic.verdicts.spec.load import builtin_solution

_OF_AN_INPUT_FILE = ("CORRUPT_INPUT", "INPUT_VANISHED")
_OF_ANOTHER_FILE = ("MISSING_INPUT", "DAMAGED_FILE")
_CLOUD_URL = re.compile(r"\b(?:s3|gs|az|abfss?)://")


@dataclass(frozen=True, slots=True)
class StageProgress:
    """What went well in the stage, which tells a bad input from a step that fails on everything."""

    completed_ranks: int
    has_passed_the_step: bool
    """Some document has passed the step at which the group failed."""
    step: str | None


def solution_for(verdict: Verdict, where: Circumstances, step: str | None = None) -> str:
    if verdict.solution != builtin_solution(verdict.phrase, Circumstances()):
        return verdict.solution  # it is from the user's own spec
    in_step = f" in {step}" if step else ""
    if verdict.phrase == "CODE_BUG" and verdict.library:
        return (
            f"The error was raised inside the library {verdict.library}{in_step}. Check the values that it was given, "
            "or try another version of it. Then resume the run."
        )
    if verdict.phrase == "BAD_CONFIGURATION" and verdict.http_status:
        request = f"the request {verdict.request}" if verdict.request else "a request"
        return (
            f"A service answered {request}{in_step} with HTTP {verdict.http_status}. The body of that response usually "
            "says what is wrong with the request, so log it if the excerpt does not show it."
        )
    solution = builtin_solution(verdict.phrase, where) or ""
    if verdict.phrase == "MISSING_INPUT" and where.is_command and _CLOUD_URL.search(verdict.line):
        return f"If the program cannot read a URL by itself, add `--fetch`. {solution}"
    return solution


def with_advice(group: Group, ledger: Ledger, progress: StageProgress) -> Group:
    where = _circumstances(group, ledger)
    group = replace(group, solution=solution_for(group, where, progress.step))
    if group.phrase in _OF_AN_INPUT_FILE and where.can_drop_input:
        # Without any of its files, a stage would have nothing to do.
        has_other_files = progress.completed_ranks > 0 or progress.has_passed_the_step
        is_named_in_full = len(group.input_files) >= len(group.ranks)
        if has_other_files and is_named_in_full and len(group.input_files) != sum(ledger.files.values()):
            return replace(group, can_leave_out=LeaveOut.FILES)
    elif _is_of_single_documents(group, progress):
        who = "It failed on one document" if len(group.ranks) == 1 else "Each of them failed on one document"
        others = count(progress.completed_ranks, "other rank")
        group = replace(group, reason=f"{group.reason} {who}, while {others} passed the same step.")
        can_skip = ledger.configured is None or ledger.configured.can_skip_documents
        if can_skip and all(culprit.file for culprit in group.culprits):
            solution = f"{group.solution} {WITHOUT_DOCUMENTS}".lstrip()
            return replace(group, solution=solution, can_leave_out=LeaveOut.DOCUMENTS)
    return group


def blocks_the_run(group: Group) -> bool:
    """Say whether the group would fail again in a run that leaves the bad input out."""
    return group.can_leave_out is None and group.reaction is Reaction.NEVER_RETRY


def _circumstances(group: Group, ledger: Ledger) -> Circumstances:
    configured = ledger.configured
    if configured is None:
        return Circumstances()
    engine = configured.allocation.engine if configured.allocation else None
    if engine is None and not any(log.opened.queues for log in ledger.runs.values()):
        engine = EngineKind.LOCAL
    has_pinned_files = not ledger.is_command or (group.is_of_command and not configured.setup.is_array)
    return Circumstances(engine, ledger.is_command, can_drop_input=has_pinned_files)


def _is_of_single_documents(group: Group, progress: StageProgress) -> bool:
    if group.causer not in ("CODE", "DATA", "UNKNOWN") or group.phrase in _OF_ANOTHER_FILE:
        return False
    return progress.has_passed_the_step and len(group.culprits) == len(group.ranks) <= progress.completed_ranks
