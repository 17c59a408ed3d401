"""Keeps track of the files that others wrote, in the folders where only a listing shows a stage's output."""

from collections.abc import Mapping
from dataclasses import replace

from rankmedic.audit.inventory import new_in_listed_folders
from rankmedic.audit.records import StageRecords
from rankmedic.journal.manifest import Baseline, Disturbance, Listed, store_baseline
from rankmedic.storage.files import is_local
from rankmedic.storage.lookup import Contents, FileLookup, Found
from rankmedic.text.sealing import seal


def before_ranks(stage: StageRecords, lookup: FileLookup) -> None:
    """Note what is in the folders before the first run, and what has come since the last."""
    known = stage.baseline
    if known.own is not None:
        contents = lookup.list((), known.folders)
        resumed = known if contents.errors else _since_last_run(known, known.own, contents.files)
        store_baseline(stage.folder, replace(resumed, own=None))
    elif not stage.ledger.attempts:  # later, the stage's own files would pass for older ones
        new = tuple(each for each in stage.folders_to_baseline if each not in known.folders)
        if not new:
            return
        contents = lookup.list((), new)
        if not contents.errors:
            store_baseline(stage.folder, _with_files(replace(known, folders=(*known.folders, *new)), contents.files))


def _since_last_run(known: Baseline, own: Mapping[str, Listed], files: Mapping[str, Found]) -> Baseline:
    disturbances = dict(known.disturbances)
    for key, left in own.items():
        now = _listed(files[key]) if key in files else Listed(left.url)
        if now == left:
            continue
        earlier = disturbances.get(key)
        original = earlier.before if earlier and earlier.after == left else left
        disturbances[key] = Disturbance(original, now)
    of_others = {key: found for key, found in files.items() if key not in own}
    return _with_files(replace(known, disturbances=disturbances), of_others)


def after_ranks(stage: StageRecords, contents: Contents) -> None:
    """Note which files are the stage's, so that none that comes later is taken for its output."""
    known = stage.baseline
    if known.own is not None or not known.folders or not stage.ledger.attempts:
        return
    is_all_listed = set(known.folders) <= set(stage.listed_folders) and not contents.errors
    if is_all_listed and not any(stage.ledger.attempts.unended()):
        own = {key: _listed(found) for key, found in new_in_listed_folders(stage, contents)}
        store_baseline(stage.folder, replace(known, own=own))


def _listed(found: Found) -> Listed:
    return Listed(seal(found.url), found.stamp, found.written)


def _with_files(baseline: Baseline, files: Mapping[str, Found]) -> Baseline:
    stamps, times = dict(baseline.stamps), dict(baseline.times)
    for key, found in files.items():
        stamps[key] = found.stamp
        if not is_local(found.url):
            times[key] = found.written
    return replace(baseline, stamps=stamps, times=times)
