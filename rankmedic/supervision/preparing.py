"""Gets a stage ready for its first attempt."""

import logging
import re
from dataclasses import replace
from functools import partial

from rankmedic.audit.staleness import rewritten_ancestor, versions_of_ancestors
from rankmedic.engines.base import EngineMaker
from rankmedic.journal.pins import read_pin
from rankmedic.model.engines import LocalConfig, RankProcess
from rankmedic.model.events import Configured, Decided
from rankmedic.model.messages import Job
from rankmedic.model.policy import Policy
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import EXECUTOR
from rankmedic.supervision import attempts, auditing, publishing
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.redo import Reopening
from rankmedic.supervision.run_skips import skipped_by_others
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import RunState
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.text.secrets import told_secrets
from rankmedic.text.words import count

log = logging.getLogger(__name__)


def prepare(run: RunState, graph: StageGraph, stage: Stage, make_engine: EngineMaker, pinner: Pinner | None) -> None:
    """Start a stage's engine, unless it has nothing to do or is blocked. `pinner` has listed its input before."""
    if stage.blocked:
        if stage.to_do:
            log.error("%s: %s", redact(stage.url), stage.blocked)
        if stage.to_do and stage is graph.home:
            stage.record(Decided(text=stage.blocked))
        if not stage.left_open:
            return
    elif stage.selected and stage.parents and (stage.completed or stage.ledger.configured):
        _reopen_if_stale(graph, stage)
    if stage.to_do or stage.took_part:  # a supervisor may have died before it finished with the stage
        stage.hold()
    stage.mend()
    if stage.blocked or not stage.to_do:
        return
    log.info("%s: %s to run, of %s.", redact(stage.url), count(len(stage.to_do), "rank"), f"{stage.world_size:,}")
    settings, snapshot = run.settings, graph.snapshot()
    (pinner or Pinner(stage, snapshot)).store()
    # Digits go, so that a name with the date in it still finds its earlier nights.
    series = redact(f"{re.sub(r'[0-9]+', '#', settings.name)} {stage.number}")
    ancestors = versions_of_ancestors(snapshot[stage])
    in_script = stage.workload.config == LocalConfig(1, RankProcess.SCRIPT)
    here = digest(stage.url)
    stage.record(
        Configured(setup=stage.setup, series=series, ancestors=ancestors, logging_dir=here, shares_process=in_script)
    )
    auditing.declare(stage, settings)
    stage.record(*publishing.before_ranks(stage.records(), graph.lookup, success_file=settings.success_file))
    dropped = frozenset(key for each in graph for key in each.ledger.drops)
    stage.items_of = stage.workload.shares(partial(read_pin, stage.folder), dropped)
    stage.inherited_skips = skipped_by_others(run, stage)
    stage.folder.write(EXECUTOR, stage.workload.description)
    stage.engine = make_engine(_job(stage, settings.policy, dropped), stage.open_journal())
    attempts.take_over(stage, stage.engine, graph.lookup)


def _job(stage: Stage, policy: Policy, dropped: frozenset[str]) -> Job:
    return replace(
        stage.workload.job,
        stage=digest(stage.url),
        dropped=dropped,
        secrets=told_secrets(),
        stores_skipped=policy.store_skipped_documents,
        stall_timeout=policy.stall_timeout or None,
        rank_timeout=policy.rank_timeout or None,
    )


def _reopen_if_stale(graph: StageGraph, stage: Stage) -> None:
    if stage.is_shared:
        stage.refresh()  # another machine may have started it over already
    snapshot = graph.snapshot()
    if ancestor := rewritten_ancestor(snapshot[stage], snapshot.lookup):
        if stage.completed:
            text = redact(f"All ranks run again, because {ancestor.folder.url} has written their input again.")
            log.warning("%s", text)
            stage.hold()
            stage.record(Decided(text=text))
        Reopening(stage, RankSet(range(stage.world_size)), request="stale").carry_out()
