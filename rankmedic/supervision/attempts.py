"""Carries out what the state machine decides about a stage's attempts, and tells it how they end."""

import random
from collections.abc import Iterable, Sequence

from rankmedic.audit.records import StageRecords
from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import is_old_marker
from rankmedic.journal.skips import suspects_of
from rankmedic.journal.store import read_heartbeats, stored_evidence
from rankmedic.model.events import Result, Started
from rankmedic.model.layout import evidence_name
from rankmedic.model.messages import Exit, Start, State
from rankmedic.storage.files import modified
from rankmedic.storage.layout import log_name, marker_name
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.supervision import settling
from rankmedic.supervision.events import Classified, Exited, Prepared
from rankmedic.supervision.judging import verdict_on
from rankmedic.supervision.ranks import result_of
from rankmedic.supervision.run_skips import allowance, skipped_by_rank
from rankmedic.supervision.skipping import since_last_skip, spans_to_try
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import RunState
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.verdicts.logs.ending import find_ending
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import TAIL_BYTES, as_text


def take_over(stage: Stage, engine: Engine, lookup: FileLookup) -> None:
    """Adopt or close the attempts that a dead supervisor left open, and deal with what earlier attempts left."""
    left_open = [stage.ledger.attempts[rank][-1] for rank in sorted(stage.left_open)]
    adopted = engine.adopt(left_open)
    for ended in _exits_found(stage, [each for each in left_open if each.started.rank not in adopted]):
        _tell_exit(stage, ended, together=engine.capacity)
    _settle(stage, [rank for rank in stage.to_do if rank in stage.ledger.attempts and rank not in adopted], lookup)
    stage.tell(
        Prepared(
            stage=stage,
            capacity=engine.capacity,
            keeps_order=engine.keeps_order,
            outlives_supervisor=engine.outlives_supervisor,
            adopted=adopted,
        )
    )


def submit(run: RunState, stage: Stage, engine: Engine, attempts: Iterable[Started]) -> None:
    submissions = [Submission(_start_of(run, stage, each), each.resources) for each in attempts]
    stage.record()
    engine.submit(submissions)


def take_exits(stage: Stage, exits: Sequence[Exit], lookup: FileLookup) -> None:
    for ended in exits:
        _tell_exit(stage, ended)
    _settle(stage, [e.rank for e in exits if e.rank not in stage.completed and e.state != State.WITHDRAWN], lookup)


def classify(stage: Stage, engine: Engine, rank: int, spec: Spec) -> None:
    attempts = since_last_skip(stage.ledger.of_run(rank, stage.run))
    verdict, host = verdict_on(stored_evidence(stage.folder, attempts[-1]), attempts, spec), attempts[-1].host
    need = verdict.needs
    stage.tell(
        Classified(
            stage=stage,
            rank=rank,
            verdict=verdict,
            remedies={last: engine.remedy(need, attempts, last_try=last) for last in (False, True)} if need else {},
            can_avoid_host=bool(host and engine.can_avoid(host)),
            chance=random.random(),
        )
    )


def _start_of(run: RunState, stage: Stage, started: Started) -> Start:
    rank, number = started.rank, started.attempt
    last = stage.ledger.attempts[rank][-2] if number > 1 and len(stage.ledger.attempts[rank]) > 1 else None
    own, trial = skipped_by_rank(stage, rank), None
    skips = (*stage.inherited_skips, *own)
    if last and last.run == stage.run and last.judged and last.judged.decision.narrows:
        suspect = suspects_of(last)[0]
        trial = suspect.step, spans_to_try(suspect, skips)
    return Start(
        rank,
        number,
        settling.attempt_tag(stage.run, number),
        settling.furthest_reach(_records(stage), rank) if last else None,
        items=stage.items_of(rank),
        skips=skips,
        scouts=allowance(run, stage).left if own else 0,
        trial=trial,
    )


def _tell_exit(stage: Stage, ended: Exit, together: int | None = None) -> None:
    event = Exited(stage, ended, ended.state != State.WITHDRAWN and _has_completed(stage, ended), together)
    if result_of(event) is Result.FAILED or (ended.log and ended.state != State.WITHDRAWN):
        stage.folder.write(evidence_name(ended.rank, ended.attempt), ended.log.encode())
    stage.tell(event)


def _has_completed(stage: Stage, ended: Exit) -> bool:
    """A rank can be killed after it wrote its marker, and the marker is the truth."""
    folder, attempt = stage.folder, stage.ledger.attempts[ended.rank][-1]
    if not ended.succeeded:
        settling.fence(folder, attempt)
    if ended.node_rank:  # the first node marks the rank complete without asking the others
        folder.remove(marker_name(ended.rank))
    if ended.succeeded:
        return True
    marker = folder.info(marker_name(ended.rank))
    if marker is not None and not is_old_marker(attempt.started, modified(marker)):
        return True
    return not ended.node_rank and settling.finish_commit(_records(stage), attempt)


def _exits_found(stage: Stage, attempts: list[Attempt]) -> list[Exit]:
    """Say how attempts ended that nobody watched, by what they left in the folder."""
    heartbeats = read_heartbeats(stage.folder, attempts)

    def exit_of(attempt: Attempt) -> Exit:
        rank, number = attempt.started.rank, attempt.started.attempt
        progress = heartbeats[rank].progress if rank in heartbeats else None
        if rank in stage.markers and not is_old_marker(attempt.started, stage.markers[rank]):
            return Exit(rank=rank, attempt=number, succeeded=True, progress=progress)
        # It may have failed in the moment before the supervisor died. Its tag tells its log from an earlier one.
        tail = stage.folder.tail(log_name(rank), TAIL_BYTES[1])
        text = as_text(tail) if tail else ""
        if f"{settling.attempt_tag(attempt.run, number)} " in text and find_ending(text, killed=True).chain:
            return Exit(rank=rank, attempt=number, exit_code=1, progress=progress, log=redact(clean(text)))
        return Exit(rank=rank, attempt=number, state=State.STOPPED, progress=progress)

    return list(concurrently(exit_of, attempts, width=8))


def _settle(stage: Stage, ranks: Sequence[int], lookup: FileLookup) -> None:
    ledger = stage.ledger

    def is_to_be_replaced(rank: int) -> bool:
        last = ledger.attempts[rank][-1]
        return (
            stage.workload.skips_completed
            or last.result is not Result.SUCCEEDED
            or bool(ledger.reopened_since(rank, last))
        )

    ranks = list(filter(is_to_be_replaced, ranks))
    for step in (settling.inspect, settling.clear_the_way) if ranks else ():
        for record in step(_records(stage), ranks, lookup):
            stage.open_journal().record(record)


def _records(stage: Stage) -> StageRecords:
    return StageRecords(stage.folder, stage.world_size, stage.ledger, {}, set(), stage.receipts)
