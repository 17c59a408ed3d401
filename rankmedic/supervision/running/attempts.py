"""Carries out what the state machine decides about a stage's attempts, and tells it how they end."""

import random
from collections.abc import Sequence
from dataclasses import replace

from rankmedic.audit.periods import DISK_SLACK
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
from rankmedic.supervision.files import settling
from rankmedic.supervision.files.checkpoints import state_after
from rankmedic.supervision.machine.events import Classified, Exited, Prepared
from rankmedic.supervision.machine.failed_inputs import left_out
from rankmedic.supervision.machine.ranks import result_of
from rankmedic.supervision.machine.run_skips import allowance, skipped_by_rank
from rankmedic.supervision.machine.state import RunState
from rankmedic.supervision.rules.judging import verdict_on
from rankmedic.supervision.rules.policy import Remedies
from rankmedic.supervision.rules.skipping import since_last_skip, spans_to_try
from rankmedic.supervision.rules.tuning import starting_order
from rankmedic.supervision.stage import Stage
from rankmedic.text.clean import clean
from rankmedic.text.names import shown_name
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.verdict import classify as classify_log
from rankmedic.verdicts.logs.ending import find_ending
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import TAIL_BYTES, as_text

_MOST_CURABLE_FIRST = (
    Reaction.ALWAYS_RETRY,
    Reaction.ALWAYS_BACKOFF_RETRY,
    Reaction.RETRY_TO_MAX,
    Reaction.NEVER_RETRY,
)


def take_over(stage: Stage, engine: Engine, lookup: FileLookup) -> None:
    """Adopt or close the attempts that a dead supervisor left open, and deal with what earlier attempts left."""
    left_open = [stage.ledger.attempts[rank][-1] for rank in sorted(stage.state.left_open)]
    adopted = engine.adopt(left_open)
    not_adopted = [each for each in left_open if each.started.rank not in adopted]
    for ended in _exits_found(stage, not_adopted):
        _tell_exit(stage, ended, together=engine.capacity)
    tried_before = [rank for rank in stage.state.to_do if rank in stage.ledger.attempts and rank not in adopted]
    _settle(stage, tried_before, lookup)
    sizes = input_bytes(stage.pins(), stage.state.world_size)
    workers = engine.capacity // engine.ranks_per_job
    stage.input_bytes = sizes
    # A listing tells one rank's files from another's only by their times, so each start must be distinct.
    is_listed = bool(stage.ledger.declared.output_dirs)
    stage.tell(
        Prepared(
            stage=stage.state,
            capacity=engine.capacity,
            ahead=0 if is_listed else engine.ahead,
            pause=2 * DISK_SLACK if is_listed and engine.capacity == 1 else 0,
            order=starting_order(stage.state.to_do, sizes, workers, engine.ranks_per_job) if sizes else None,
            keeps_order=engine.keeps_order,
            outlives_supervisor=engine.outlives_supervisor,
            adopted=adopted,
        )
    )


def submit(run: RunState, stage: Stage, engine: Engine, attempts: Sequence[Started], lookup: FileLookup) -> None:
    if any(each.rank in stage.unsettled for each in attempts):
        settle_waiting(stage, lookup)
    submissions = [Submission(_start_of(run, stage, each), each.resources) for each in attempts]
    stage.record()
    engine.submit(submissions)


def take_exits(stage: Stage, exits: Sequence[Exit], lookup: FileLookup) -> None:
    for ended in exits:
        _tell_exit(stage, ended)
    stage.survey_ended_ranks()
    failed = [each.rank for each in exits if each.rank not in stage.state.completed and each.state != State.WITHDRAWN]
    stage.unsettled.update(rank for rank in failed if _can_be_settled_later(stage, rank))
    _settle(stage, [rank for rank in failed if rank not in stage.unsettled], lookup)


def settle_waiting(stage: Stage, lookup: FileLookup) -> None:
    ranks = sorted(stage.unsettled)
    stage.unsettled = set()
    _settle(stage, ranks, lookup)


def _can_be_settled_later(stage: Stage, rank: int) -> bool:
    """One listing of the whole output can serve many failures, if it could not tell their files apart anyway."""
    ended = stage.ledger.attempts[rank][-1].ended
    return bool(stage.ledger.declared.output_dirs and ended and ended.together > 1)


def classify(stage: Stage, engine: Engine, rank: int) -> None:
    attempts = since_last_skip(stage.ledger.of_run(rank, stage.state.run))
    verdict = verdict_on(stored_evidence(stage.folder, attempts[-1]), attempts, stage.spec, stage.ledger.files)
    host = attempts[-1].host
    remedies = None
    if verdict.needs:
        remedies = Remedies(
            usual=engine.remedy(verdict.needs, attempts, last_try=False),
            on_last_try=engine.remedy(verdict.needs, attempts, last_try=True),
        )
    stage.tell(
        Classified(
            stage=stage.state,
            rank=rank,
            verdict=verdict,
            remedies=remedies,
            can_avoid_host=bool(host and engine.can_avoid(host)),
            chance=random.random(),
        )
    )


