"""What is done with a stage once its ranks have ended: its stats, its leftovers, its audit and its history."""

import os
from collections.abc import Iterable
from dataclasses import replace

from rankmedic.audit.check import Findings, manifest_url
from rankmedic.audit.leftovers import Disposal
from rankmedic.journal import outcomes
from rankmedic.journal.files import encode
from rankmedic.model.alerts import AlertKind
from rankmedic.model.events import Advised, Decided, Declared, Found, OutputTaken
from rankmedic.model.layout import FAILED_INPUTS, OUTCOMES, SUFFIX
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Documents
from rankmedic.supervision import publishing, settling
from rankmedic.supervision.events import Audited, Rechecked
from rankmedic.supervision.failed_inputs import given_up
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.tuning import advice
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import seal
from rankmedic.workloads.base import overlaps


def close(stage: Stage, graph: StageGraph) -> None:
    engine = stage.engine
    stage.close_engine()
    if stage.lease and not stage.lease.lost and not (stage.blocked and stage.to_do):
        stage.open_journal()
        stage.refresh()
        if stage.completed and not (stage.queue or stage.ledger.pins):
            Pinner(stage, graph.snapshot()).store()  # so that the audit names the files that arrive from now on
        _merge_stats(stage)
        if stage.workload.follows_its_input and stage.queue:
            _list_failed_inputs(stage)
        if engine and stage.queue and stage.queue.usage.ranks == stage.world_size:
            has_tasks = stage.workload.shards_by_file
            if text := advice(stage.queue.usage, stage.pins(), engine.capacity, engine.request, has_tasks=has_tasks):
                stage.record(Advised(text=redact(printable(text))))
        stage.record()


def _list_failed_inputs(stage: Stage) -> None:
    if texts := [stage.workload.text_of(name) for name in given_up(stage)]:
        end = "\0" if any("\n" in text or text != text.strip() for text in texts) else "\n"
        stage.folder.write(FAILED_INPUTS, os.fsencode("".join(text + end for text in texts)))
    elif stage.ledger.attempts.eventful and stage.folder.info(FAILED_INPUTS):
        stage.folder.write(FAILED_INPUTS, b"")


def _merge_stats(stage: Stage) -> None:
    warnings, merged = [], RankSet()
    # Another machine may finish meanwhile, and the last writer must have seen all ranks.
    while stage.completed != merged and (stage.took_part or stage.folder.info("stats.json") is None):
        merged = RankSet(stage.completed)
        warnings = stage.workload.merge_stats(stage.folder, merged)
        if stage.is_shared:
            stage.refresh()
    for text in warnings:
        stage.warn(text)


def declare(stage: Stage, settings: Settings) -> None:
    """Record `--output-dir` and `--leftovers`, which then hold for this logging folder until they are given anew."""
    known = stage.ledger.declared
    folders = tuple(map(seal, settings.output_dirs)) or known.output_dirs
    if (now := (folders, settings.leftovers or known.leftovers)) != (known.output_dirs, known.leftovers):
        stage.record(Declared(output_dirs=now[0], leftovers=now[1]))


def audit(stage: Stage, graph: StageGraph, settings: Settings) -> None:
    if stage.has_nothing_new:
        stage.tell(Audited(stage, Findings(is_complete=True)))
        return
    is_known = stage.was_verified_by(settings.flow_run)
    stage.tell(Audited(stage, _as_verified(stage, graph) if is_known else _settle_and_audit(stage, graph, settings)))


def recheck(stages: Iterable[Stage], graph: StageGraph) -> None:
    """Tell what has gone wrong with these stages since their audit."""
    snapshot = graph.snapshot()
    for stage in (stage for stage in stages if stage.findings and not stage.is_wrong):
        alerts = snapshot.audit.check(snapshot[stage]).alerts
        stage.tell(Rechecked(stage, [each for each in alerts if each.certain or each.kind is AlertKind.OUTPUT_SHARED]))


def _as_verified(stage: Stage, graph: StageGraph) -> Findings:
    """A later task of the flow may have moved the output since, so what is wrong with it now is not held against it."""
    snapshot = graph.snapshot()
    findings, manifest = snapshot.audit.check(snapshot[stage]), manifest_url(snapshot[stage])
    return replace(findings, alerts=(), warnings=(), unverified_because=None, manifest=manifest)


def _settle_and_audit(stage: Stage, graph: StageGraph, settings: Settings) -> Findings:
    """Move aside what earlier attempts left, audit the stage, and store what later nights compare with."""
    declare(stage, settings)
    snapshot = graph.snapshot()
    records = snapshot[stage]
    attempts, inspected = records.ledger.attempts.eventful, records.ledger.inspections
    failed = ((rank, each) for rank in attempts if rank in records.completed for each in attempts[rank] if each.judged)
    if ranks := {
        rank for rank, each in failed if (rank, each.started.attempt) not in inspected and rank in stage.selected
    }:
        stage.record(*settling.inspect(records, ranks, snapshot.lookup))
    inventory = snapshot.audit.inventory(records)
    if going := inventory.disposals.get(Disposal.MOVE):
        stage.record(*settling.set_aside(records, going, inventory.contents, snapshot.lookup))
        inventory = snapshot.audit.inventory(records)
    if stage.took_part and stage.is_complete and not stage.workload.steps:
        _note_consumed(stage, graph, snapshot)
    findings = snapshot.audit.examine(records, stage.setup, inventory)[0]
    if records.ledger.configured:
        if events := publishing.after_audit(
            inventory, findings, success_file=settings.success_file, strict=settings.strict
        ):
            stage.record(*events)
        findings = replace(findings, manifest=manifest_url(records) if records.is_complete else None)
    graph.settle(stage, snapshot)
    graph.just_audited = {stage: snapshot.audit.absent_output(records, inventory)} if graph.is_scripted else {}
    if stage.journal is None:
        return findings
    stage.receipts.bundle(stage.folder)
    if stage.took_part:
        night = replace(
            outcomes.outcomes_of(stage.ledger, stage.run, stage.completed),
            series=stage.ledger.configured.series if stage.ledger.configured else "",
            documents=findings.documents if stage.is_complete and not findings.is_wrong else Documents(),
        )
        stage.folder.write(f"{OUTCOMES}/{stage.run}{SUFFIX}", encode(night))
        for text in settings.find_patterns(stage.ledger, list(records.pins.values()), stage.world_size, {stage.run}):
            stage.journal.record(Found(text=text))
    stage.record()
    return findings


def _note_consumed(command: Stage, graph: StageGraph, snapshot: Snapshot) -> None:
    """No receipt shows what a command removes. The earlier stages' output was whole when it started."""
    for stage in command.ancestors():
        is_read = stage in command.depends or overlaps(stage.workload.output_folders, command.workload.source_folders)
        is_touched = is_read or not all(folder.info(name) for folder, name in snapshot.sample(stage))
        if is_touched and (keys := snapshot.audit.absent_output(snapshot[stage])):
            text = f"Output was removed or changed while {command.folder.url} ran, presumably by that command."
            stage.record(OutputTaken(keys=tuple(keys)), Decided(text=redact(text)))
