"""Tells whether a stage was built on output that has since been written again."""

from rankmedic.audit.records import StageRecords
from rankmedic.journal.plan import location_from
from rankmedic.model.events import Result
from rankmedic.storage.files import has_version
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import identity, sealed_url


def versions_of_ancestors(stage: StageRecords) -> dict[str, str]:
    return {_ancestor_key(stage, ancestor): ancestor.version for ancestor in stage.ancestors}


def was_built_after(stage: StageRecords, other: StageRecords) -> bool:
    return _ancestor_key(stage, other) in stage.ledger.ancestors


def rewritten_ancestor(stage: StageRecords, lookup: FileLookup) -> StageRecords | None:
    """Return the earlier stage that makes this one stale, if any does."""
    return next((each for each in changed_ancestors(stage) if builds_on(stage, each, lookup)), None)


def changed_ancestors(stage: StageRecords) -> list[StageRecords]:
    """Return the earlier stages that have other output now than this one was built on, the nearest first."""
    return [each for each in reversed(stage.ancestors) if each.is_complete and _has_changed(stage, each)]


def folders_of(stage: StageRecords, lookup: FileLookup) -> list[str | None]:
    """Return the folders that a stage writes. None stands for one whose URL cannot be recovered."""
    return [lookup.real_url(each) for each in {*stage.folders_written, *stage.setup.outputs, *stage.listed_folders}]


def change_times(stage: StageRecords, lookup: FileLookup) -> dict[str, float] | None:
    """Return, by URL, when the attempt started that last made, changed or withdrew each file of a complete stage.

    Return None if its receipts do not name all of its output.
    """
    if stage.unchecked or stage.hides_output or stage.listed_folders:
        return None
    times: dict[str, float] = {}
    for attempts in stage.ledger.attempts.values():
        before: dict[str, str] = {}
        for attempt in attempts:
            if attempt.result is not Result.SUCCEEDED:
                continue
            written = stage.receipt_of(attempt).written
            after = {str(lookup.real_url(sealed_url(each.file))): each.stamp for each in written}
            for url in before.keys() | after.keys():
                if not has_version(after.get(url, "")) or before.get(url) != after[url]:
                    times[url] = max(times.get(url, 0), attempt.started.at)
            before = after
    return times


def _has_changed(stage: StageRecords, ancestor: StageRecords) -> bool:
    if version := stage.ledger.ancestors.get(_ancestor_key(stage, ancestor)):
        has_restarted = stage.ledger.must_pin_anew  # it will record the new version when it starts
        return version != ancestor.version and not has_restarted
    # The stage ran without a supervisor that records versions. Only the ancestor's own receipts are trusted with times.
    began = min((stage.markers[rank] for rank in stage.completed), default=None)
    return began is not None and any(ancestor.markers[rank] > began + 1 for rank in ancestor.checked)


def builds_on(stage: StageRecords, ancestor: StageRecords, lookup: FileLookup) -> bool:
    """A stage that only waits for another does not build on it. When in doubt, it does."""
    urls = folders_of(ancestor, lookup)
    if not urls or not (stage.sources or stage.readings):
        return True
    if any(url is None or stage.reads_from(url) for url in urls):
        return True
    if not stage.is_command:
        return False
    # No receipt shows what else a command reads, and a list may spell a path in any way.
    listed: set[str] = set()
    for pin in stage.pins.values():
        if pin.search is None:
            listed.update(name.rpartition("/")[2] for name in pin.files)
    urls_written = (lookup.real_url(sealed_url(claims[0][1].file)) or "" for claims in ancestor.outputs.values())
    written = (url.rpartition("/")[2] for url in urls_written)
    return ancestor in stage.depends or not listed.isdisjoint(written)


def _ancestor_key(stage: StageRecords, ancestor: StageRecords) -> str:
    return identity(location_from(stage.folder, ancestor.folder))
