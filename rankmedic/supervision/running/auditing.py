"""What is done with a stage once its ranks have ended: its stats, its leftovers, its audit and its history."""

import os
from collections.abc import Iterable
from dataclasses import replace

from rankmedic.audit.check import Findings, manifest_url
from rankmedic.audit.leftovers import Disposal
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import superseded
from rankmedic.engines.base import Engine
from rankmedic.journal import outcomes
from rankmedic.journal.files import encode
from rankmedic.model.alerts import AlertKind
from rankmedic.model.events import Advised, Decided, Declared, Found, OutputTaken, Setup
from rankmedic.model.layout import FAILED_INPUTS, OUTCOMES, SUFFIX
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Documents
from rankmedic.supervision.files import baselines, publishing, settling
from rankmedic.supervision.files.checkpoints import remove_checkpoints
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.launching.revising import store_pins
from rankmedic.supervision.machine.events import Rechecked
from rankmedic.supervision.machine.failed_inputs import given_up
from rankmedic.supervision.planner.checkpoints import checkpoint_advice
from rankmedic.supervision.rules.tuning import advice
from rankmedic.supervision.running import attempts
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import seal
from rankmedic.workloads.base import overlaps
from rankmedic.workloads.code import version_on_disk


def close(stage: Stage, graph: StageGraph) -> None:
    state = stage.state
    engine = stage.engine
    stage.close_engine()
    if not stage.lease or stage.lease.lost or (state.blocked and state.to_do):
        return
    stage.open_journal()
    attempts.settle_waiting(stage, graph.lookup)
    stage.refresh()
    if state.completed and state.plan and not (state.queue or stage.ledger.pins):
        store_pins(stage, state.plan, graph)  # so that the audit names the files that arrive from now on
    _merge_stats(stage)
    if state.took_part and (stage.has_checkpoints or stage.ledger.attempts.eventful):
        remove_checkpoints(stage.folder, state.completed)
    if stage.workload.follows_its_input and state.queue:
        _list_failed_inputs(stage)
    _record_advice(stage, engine)
    stage.record()


def _record_advice(stage: Stage, engine: Engine | None) -> None:
    queue = stage.state.queue
    if queue is None:
        return
    if not stage.logged_steps and (text := checkpoint_advice(stage.state)):
        stage.record(Advised(text=text))
    elif engine and queue.usage.ranks == stage.state.world_size:
        has_tasks = stage.workload.shards_by_file
        if text := advice(queue.usage, stage.pins(), engine.capacity, engine.request, has_tasks=has_tasks):
            stage.record(Advised(text=redact(printable(text))))


def _list_failed_inputs(stage: Stage) -> None:
    if texts := [stage.workload.text_of(name) for name in given_up(stage.state)]:
        end = "\0" if any("\n" in text or text != text.strip() for text in texts) else "\n"
        stage.folder.write(FAILED_INPUTS, os.fsencode("".join(text + end for text in texts)))
    elif stage.ledger.attempts.eventful and stage.folder.info(FAILED_INPUTS):
        stage.folder.write(FAILED_INPUTS, b"")


def _merge_stats(stage: Stage) -> None:
    warnings = []
    merged = RankSet()
    # Another machine may finish meanwhile, and the last writer must have seen all ranks.
    while stage.state.completed != merged and (stage.state.took_part or stage.folder.info("stats.json") is None):
        merged = RankSet(stage.state.completed)
        warnings = stage.workload.merge_stats(stage.folder, merged)
        if stage.state.is_shared:
            stage.refresh()
    for text in warnings:
        stage.warn(text)


def declare(stage: Stage, settings: Settings) -> None:
    """Record `--output-dir`, `--leftovers` and `--include`, which hold for this folder until they are given anew."""
    known = stage.ledger.declared
    now = replace(
        known,
        output_dirs=tuple(map(seal, settings.output_dirs)) or known.output_dirs,
        leftovers=settings.leftovers or known.leftovers,
        includes=tuple(map(seal, settings.includes)) or known.includes,
    )
    if now != known:
        stage.record(Declared(output_dirs=now.output_dirs, leftovers=now.leftovers, includes=now.includes))


def audit(stage: Stage, graph: StageGraph, snapshot: Snapshot, settings: Settings) -> Findings:
    """This may run in another thread, so it touches no running stage and sends no event to the state machine."""
    if stage.state.has_nothing_new:
        return Findings(is_complete=True)
    if stage.state.was_verified_by(settings.flow_run):
        return _as_verified(stage, snapshot)
    return _settle_and_audit(stage, graph, snapshot, settings)


def recheck(stages: Iterable[Stage], graph: StageGraph) -> None:
    """Tell what has gone wrong with these stages since their audit."""
    snapshot = graph.snapshot()
    for stage in stages:
        if stage.state.findings and not stage.state.is_wrong:
            alerts = snapshot.audit.check(snapshot[stage]).alerts
            serious = [each for each in alerts if each.certain or each.kind is AlertKind.OUTPUT_SHARED]
            stage.tell(Rechecked(stage.state, serious))


