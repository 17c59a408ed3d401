"""Carries out what the state machine decides about a stage's attempts, and tells it how they end."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rankmedic.audit.records import StageRecords
from rankmedic.engines.base import Engine, Submission
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import is_old_marker
from rankmedic.journal.sizes import input_bytes
from rankmedic.journal.skips import suspects_of
from rankmedic.journal.store import read_heartbeats, stored_evidence
from rankmedic.model.events import Result, Started
from rankmedic.model.kinds import Reaction
from rankmedic.model.layout import evidence_name
from rankmedic.model.messages import Exit, Start, State
from rankmedic.model.verdict import Evidence
from rankmedic.storage.files import modified
from rankmedic.storage.layout import log_name, marker_name
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.supervision import settling
from rankmedic.supervision.events import Classified, Exited, Prepared
from rankmedic.supervision.failed_inputs import left_out
from rankmedic.supervision.judging import verdict_on
from rankmedic.supervision.ranks import result_of
from rankmedic.supervision.run_skips import allowance, skipped_by_rank
from rankmedic.supervision.skipping import since_last_skip, spans_to_try
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import RunState
from rankmedic.supervision.tuning import starting_order
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.text.sealing import shown
from rankmedic.verdicts.classify.verdict import classify as classify_log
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
    sizes, workers = input_bytes(stage.pins(), stage.world_size), engine.capacity // engine.ranks_per_job
    stage.input_bytes = sizes
    stage.tell(
        Prepared(
            stage=stage,
            capacity=engine.capacity,
            order=starting_order(stage.to_do, sizes, workers, engine.ranks_per_job) if sizes else None,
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


def classify(stage: Stage, engine: Engine, rank: int) -> None:
    attempts = since_last_skip(stage.ledger.of_run(rank, stage.run))
    verdict = verdict_on(stored_evidence(stage.folder, attempts[-1]), attempts, stage.spec, stage.ledger.files)
    need, host = verdict.needs, attempts[-1].host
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
    own, trial, failed = skipped_by_rank(stage, rank), None, left_out(stage, rank)
    skips = (*stage.inherited_skips, *own)
    if last and last.run == stage.run and last.judged and last.judged.decision.narrows:
        suspect = suspects_of(last)[0]
        trial = suspect.step, spans_to_try(suspect, skips)
    return Start(
        rank,
        number,
        settling.attempt_tag(stage.run, number),
        settling.furthest_reach(_records(stage), rank) if last else None,
        items=tuple(item for item in stage.items_of(rank) if item[0] not in failed),
        failed_for_good=failed,
        skips=skips,
        scouts=allowance(run, stage).left if own else 0,
        trial=trial,
    )


def _tell_exit(stage: Stage, ended: Exit, together: int | None = None) -> None:
    event = Exited(stage, ended, ended.state != State.WITHDRAWN and _has_completed(stage, ended), together)
    if result_of(event) is Result.FAILED and stage.workload.follows_its_input:
        ended = _most_hopeful(ended, stage.spec)
        event = replace(event, exit=ended, failed_inputs=_failed_inputs(stage, ended))
    if result_of(event) is Result.FAILED or (ended.log and ended.state != State.WITHDRAWN):
        stage.folder.write(evidence_name(ended.rank, ended.attempt), ended.log.encode())
    stage.tell(event)


def _most_hopeful(ended: Exit, spec: Spec) -> Exit:
    """Judge a batch by a failed input that a retry may cure, if it has one."""
    calls = [call for call in ended.failed_calls if call.log is not None]
    if not calls or ended.state not in (None, State.NO_OUTPUT):
        return ended
    order = (Reaction.ALWAYS_RETRY, Reaction.ALWAYS_BACKOFF_RETRY, Reaction.RETRY_TO_MAX, Reaction.NEVER_RETRY)
    verdicts = [classify_log(Evidence(log=str(c.log), exit_code=c.exit_code, state=c.state), spec) for c in calls]
    call = min(zip(verdicts, calls, strict=True), key=lambda pair: (order.index(pair[0].reaction), not pair[0].needs))[
        1
    ]
    progress = ended.progress and replace(ended.progress, input_file=shown(call.name))
    return replace(ended, exit_code=call.exit_code, state=call.state, log=str(call.log), progress=progress)


def _failed_inputs(stage: Stage, ended: Exit) -> tuple[str, ...]:
    names = [name for name, _ in stage.items_of(ended.rank) if name not in left_out(stage, ended.rank)]
    failed, at_work = [call.name for call in ended.failed_calls], ended.progress and ended.progress.input_file
    if not failed or ended.state not in (None, State.NO_OUTPUT):  # it was ended in the middle of a call
        failed += [name for name in names if shown(name) == at_work] or names
    return tuple(dict.fromkeys(failed)) or (f"rank {ended.rank}",)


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
