"""Hands a stage's output to consumers, by its manifest and `_SUCCESS`, and withdraws both before it changes."""

from rankmedic.audit.check import Findings
from rankmedic.audit.inventory import Inventory, code_digest, input_entries
from rankmedic.audit.records import StageRecords
from rankmedic.journal.manifest import Baseline, store_baseline, store_manifest
from rankmedic.model.events import Event, Published
from rankmedic.model.layout import SUCCESS
from rankmedic.model.manifest import Manifest
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import enclosing_digests, identity


def before_ranks(stage: StageRecords, lookup: FileLookup, *, success_file: bool) -> list[Event]:
    """Note what is in the folders that only a listing can check, and take back what said that the output is whole."""
    known = stage.baseline
    if new := tuple(each for each in stage.folders_to_baseline if each not in known.folders):
        contents = lookup.list((), new)
        if not (stage.ledger.attempts or contents.errors):  # later, the stage's own files would pass for older ones
            stamps = {key: found.stamp for key, found in contents.files.items()}
            store_baseline(stage.folder, Baseline((*known.folders, *new), known.stamps | stamps))
    named = (*stage.setup.outputs, *stage.ledger.declared.output_dirs) if success_file else ()
    _remove_success_files({*stage.ledger.published.success_files, *named}, lookup)
    if stage.ledger.published.version is None:
        return []
    store_manifest(stage.folder, _head(stage, verified=False), (), ())
    return [Published()]


def after_audit(inventory: Inventory, findings: Findings, *, success_file: bool, strict: bool) -> list[Event]:
    stage, lookup, before = inventory.stage, inventory.lookup, inventory.stage.ledger.published
    if not stage.is_complete:
        return []
    is_good = findings.verified and not (strict and findings.alerts)
    folders = (_folders_with_output(inventory) if success_file else before.success_files) if is_good else ()
    _remove_success_files(set(before.success_files) - set(folders), lookup)
    is_current = stage.has_current_manifest and before.verified == findings.verified
    if not is_current:
        outputs = inventory.output_entries()
        store_manifest(stage.folder, _head(stage, verified=findings.verified), input_entries(stage, lookup), outputs)
    for folder in filter(None, map(lookup.folder, folders if success_file else ())):
        folder.write(SUCCESS, b"")
    if is_current and folders == before.success_files:
        return []
    version, unclaimed = stage.manifest_version, len(inventory.unclaimed)
    return [Published(version=version, verified=findings.verified, unclaimed=unclaimed, success_files=folders)]


def _head(stage: StageRecords, *, verified: bool) -> Manifest:
    return Manifest(verified=verified, code=code_digest(stage), output_version=stage.version)


def _folders_with_output(inventory: Inventory) -> tuple[str, ...]:
    """A writer's folder counts even if it is empty. A folder that the user named may be meant for another stage."""
    stage = inventory.stage
    folders = {written.file.folder for _, written, found in inventory.files() if found}
    above = {each for folder in folders for each in enclosing_digests(inventory.lookup.real_url(folder) or "")}
    named = (*stage.setup.outputs, *stage.ledger.declared.output_dirs)
    is_consumed = not folders and bool(stage.outputs)
    chosen = (e for e in named if identity(e) in above or (e in stage.main_outputs and not is_consumed))
    return tuple(dict.fromkeys(filter(None, chosen)))


def _remove_success_files(folders: set[str], lookup: FileLookup) -> None:
    for folder in filter(None, map(lookup.folder, filter(None, folders))):
        if folder.info(SUCCESS):
            folder.remove(SUCCESS)