def _as_verified(stage: Stage, snapshot: Snapshot) -> Findings:
    """A later task of the flow may have moved the output since, so what is wrong with it now is not held against it."""
    findings = snapshot.audit.check(snapshot[stage])
    manifest = manifest_url(snapshot[stage])
    return replace(findings, alerts=(), warnings=(), unverified_because=None, manifest=manifest)


def _settle_and_audit(stage: Stage, graph: StageGraph, snapshot: Snapshot, settings: Settings) -> Findings:
    """Move aside what earlier attempts left, audit the stage, and store what later nights compare with."""
    declare(stage, settings)
    records = snapshot[stage]
    if ranks := _ranks_with_uninspected_attempts(stage, records):
        stage.record(*settling.inspect(records, ranks, snapshot.lookup))
    inventory = snapshot.audit.inventory(records)
    if going := inventory.disposals.get(Disposal.MOVE):
        stage.record(*settling.set_aside(stage.folder, going, inventory.contents, snapshot.lookup))
        inventory = snapshot.audit.inventory(records)
    if stage.state.took_part and not stage.state.is_shared:
        baselines.after_ranks(records, inventory.contents)
    if stage.state.took_part and stage.state.is_complete and not stage.workload.steps:
        _note_consumed(stage, graph, snapshot)
    findings = snapshot.audit.examine(records, _setup_now(stage, records), inventory)[0]
    if records.ledger.configured:
        if events := publishing.after_audit(inventory, findings, settings.options):
            stage.record(*events)
        findings = replace(findings, manifest=manifest_url(records) if records.is_complete else None)
    graph.settle(stage, snapshot)
    graph.just_audited = {stage: snapshot.audit.absent_output(records, inventory)} if graph.is_scripted else {}
    if stage.journal is None:
        return findings
    stage.receipts.bundle(stage.folder)
    if stage.state.took_part:
        _store_outcomes(stage, findings)
        pins = list(records.pins.values())
        for text in settings.find_patterns(stage.ledger, pins, stage.state.world_size, {stage.state.run}):
            stage.journal.record(Found(text=text))
    stage.record()
    return findings


def _ranks_with_uninspected_attempts(stage: Stage, records: StageRecords) -> set[int]:
    """Return the completed ranks that have an earlier attempt whose files nobody has looked for yet."""
    inspected = records.ledger.inspections
    ranks = set()
    for rank, own in records.ledger.attempts.eventful.items():
        if rank not in records.completed or rank not in stage.state.selected:
            continue
        earlier = superseded(records, rank) if records.listed_folders else [each for each in own if each.judged]
        if any((rank, each.started.attempt) not in inspected for each in earlier):
            ranks.add(rank)
    return ranks


def _store_outcomes(stage: Stage, findings: Findings) -> None:
    """Store what later nights compare with. The counts of incomplete or wrong output are left out."""
    is_right = stage.state.is_complete and not findings.is_wrong
    night = replace(
        outcomes.outcomes_of(stage.ledger, stage.state.run, stage.state.completed),
        series=stage.ledger.configured.series if stage.ledger.configured else "",
        documents=findings.documents if is_right else Documents(),
        files=findings.files if is_right else Documents(),
    )
    stage.folder.write(f"{OUTCOMES}/{stage.state.run}{SUFFIX}", encode(night))


def _setup_now(stage: Stage, records: StageRecords) -> Setup:
    """Look again if a file has changed under this run's attempts, so that the alert names the ranks to redo."""
    own = (each for each in records.checked.setups.values() if each.setup == stage.setup)
    if not any(each.other_code or each.other_shared_files for each in own):
        return stage.setup
    stage.look_at_shared_files()
    on_disk = {each.name: version_on_disk(each.path) or each.version for each in stage.workload.job.code}
    return replace(stage.setup, arguments=stage.setup.arguments | on_disk)


def _note_consumed(command: Stage, graph: StageGraph, snapshot: Snapshot) -> None:
    """Put missing output of earlier stages down to this command.

    No receipt shows what a command removes, but that output was whole when the command started.
    """
    for stage in graph.ancestors(command):
        is_named_parent = stage.state in command.state.depends
        is_read = is_named_parent or overlaps(stage.workload.output_folders, command.workload.source_folders)
        is_touched = is_read or not all(folder.info(name) for folder, name in snapshot.sample(stage))
        if is_touched and (keys := snapshot.audit.absent_output(snapshot[stage])):
            text = f"Output was removed or changed while {command.folder.url} ran, presumably by that command."
            stage.record(OutputTaken(keys=tuple(keys)), Decided(text=redact(text)))
