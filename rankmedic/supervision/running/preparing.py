"""Gets a stage ready for its first attempt."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rankmedic.audit.staleness import versions_of_ancestors
from rankmedic.engines.allocation import allocation_of
from rankmedic.engines.base import EngineMaker
from rankmedic.journal.pins import read_pin
from rankmedic.model.engines import LocalConfig, RankProcess
from rankmedic.model.events import Configured, Decided
from rankmedic.model.messages import Job
from rankmedic.model.policy import Policy
from rankmedic.storage.layout import EXECUTOR
from rankmedic.supervision.files import baselines, publishing
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.launching.night_log import NightLog
from rankmedic.supervision.launching.revising import store_pins
from rankmedic.supervision.launching.revisions import pin_revisions
from rankmedic.supervision.machine.run_skips import obstacle_to_skipping, skipped_by_others
from rankmedic.supervision.machine.state import RunState
from rankmedic.supervision.planner.checkpoints import notes_on
from rankmedic.supervision.running import attempts, auditing
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.text.secrets import told_secrets
from rankmedic.text.words import count

log = logging.getLogger(__name__)


def prepare(run: RunState, graph: StageGraph, stage: Stage, make_engine: EngineMaker, nights: NightLog | None) -> None:
    """Start a stage's engine, unless it has nothing to do or is blocked."""
    if stage.state.blocked:
        if stage.state.to_do:
            log.error("%s: %s", redact(stage.url), stage.state.blocked)
        if stage.state.to_do and stage is graph.home:
            stage.record(Decided(text=stage.state.blocked))
        if not stage.state.left_open:
            return
    if stage.state.to_do or stage.state.took_part:  # a supervisor may have died before it finished with the stage
        stage.hold()
    stage.mend()
    stage.look_at_shared_files()
    stage.look_at_variables()
    if stage.state.blocked or not stage.state.to_do:
        return
    log.info(
        "%s: %s to run, of %s.", redact(stage.url), count(len(stage.state.to_do), "rank"), f"{stage.state.world_size:,}"
    )
    settings = run.settings
    snapshot = graph.snapshot()
    plan = stage.state.plan
    assert plan
    revisions = pin_revisions(stage, graph)
    store_pins(stage, plan, graph)
    # Digits are masked, so that a name with the date in it still finds its earlier nights.
    series = redact(f"{re.sub(r'[0-9]+', '#', settings.name)} {stage.state.number}")
    ancestors = versions_of_ancestors(snapshot[stage])
    in_script = stage.workload.config == LocalConfig(1, RankProcess.SCRIPT)
    configured = Configured(
        setup=stage.setup,
        series=series,
        ancestors=ancestors,
        logging_dir=digest(stage.url),
        shares_process=in_script,
        index_views={digest(url): view.nights_version for url, view in plan.views.items()},
        log_length=plan.log_length,
        revisions=revisions,
        allocation=allocation_of(stage.workload.config),
        can_skip_documents=obstacle_to_skipping(run, stage.state) is None,
    )
    stage.record(configured)
    for text in notes_on(stage.workload.step_logging, settings):
        stage.warn(text)
    auditing.declare(stage, settings)
    records = stage.records()
    baselines.before_ranks(records, graph.lookup)
    stage.record(*publishing.withdraw(records, graph.lookup))
    if nights:
        nights.note_other_nights_output(stage)
    dropped = graph.dropped_for(stage)
    stage.items_of = stage.workload.shares(partial(read_pin, stage.folder), dropped)
    stage.inherited_skips = skipped_by_others(run, stage.state)
    stage.folder.write(EXECUTOR, stage.workload.description)
    stage.engine = make_engine(_job(stage, settings.policy, dropped, revisions), stage.open_journal())
    attempts.take_over(stage, stage.engine, graph.lookup)


def _job(stage: Stage, policy: Policy, dropped: frozenset[str], revisions: Mapping[str, str]) -> Job:
    return replace(
        stage.workload.job,
        stage=digest(stage.url),
        dropped=dropped,
        shared_files=stage.shared_files,
        variable_versions=stage.variable_versions,
        revisions=revisions,
        checkpoint_every=policy.checkpoint_every,
        logged_steps=stage.logged_steps,
        secrets=told_secrets(),
        stores_skipped=policy.store_skipped_documents,
        stall_timeout=policy.stall_timeout or None,
        rank_timeout=policy.rank_timeout or None,
    )
