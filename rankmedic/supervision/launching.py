"""Starts one stage of a run, if its parents allow it, and winds it up once its ranks have ended."""

import logging
import re
from functools import partial

from rankmedic.audit.staleness import rewritten_ancestor, versions_of_ancestors
from rankmedic.journal.pins import read_pin
from rankmedic.model.events import Configured, Decided
from rankmedic.model.ranks import RankSet
from rankmedic.supervision import closing, publishing
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.parents import incomplete_parent
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.redo import Reopening
from rankmedic.supervision.run import Run
from rankmedic.supervision.run_skips import RunSkips
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.text.words import count

log = logging.getLogger(__name__)


def launch(run: Run, stage: Stage) -> StageLoop | None:
    """Start a stage, unless it has nothing to do or a parent holds it back."""
    reason = _held_back(run, stage) if stage.selected else None
    if not reason and stage.selected and stage.parents and (stage.completed or stage.ledger.configured):
        _reopen_if_stale(run, stage)
    if reason and stage.to_do:
        stage.blocked = redact(reason)
        if stage is run.home:
            stage.record(Decided(text=stage.blocked))
        log.error("%s", redact(f"{stage.folder.url}: {reason}"))
    if reason and not stage.left_open:
        return None
    if stage.to_do or stage.took_part:  # a supervisor may have died before it finished with the stage
        stage.hold()
    stage.mend()
    if stage.blocked or not stage.to_do:
        return None
    log.info(
        "%s: %s to run, of %s.", redact(stage.folder.url), count(len(stage.to_do), "rank"), f"{stage.world_size:,}"
    )
    _pin(run, stage)
    # Digits go, so that a name with the date in it still finds its earlier nights.
    series = f"{re.sub(r'[0-9]+', '#', run.name)} {run.graph.number(stage)}"
    ancestors = versions_of_ancestors(run.graph.snapshot()[stage])
    here = digest(stage.folder.url)
    stage.record(Configured(setup=stage.setup, series=redact(series), ancestors=ancestors, logging_dir=here))
    closing.declare(stage, run.settings)
    stage.record(*publishing.before_ranks(stage.records(), run.graph.lookup, success_file=run.settings.success_file))
    dropped = frozenset(key for each in run.graph for key in each.ledger.drops)
    stage.items_of = stage.workload.shares(partial(read_pin, stage.folder), dropped)
    callbacks = partial(run.on_event, stage), partial(run.keep_going, stage)
    skips = RunSkips(run.graph, stage, run.settings.policy.skip_bad_documents)
    return run.executions[stage].start(dropped, run.graph.lookup, *callbacks, run.turns, skips)


def finish(run: Run, stage: Stage) -> None:
    reason, execution = run.stop.reason, run.executions[stage]
    try:
        if execution.loop and reason:
            execution.loop.stop(deliberate=reason.is_deliberate)
        with run.turns.given_up():
            execution.close()
        if stage.lease and not stage.blocked and not stage.lease.lost:
            stage.open_journal()
            stage.refresh()
            if stage.completed and not (execution.loop or stage.ledger.pins):
                _pin(run, stage)  # so that the audit names the files that arrive from now on
            closing.merge_stats(stage)
            stage.record()
    finally:
        execution.close()
        if stage is not run.home:
            stage.release()
            execution.remove_heartbeats()


def _held_back(run: Run, stage: Stage) -> str | None:
    for parent in stage.parents:
        if reason := incomplete_parent(parent, stage, run.settings.policy, partial(run.keep_going, stage), run.turns):
            return reason
        run.audit(parent)
    if stage.ledger.reopenings and stage.to_do:  # a script's earlier stages were audited before that was known
        run.audit_again(run.graph.ancestors(stage))
    for ancestor in run.graph.ancestors(stage):
        if run.audit(ancestor).is_wrong:
            return f"Not started, because the output of {ancestor.folder.url} is wrong."
        if not ancestor.is_complete and stage.completed and not stage.workload.runs_after_failed_parent:
            return f"Not started, because {ancestor.folder.url} is incomplete."
    return None


def _reopen_if_stale(run: Run, stage: Stage) -> None:
    if stage.is_shared:
        stage.refresh()  # another machine may have started it over already
    snapshot = run.graph.snapshot()
    if ancestor := rewritten_ancestor(snapshot[stage], snapshot.lookup):
        if stage.completed:
            text = f"All ranks run again, because {ancestor.folder.url} has written their input again."
            log.warning("%s", redact(text))
            stage.hold()
            stage.record(Decided(text=redact(text)))
        Reopening(stage, RankSet(range(stage.world_size)), request="stale").carry_out()


def _pin(run: Run, stage: Stage) -> None:
    pinner = run.pinners.pop(stage, None) or Pinner(stage, run.graph.snapshot())
    journal = stage.open_journal()
    for event in (pinner.store(), *pinner.drops):
        journal.record(event)
