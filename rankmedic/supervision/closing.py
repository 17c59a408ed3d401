"""What is done with a stage once its ranks have ended: its stats, its leftovers, its audit and its history."""

from dataclasses import replace

from rankmedic.audit.check import Findings
from rankmedic.journal import outcomes
from rankmedic.journal.store import encode
from rankmedic.model.events import Decided, Found, OutputTaken
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Documents
from rankmedic.supervision import set_aside
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact


def merge_stats(stage: Stage) -> None:
    warnings, merged = [], RankSet()
    # Another machine may finish meanwhile, and the last writer must have seen all ranks.
    while stage.completed != merged and (stage.took_part or stage.folder.info("stats.json") is None):
        merged = RankSet(stage.completed)
        warnings = stage.workload.merge_stats(stage.folder, merged)
        if stage.is_shared:
            stage.refresh()
    for text in warnings:
        stage.warn(text)


def settle_and_audit(stage: Stage, graph: StageGraph, settings: Settings) -> Findings:
    """Move aside what earlier attempts left, audit the stage, and store what later nights compare with."""
    snapshot = graph.snapshot()
    records = snapshot[stage]
    set_aside.after_completion(stage, snapshot)
    if stage.took_part and stage.is_complete and not stage.workload.steps:
        _note_consumed(stage, graph, snapshot)
    findings = snapshot.audit.check(records, stage.setup)
    graph.settle(stage, snapshot)
    if stage.journal is None:
        return findings
    stage.receipts.bundle(stage.folder)
    if stage.took_part:
        night = replace(
            outcomes.outcomes_of(stage.ledger, stage.run, stage.completed),
            series=stage.ledger.configured.series if stage.ledger.configured else "",
            documents=findings.documents if stage.is_complete and not findings.is_wrong else Documents(),
        )
        stage.folder.write(f"{outcomes.FOLDER}/{stage.run}.json", encode(night))
        for text in settings.find_patterns(stage.ledger, list(records.pins.values()), stage.world_size, {stage.run}):
            stage.journal.record(Found(text=text))
    stage.record()
    return findings


def _note_consumed(command: Stage, graph: StageGraph, snapshot: Snapshot) -> None:
    """No receipt shows what a command removes. The earlier stages' output was whole when it started."""
    for stage in graph.ancestors(command):
        if keys := snapshot.audit.absent_output(snapshot[stage]):
            text = f"Output was removed or changed while {command.folder.url} ran, presumably by that command."
            stage.record(OutputTaken(keys=tuple(keys)), Decided(text=redact(text)))
