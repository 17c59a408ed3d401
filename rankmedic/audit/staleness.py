"""Tells whether a stage was built on output that has since been written again."""

from rankmedic.audit.records import StageRecords
from rankmedic.journal.plan import location_from
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import identity


def versions_of_ancestors(stage: StageRecords) -> dict[str, str]:
    return {_key(stage, ancestor): ancestor.version for ancestor in stage.ancestors}


def rewritten_ancestor(stage: StageRecords, lookup: FileLookup) -> StageRecords | None:
    """Return the earlier stage that makes this one stale, if any does."""
    changed = (each for each in reversed(stage.ancestors) if each.is_complete and has_changed(stage, each))
    return next((each for each in changed if _builds_on(stage, each, lookup)), None)


def has_changed(stage: StageRecords, ancestor: StageRecords) -> bool:
    """Say whether an earlier stage has other output now than when this one started."""
    configured = stage.ledger.configured
    if configured and (version := configured.ancestors.get(_key(stage, ancestor))):
        has_restarted = stage.ledger.must_pin_anew  # it will record the new version when it starts
        return version != ancestor.version and not has_restarted
    # The stage ran without a supervisor that records versions. Only the ancestor's own receipts are trusted with times.
    began = min((stage.markers[rank] for rank in stage.completed), default=None)
    return began is not None and any(ancestor.markers[rank] > began + 1 for rank in ancestor.checked)


def _builds_on(stage: StageRecords, ancestor: StageRecords, lookup: FileLookup) -> bool:
    """A stage that only waits for another does not build on it. When in doubt, it does."""
    folders = {*ancestor.folders_written, *ancestor.setup.outputs, *ancestor.listed_folders}
    urls = [lookup.real_url(folder) for folder in folders]
    if not (urls and (stage.sources or stage.readings)) or any(url is None or stage.reads_from(url) for url in urls):
        return True
    if not stage.is_command:
        return False
    # No receipt shows what else a command reads, and a list may spell a path in any way.
    listed = {name.rpartition("/")[2] for pin in stage.pins.values() if pin.search is None for name in pin.files}
    written = (claims[0][1].file.name for claims in ancestor.outputs.values())
    return ancestor in stage.depends or not listed.isdisjoint(written)


def _key(stage: StageRecords, ancestor: StageRecords) -> str:
    return identity(location_from(stage.folder, ancestor.folder))
