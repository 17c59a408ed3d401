"""Carries out a stage's plan: the journal has it first, and then storage follows."""

import logging

from rankmedic.journal import files as journal_files
from rankmedic.journal.files import encode
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.model.events import Decided, Pinned, Reopened, Warned
from rankmedic.model.layout import pin_name, view_name
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import marker_name
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.files import settling
from rankmedic.supervision.files.checkpoints import remove_checkpoints
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.launching.pinning import PinFinder
from rankmedic.supervision.machine.events import Revised, Surveyed
from rankmedic.supervision.machine.plan import StagePlan
from rankmedic.supervision.stage import Stage
from rankmedic.text.ranges import spans
from rankmedic.text.sealing import digest

log = logging.getLogger(__name__)


def revise(stage: Stage, plan: StagePlan, lookup: FileLookup) -> None:
    if plan.reopenings or plan.records or plan.withdrawals:
        stage.hold()
        reopened = note_plan(stage, plan)
        stage.record()
        for record in plan.records:
            if isinstance(record, Warned) or (isinstance(record, Decided) and plan.reopenings):
                log.warning("%s", record.text)
        for reopening in plan.reopenings:
            remove_checkpoints(stage.folder, reopening.ranks)
        if reopened:  # so that datatrove's own tools agree
            list(concurrently(lambda rank: stage.folder.remove(marker_name(rank)), reopened, stage.folder.width))
            stage.refresh()
        if plan.withdrawals:
            stage.record(*settling.withdraw_logged(stage.folder, plan.withdrawals, lookup))
    stage.tell(Revised(stage.state, plan))


def note_plan(stage: Stage, plan: StagePlan) -> RankSet:
    """Add the plan to the ledger, and return the ranks whose markers no longer count. Nothing is stored yet."""
    markers = stage.state.markers
    reopened = RankSet()
    for each in plan.reopenings:
        marked = RankSet(rank for rank in markers if rank in each.ranks)
        reopened |= marked
        record = Reopened(
            spans=tuple(spans(each.ranks)),
            marked_until=max((markers[rank] for rank in marked), default=0),
            whole=each.is_whole,
            request=each.request,
            requester=each.requester,
        )
        stage.open_journal().record(record)
    for event in plan.records:
        stage.open_journal().record(event)
    if plan.reopenings:
        stage.tell(Surveyed(stage.state, stage.ledger, markers))
    return reopened


def store_pins(stage: Stage, plan: StagePlan, graph: StageGraph) -> None:
    """Store the pins and the views, where the ranks read them, and record the pins in the journal."""
    folder = stage.folder
    pins = plan.pins
    stored = set(pin_keys(folder))
    if stage.ledger.must_pin_anew:
        for key in stored - pins.keys():
            journal_files.remove(folder, pin_name(key))
        stored.clear()
    offered = PinFinder(stage, graph.snapshot()).offered() if stage.workload.lists_at_run_time else {}
    for key, pin in {**offered, **pins}.items():
        # Any other pin is written only if it is absent, since another machine may have stored it first.
        is_replaced = key in plan.revised_pins or (stage.ledger.must_pin_anew and key in pins)
        folder.write(pin_name(key), encode(pin), replace=is_replaced)
    for key in stored - pins.keys():  # ranks read a pin themselves, and only in the current format
        if folder.info(pin_name(key)) is None and (own := read_pin(folder, key)):
            folder.write(pin_name(key), encode(own), replace=False)
    for url, view in plan.views.items():
        folder.write(view_name(digest(url)), encode(view))
    files = {each.step: len(pins[each.key].order) for each in stage.workload.inputs if each.key in pins}
    stage.open_journal().record(Pinned(files=files, pins=tuple(pins)))
