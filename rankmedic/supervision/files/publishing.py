"""Hands a stage's output to consumers by its manifest, and withdraws that and `_SUCCESS` before the output changes."""

from rankmedic.audit.check import Findings
from rankmedic.audit.inventory import Inventory, code_digest, input_entries
from rankmedic.audit.records import StageRecords
from rankmedic.journal.manifest import store_manifest
from rankmedic.model.events import Event, Published
from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Sealed
from rankmedic.model.manifest import Manifest
from rankmedic.model.options import RunOptions
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import enclosing_digests, identity


def withdraw(stage: StageRecords, lookup: FileLookup) -> list[Event]:
    """Take back what said that the output is whole."""
    remove_success_files(set(stage.ledger.published.success_files), lookup)
    if stage.ledger.published.version is None:
        return []
    store_manifest(stage.folder, _head(stage, verified=False), (), ())
    return [Published()]


def after_audit(inventory: Inventory, findings: Findings, options: RunOptions) -> list[Event]:
    stage, lookup = inventory.stage, inventory.lookup
    before = stage.ledger.published
    if not stage.is_complete:
        return []
    is_good = findings.verified and not (options.strict and findings.alerts)
    folders: tuple[Sealed, ...] = ()
    if is_good:
        folders = _folders_with_output(inventory) if options.success_file else before.success_files
    remove_success_files(set(before.success_files) - set(folders), lookup)
    is_current = stage.has_current_manifest and before.verified == findings.verified
    if not is_current:
        outputs = inventory.output_entries()
        store_manifest(stage.folder, _head(stage, verified=findings.verified), input_entries(stage, lookup), outputs)
    if is_current and folders == before.success_files:
        return []
    version = stage.manifest_version
    unclaimed = len(inventory.unclaimed)
    return [Published(version=version, verified=findings.verified, unclaimed=unclaimed, success_files=folders)]


def _head(stage: StageRecords, *, verified: bool) -> Manifest:
    return Manifest(verified=verified, code=code_digest(stage), output_version=stage.version)


def _folders_with_output(inventory: Inventory) -> tuple[Sealed, ...]:
    """Return the folders that should get `_SUCCESS`.

    A writer's folder counts even if it is empty. A folder that the user named counts only if it holds output of this
    stage, since it may be meant for another.
    """
    stage = inventory.stage
    folders = {written.file.folder for _, written, found in inventory.files() if found}
    above = {each for folder in folders for each in enclosing_digests(inventory.lookup.real_url(folder) or "")}
    named = (*stage.setup.outputs, *stage.ledger.declared.output_dirs)
    is_consumed = not folders and bool(stage.outputs)
    chosen = []
    for folder in named:
        is_wanted = identity(folder) in above or (folder in stage.main_outputs and not is_consumed)
        if folder and is_wanted:
            chosen.append(folder)
    return tuple(dict.fromkeys(chosen))


def remove_success_files(folders: set[Sealed], lookup: FileLookup) -> None:
    for sealed in folders:
        folder = lookup.folder(sealed) if sealed else None
        if folder and folder.info(SUCCESS):
            folder.remove(SUCCESS)
