"""Pins each disk reader's file list, so that no file changes rank between attempts or invocations."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

from datatrove.io import DataFolder, get_shard_from_paths_file
from datatrove.pipeline.readers.base import BaseDiskReader

from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.pins import FOLDER, Pin
from rankmedic.journal.store import encode, load
from rankmedic.model.events import InputDropped, InputReplaced
from rankmedic.storage.files import modified
from rankmedic.storage.layout import log_name
from rankmedic.storage.threads import concurrently
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import redact
from rankmedic.text.words import count, some
from rankmedic.verdicts.logs.records import READING
from rankmedic.verdicts.tails import TAIL_BYTES, as_text
from rankmedic.workloads.datatrove.guards import private_copy
from rankmedic.workloads.datatrove.load import Stage

_LOGS_TO_COMPARE = 300


@dataclass(frozen=True, slots=True)
class _Seen:
    stamp: str
    modified: float


class _Reader:
    def __init__(self, stage: Stage, step: Any) -> None:
        self._step, self._stage = step, stage
        self.url = redact(step.data_folder.resolve_paths("").rstrip("/"))
        paths_file = step.paths_file[0] if isinstance(step.paths_file, tuple) else step.paths_file
        identity = json.dumps(
            [self.url, step.glob_pattern, step.recursive, str(getattr(paths_file, "path", paths_file))]
        )
        self.pin_name = f"{FOLDER}/{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
        self.reads_all = step.limit == -1
        self.pin = Pin(self.url, {})
        self.order: list[str] = []
        self.now: dict[str, _Seen] = {}

    def look(self) -> list[str]:
        """List the folder as the reader itself would."""
        names, infos = self._stage.folder.patiently(f"list the input {self.url}", self._list)
        self.now = {name: _seen(infos.get(name, {})) for name in names}
        return names

    def _list(self) -> tuple[list[str], dict[str, Any]]:
        step, infos = self._step, {}
        if step.paths_file:
            return list(get_shard_from_paths_file(step.paths_file, 0, 1)), {}
        # `list_files` fetches each file's size and time and drops them. A stand-in keeps them, which saves a listing.
        folder = private_copy(step.data_folder)
        if "s3" in folder.fs.protocol:
            folder.fs = self._stage.folder.on(folder.fs, folder.path).fs
        folder.fs.invalidate_cache()

        def keeping(method: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                found = method(folder, *args, **kwargs)
                infos.update(found if isinstance(found, dict) else {})
                return found

            return call

        folder.find, folder.glob = keeping(DataFolder.find), keeping(DataFolder.glob)
        names = folder.get_shard(0, 1, recursive=step.recursive, glob_pattern=step.glob_pattern)
        return names or [], infos

    def use(self, pin: Pin) -> None:
        self.pin, self.order = pin, pin.order


def _seen(info: Mapping[str, Any]) -> _Seen:
    version = info.get("ETag") or info.get("md5Hash") or info.get("blob_id") or modified(info)
    return _Seen(f"{info.get('size')}:{str(version).strip(chr(34))}" if info else "", modified(info))


class Inputs:
    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self._stage, self._ledger = stage, ledger
        steps = enumerate(stage.executor.pipeline)
        self._readers = {place: _Reader(stage, step) for place, step in steps if isinstance(step, BaseDiskReader)}

    def pin(self, markers: Mapping[int, float], *, store: bool = True) -> None:
        """Take up the lists that the folder holds, and pin those that it lacks."""
        folder = self._stage.folder
        for reader in self._readers.values():
            names = reader.look()
            pin = load(folder, reader.pin_name, Pin)
            if pin is None:
                names, warning = self._as_earlier_ranks_saw(reader, names, markers)
                files = {name: reader.now[name].stamp for name in names}
                pin = Pin(reader.url, files, tuple(names) if len(files) < len(names) else None, warning)
                # An empty list is left unpinned: the cure for "no files found" is to supply them.
                if store and files:
                    folder.write(reader.pin_name, encode(pin), replace=False)
                    pin = load(folder, reader.pin_name, Pin) or pin  # another machine may have been first
            reader.use(pin)

    @property
    def files(self) -> dict[int, int]:
        return {place: len(reader.order) for place, reader in self._readers.items()}

    @property
    def pins(self) -> list[Pin]:
        return [reader.pin for reader in self._readers.values()]

    def shards(self, rank: int) -> dict[int, tuple[str, ...] | None]:
        dropped, step = self._ledger.dropped, self._stage.world_size
        return {
            place: tuple(name for name in reader.order[rank::step] if f"{reader.url}/{name}" not in dropped)
            if reader.order
            else None
            for place, reader in self._readers.items()
        }

    def drop(self, name: str, completed: Set[int]) -> InputDropped | None:
        """None if no reader of this stage has such a file."""
        found = [(url, rank) for _, file, url, rank in self._files() if name in (file, url)]
        found = found or [(url, rank) for _, _, url, rank in self._files() if url.endswith(f"/{name.lstrip('./')}")]
        if len({url for url, _ in found}) > 1:
            raise RankmedicError(f"--drop-input {name} could mean {some(url for url, _ in found)}; give it in full")
        if found and found[0][1] in completed and found[0][0] not in self._ledger.dropped:
            raise RankmedicError(f"cannot drop {name}: its rank, {found[0][1]}, is complete, and its output stays")
        return InputDropped(url=found[0][0]) if found else None

    def look_again(self) -> None:
        for reader in self._readers.values():
            reader.look()

    def repairs(self, completed: Set[int], read_since: Mapping[int, float]) -> list[InputReplaced]:
        """Changed files whose rank has yet to complete, or began the attempt that completed after the change."""
        return [
            InputReplaced(url=url, stamp=seen.stamp)
            for url, rank, seen in self._changed()
            if rank not in completed or seen.modified <= read_since.get(rank, 0)
        ]

    def warnings(self) -> Iterator[str]:
        for reader in self._readers.values():
            if reader.pin.warning:
                yield reader.pin.warning
            if reader.order and (late := [name for name in reader.now if name not in reader.pin.files]):
                yield (
                    f"{count(len(late), 'file')} arrived in {reader.url} after the stage started, and "
                    f"{'is' if len(late) == 1 else 'are'} left out: {some(late)}. Run them with a new logging_dir."
                )
        if changed := list(self._changed()):
            yield (
                f"Input changed after {name_ranks(rank for _, rank, _ in changed)} read it, so the output has the old "
                f"content of: {some(url for url, _, _ in changed)}."
            )
        if dropped := sorted(self._ledger.dropped):
            yield f"Left out with --drop-input: {some(dropped)}."

    def _files(self) -> Iterator[tuple[_Reader, str, str, int]]:
        for reader in self._readers.values():
            for position, name in enumerate(reader.order):
                yield reader, name, f"{reader.url}/{name}", position % self._stage.world_size

    def _changed(self) -> Iterator[tuple[str, int, _Seen]]:
        for reader, name, url, rank in self._files():
            seen, known = reader.now.get(name), self._ledger.replaced.get(url, reader.pin.files[name])
            if seen and seen.stamp != known and url not in self._ledger.dropped:
                yield url, rank, seen

    def _as_earlier_ranks_saw(
        self, reader: _Reader, names: list[str], markers: Mapping[int, float]
    ) -> tuple[list[str], str | None]:
        """Where ranks completed before anything was pinned, find the list that agrees with what their logs read."""
        if not markers or not self._stage.executor.skip_completed:
            return names, None
        sample = sorted(markers)[:: -(-len(markers) // _LOGS_TO_COMPARE)]
        logs = zip(sample, concurrently(self._files_read, sample, width=8), strict=True)
        read = {rank: set(files) for rank, files in logs if files}
        began, size = min(markers.values()), self._stage.world_size
        older = [name for name in names if reader.now[name].modified <= began]
        if not read and older == names:
            return names, None
        whole = len(self._readers) == 1 and reader.reads_all

        def agrees(candidate: list[str]) -> bool:
            shards = {rank: set(candidate[rank::size]) for rank in read}
            return all(shards[r] == read[r] if whole else shards[r] >= read[r] & reader.now.keys() for r in read)

        # A newer file is either a repair of one that was there all along, or a late one that shifts the rest.
        if read and (found := next(filter(agrees, (names, older)), None)):
            return found, None
        return names, (
            f"{count(len(markers), 'rank')} completed before the files of {reader.url} were pinned, and today's list "
            "does not agree with their logs. Documents may be lost or doubled: to be sure, use a new logging_dir."
        )

    def _files_read(self, rank: int) -> list[str]:
        tail = self._stage.folder.tail(log_name(rank), TAIL_BYTES[1])
        return [match["file"] for match in READING.finditer(as_text(tail))] if tail and tail.whole else []