def _start_of(run: RunState, stage: Stage, started: Started) -> Start:
    rank, number = started.rank, started.attempt
    last = stage.ledger.attempts[rank][-2] if number > 1 and len(stage.ledger.attempts[rank]) > 1 else None
    own_skips = skipped_by_rank(stage.state, rank)
    items = stage.items_of(rank)
    failed = left_out(stage.state, rank)
    skips = (*stage.inherited_skips, *own_skips)
    trial = None
    if last and last.run == stage.state.run and last.judged and last.judged.decision.narrows:
        suspect = suspects_of(last)[0]
        trial = suspect.step, spans_to_try(suspect, skips)
    return Start(
        rank=rank,
        attempt=number,
        tag=settling.attempt_tag(stage.state.run, number),
        earlier=settling.furthest_reach(_records(stage), rank) if last else None,
        items=tuple(item for item in items if item[0] not in failed),
        failed_items=tuple(item for item in items if item[0] in failed),
        skips=skips,
        max_further_suspects=allowance(run, stage.state).left if own_skips else 0,
        trial=trial,
    )


def _tell_exit(stage: Stage, ended: Exit, together: int | None = None) -> None:
    has_begun = ended.state != State.WITHDRAWN
    if stage.ledger.is_overtaken(ended.rank) and has_begun:
        settling.fence(stage.folder, stage.ledger.attempts[ended.rank][-1])
        stage.folder.remove(marker_name(ended.rank))
        stopped = replace(ended, succeeded=False, state=State.STOPPED)
        stage.tell(Exited(stage.state, stopped, is_complete=False, together=together))
        return
    event = Exited(stage.state, ended, is_complete=has_begun and _has_completed(stage, ended), together=together)
    if result_of(event) is Result.FAILED and stage.workload.follows_its_input:
        ended = _exit_of_most_curable_call(ended, stage.spec)
        event = replace(event, exit=ended, failed_inputs=_failed_inputs(stage, ended))
    if stage.has_checkpoints and not event.is_complete and ended.state != State.WITHDRAWN:
        event = replace(event, checkpoint=state_after(stage.state, ended.rank))
    if result_of(event) is Result.FAILED or (ended.log and ended.state != State.WITHDRAWN):
        stage.folder.write(evidence_name(ended.rank, ended.attempt), ended.log.encode())
    if ended.succeeded and ended.receipt:
        stage.receipts.take(stage.folder, ended.rank, ended.attempt, ended.receipt)
    stage.tell(event)


def _exit_of_most_curable_call(ended: Exit, spec: Spec) -> Exit:
    """Make a batch's exit that of the failed call which a retry is most likely to cure, so that it is judged by it."""
    calls = [call for call in ended.failed_calls if call.log is not None]
    if not calls or ended.state not in (None, State.NO_OUTPUT):
        return ended
    priorities = []
    for each in calls:
        verdict = classify_log(Evidence(log=str(each.log), exit_code=each.exit_code, state=each.state), spec)
        # Among equal reactions, a call that lacked a resource goes first.
        priorities.append((_MOST_CURABLE_FIRST.index(verdict.reaction), not verdict.needs))
    call = calls[priorities.index(min(priorities))]
    progress = replace(ended.progress, input_file=str(shown_name(call.name))) if ended.progress else None
    return replace(ended, exit_code=call.exit_code, state=call.state, log=str(call.log), progress=progress)


def _failed_inputs(stage: Stage, ended: Exit) -> tuple[str, ...]:
    already_left_out = left_out(stage.state, ended.rank)
    names = [name for name, _ in stage.items_of(ended.rank) if name not in already_left_out]
    failed = [call.name for call in ended.failed_calls]
    at_work = ended.progress.input_file if ended.progress else None
    if not failed or ended.state not in (None, State.NO_OUTPUT):  # it was ended in the middle of a call
        failed += [name for name in names if name == at_work] or names
    return tuple(dict.fromkeys(failed)) or (f"rank {ended.rank}",)


def _has_completed(stage: Stage, ended: Exit) -> bool:
    """A rank can be killed after it wrote its marker, and the marker is the truth."""
    folder = stage.folder
    attempt = stage.ledger.attempts[ended.rank][-1]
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
        if rank in stage.state.markers and not is_old_marker(attempt.started, stage.state.markers[rank]):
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
    if not ranks:
        return
    for record in settling.inspect(_records(stage), ranks, lookup):
        stage.open_journal().record(record)
    for record in settling.clear_the_way(_records(stage), ranks, lookup):
        stage.open_journal().record(record)


def _records(stage: Stage) -> StageRecords:
    return StageRecords(
        stage.folder, stage.state.world_size, stage.ledger, markers={}, completed=set(), store=stage.receipts
    )
