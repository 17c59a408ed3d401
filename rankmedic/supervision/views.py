"""Turns a supervised stage into its part of the report."""

from dataclasses import replace

from rankmedic.audit.check import Findings
from rankmedic.diagnosis.build import build_stage
from rankmedic.diagnosis.state import RankStatus, rank_status
from rankmedic.diagnosis.view import StageView
from rankmedic.model.report import RankState
from rankmedic.supervision.execution import Execution
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact


def view_of(stage: Stage, execution: Execution, findings: Findings, *, live: bool) -> StageView:
    heartbeats = {each.rank: each for each in execution.heartbeats()} if live else {}
    outlives, halted = bool(stage.ledger.spools) and stage.queues, bool(execution.loop and execution.loop.halted)

    def status(rank: int) -> RankStatus:
        if rank not in stage.workload.ranks:
            return RankState.ELSEWHERE
        if rank not in stage.selected:
            return RankState.NOT_SELECTED
        attempts = stage.ledger.of_run(rank, stage.run)
        supervised = live and bool(attempts or not halted)
        return rank_status(attempts, supervised=supervised, queued=rank not in heartbeats, outlives=outlives)

    size, runs = stage.world_size, {stage.run}
    incomplete = ((rank, status(rank)) for rank in range(size) if rank not in stage.completed)
    report = build_stage(redact(stage.folder.url), size, stage.completed, incomplete, stage.ledger, runs, heartbeats)
    if stage.blocked:
        report = replace(report, decisions=tuple(dict.fromkeys((*report.decisions, stage.blocked))))
    return StageView(findings.add_to(report), stage.ledger, runs, stage.markers, heartbeats)
