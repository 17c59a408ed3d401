"""Resolves `--drop-input`. A drop holds for every stage of the run that reads the file."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from rankmedic.audit.inputs import stamps_now
from rankmedic.errors import RankmedicError
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.model.events import InputDropped, InputRestored
from rankmedic.model.pins import Pin
from rankmedic.storage.files import stamps_differ
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.text.words import some


@dataclass(frozen=True, slots=True)
class _File:
    stage: Stage
    pin_key: str
    pin: Pin
    name: str
    url: str


def resolve_drops(
    names: Sequence[str],
    graph: StageGraph,
    arriving: Sequence[Stage],
    snapshot: Snapshot,
    redone: Mapping[Stage, Set[int]],
) -> Iterator[tuple[str, Stage, InputDropped]]:
    """Yield each name that these stages read, with the first of them. `redone` are ranks that run again anyway."""
    files = [file for stage in arriving for file in _pinned_files(stage, snapshot)] if names else []
    for name in names:
        found = [file for file in files if name in (file.name, file.url, redact(file.url))]
        found = found or [file for file in files if file.url.endswith(f"/{name.lstrip('./')}")]
        if not found:
            continue
        if len(urls := dict.fromkeys(file.url for file in found)) > 1:
            raise RankmedicError(f"--drop-input {name} could mean {some(urls)}; give it in full")
        key = digest(found[0].url)
        for file in () if any(key in stage.ledger.drops for stage in graph) else found:
            if ranks := _completed_readers(file, snapshot) - redone.get(file.stage, set()):
                where = f" of {file.stage.folder.url}" if len(graph.stages) > 1 else ""
                raise RankmedicError(
                    f"cannot drop {name}: its rank, {min(ranks)}{where}, is complete, and its output stays. "
                    "Add --redo all to run the pipeline again without it."
                )
        stamp = _stamp_now(found[0], snapshot)
        yield name, found[0].stage, InputDropped(url=redact(found[0].url), key=key, stamp=stamp)


def restorations(stage: Stage, snapshot: Snapshot) -> Iterator[InputRestored]:
    """Yield the dropped files that someone has put back or replaced, for a run that starts over."""
    drops = stage.ledger.drops
    for source in (each for each in stage.workload.inputs if drops and each.is_ready):
        pin = source.list_now()
        for name, now in (pin.files if pin.opaque else stamps_now(pin, source.url, snapshot.lookup)).items():
            drop = drops.get(key := digest(f"{source.url}/{name}"))
            if drop and (not drop.stamp or stamps_differ(drop.stamp, now)):
                yield InputRestored(url=drop.url, key=key)


def _stamp_now(file: _File, snapshot: Snapshot) -> str:
    folder = file.url.removesuffix(f"/{file.name}")
    return stamps_now(file.pin, folder, snapshot.lookup).get(file.name, "")


def _pinned_files(stage: Stage, snapshot: Snapshot) -> Iterator[_File]:
    pins = {key: pin for key in pin_keys(stage.folder) if (pin := read_pin(stage.folder, key))}
    if all(parent.is_complete for parent in stage.parents):  # until then, its input is not all there
        pins |= Pinner(stage, snapshot).choose()
    for key, pin in pins.items():
        folder = snapshot.lookup.real_url(pin.sealed_folder)
        yield from (_File(stage, key, pin, name, f"{folder}/{name}") for name in pin.files)


def _completed_readers(file: _File, snapshot: Snapshot) -> set[int]:
    records, share_of = snapshot[file.stage], file.pin.shares(file.stage.world_size)
    ranks = {rank for rank, reading in records.readings.get(file.pin_key, {}).items() if file.name in reading.files}
    return ranks | {rank for rank in records.unchecked if file.name in share_of(rank)}
