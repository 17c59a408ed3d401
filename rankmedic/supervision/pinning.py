"""Pins a stage's input, so that no file changes rank between attempts, invocations or the stages of a run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from rankmedic.audit.inputs import stamps_now
from rankmedic.audit.records import StageRecords
from rankmedic.errors import StorageError
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.journal.store import encode
from rankmedic.model.events import InputDropped, Pinned
from rankmedic.model.pins import Pin, pin_name
from rankmedic.storage.layout import log_name
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import Snapshot
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, seal
from rankmedic.text.words import count
from rankmedic.verdicts.logs.records import READING
from rankmedic.verdicts.tails import TAIL_BYTES, as_text
from rankmedic.workloads.base import Input

_LOGS_TO_COMPARE = 300


class Pinner:
    def __init__(self, stage: Stage, snapshot: Snapshot) -> None:
        self._stage, self._records, self._lookup = stage, snapshot[stage], snapshot.lookup
        self._inputs = stage.workload.inputs()
        self._listed: dict[str, Pin] = {}

    def choose(self, *, anew: bool = False) -> dict[str, Pin]:
        """Return the pin of each input that can have one by now. Nothing is written."""
        anew |= self._stage.ledger.must_pin_anew
        found = {each.key: (None if anew else self._stored(each)) or self._new(each) for each in self._inputs}
        # An empty list stays unpinned: the cure for "no files found" is to supply them.
        return {key: pin for key, pin in found.items() if pin and pin.files}

    def store(self) -> Pinned:
        """Store the pins, and return the event that records them."""
        folder, pins = self._stage.folder, self.choose()
        stored = set(pin_keys(folder))
        while self._stage.ledger.must_pin_anew and stored:
            folder.remove(pin_name(stored.pop()))
        offered = self._offered() if self._stage.workload.lists_at_run_time else {}
        for key, pin in (offered | pins).items():
            if key not in stored:
                folder.write(pin_name(key), encode(pin), replace=False)  # another machine may be first
            elif key in pins and key in self._listed:
                folder.write(pin_name(key), encode(pin))
        for each in self._inputs:
            if each.former_key in stored and each.former_key != each.key and each.key in pins:
                with suppress(StorageError):  # it is no longer read
                    folder.remove(pin_name(str(each.former_key)))
        files = {each.step: len(pins[each.key].order) for each in self._inputs if each.key in pins}
        return Pinned(files=files, pins=tuple(pins))

    def drops_by_real_url(self) -> Iterable[InputDropped]:
        """Release 0.1 knew a dropped file by its redacted URL alone."""
        ledger = self._stage.ledger
        for each in self._inputs:
            prefix = f"{redact(each.url)}/"
            for url in sorted(url for url in ledger.dropped if url.startswith(prefix) and digest(url) in ledger.drops):
                if (key := digest(f"{each.url}/{url.removeprefix(prefix)}")) not in ledger.drops:
                    yield InputDropped(url=url, key=key)

    def _list(self, source: Input) -> Pin:
        if source.key not in self._listed:
            pin = self._stage.folder.patiently(f"list the input {source.url}", source.list_now)
            if pin.search is None and not pin.opaque:  # a list of paths says nothing of their versions
                now = stamps_now(pin, source.url, self._lookup)
                pin = replace(pin, files={name: now.get(name, "") for name in pin.files})
            self._listed[source.key] = pin
        return self._listed[source.key]

    def _stored(self, source: Input) -> Pin | None:
        folder = self._stage.folder
        pin = read_pin(folder, source.key)
        if pin is None and source.former_key not in (None, source.key):
            pin = read_pin(folder, str(source.former_key))
            # Two folders whose names were redacted alike shared this pin, and it fits only one of them.
            if pin and sum(each.former_key == source.former_key for each in self._inputs) > 1:
                pin = pin if pin.files.items() & self._list(source).files.items() else None
        if pin and pin.sealed_folder is None:
            pin = replace(pin, sealed_folder=seal(source.url), search=self._list(source).search)
        return pin

    def _new(self, source: Input) -> Pin | None:
        if self._stage.completed and self._stage.ledger.configured is None:
            return self._as_earlier_ranks_saw(source)
        return self._inherited(source.key, source) or (self._list(source) if source.is_ready else None)

    def _offered(self) -> dict[str, Pin]:
        """Return the earlier stages' pins of inputs that only a running rank can name."""
        keys = {key for ancestor in self._records.ancestors for key in ancestor.readings}
        keys -= {each.key for each in self._inputs}
        return {key: pin for key in keys if (pin := self._inherited(key, None))}

    def _inherited(self, key: str, source: Input | None) -> Pin | None:
        """Return the nearest earlier stage's pin, unless a stage has written into the input since."""
        ancestors, shared = self._records.ancestors, self._stage.shared_inputs
        for place in reversed(range(len(ancestors) if shared is None or key in shared else 0)):
            known = ancestors[place].ledger.pins
            if known and key not in known and key not in ancestors[place].readings:
                continue
            if (pin := read_pin(ancestors[place].folder, key)) is None:
                continue
            url = source.url if source else self._lookup.real_url(pin.sealed_folder or pin.folder)
            if (
                url is None
                or pin.growing
                or any(self._has_written(each, pin, url, source) for each in ancestors[place:])
            ):
                return None
            search = pin.search if pin.sealed_folder or source is None else self._list(source).search
            return replace(pin, sealed_folder=seal(url), search=search, warning=None)
        return None

    def _has_written(self, stage: StageRecords, pin: Pin, url: str, source: Input | None) -> bool:
        def is_inside(sealed: str) -> bool:
            return f"{self._lookup.real_url(sealed)}/".startswith(f"{url}/")

        if stage.removed and any(digest(f"{url}/{name}") in stage.removed for name in pin.files):
            return True
        if len(stage.checked) < len(stage.completed):  # without receipts, only its folders are known
            known = stage.ledger.configured
            return any(map(is_inside, known.setup.outputs if known else stage.destinations))
        if not any(map(is_inside, stage.folders_written)):
            return False
        now = self._list(source).files if source else stamps_now(pin, url, self._lookup)
        return any(digest(f"{url}/{name}") in stage.outputs for name, _ in now.items() - pin.files.items())

    def _as_earlier_ranks_saw(self, source: Input) -> Pin:
        """Where ranks completed before anything was pinned, find the list that agrees with what their logs read."""
        stage, live = self._stage, self._list(source)
        sample = sorted(stage.completed)[:: -(-len(stage.completed) // _LOGS_TO_COMPARE)]
        logs = zip(sample, concurrently(partial(_files_read, stage), sample, width=8), strict=True)
        read = {rank: set(files) for rank, files in logs if files}
        began, names = min(stage.markers[rank] for rank in stage.completed), live.order
        times = self._times(source.url, live.files)
        older = [name for name in names if times.get(name, 0) <= began]
        if not read and older == names:
            return live
        whole = len(self._inputs) == 1 and source.reads_all

        def agrees(candidate: list[str]) -> bool:
            shards = {rank: set(candidate[rank :: stage.world_size]) for rank in read}
            return all(shards[r] == read[r] if whole else shards[r] >= read[r] & live.files.keys() for r in read)

        # A newer file is either a repair of one that was there all along, or a late one that shifts the rest.
        if read and (found := next(filter(agrees, (names, older)), None)):
            return live if found == names else replace(live, files={name: live.files[name] for name in found})
        warning = (
            f"{count(len(stage.completed), 'rank')} completed before the files of {live.folder} were pinned, and "
            "today's list does not agree with their logs. Documents may be lost or doubled: to be sure, run again "
            "with --redo all."
        )
        return replace(live, warning=warning)

    def _times(self, url: str, files: Mapping[str, str]) -> dict[str, float]:
        sealed = cache(seal)
        parents = {name: sealed(f"{url}/{name}".rpartition("/")[0]) for name in files}
        listed = self._lookup.list(parents.values())
        found = (listed[parents[name]].files.get(digest(f"{url}/{name}")) for name in files)
        return {name: file.modified for name, file in zip(files, found, strict=True) if file}


def _files_read(stage: Stage, rank: int) -> list[str]:
    tail = stage.folder.tail(log_name(rank), TAIL_BYTES[1])
    return [match["file"] for match in READING.finditer(as_text(tail))] if tail and tail.whole else []
