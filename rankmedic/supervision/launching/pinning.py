"""Finds the pins among which the planner chooses: a stage's own, an earlier stage's, and a new listing."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rankmedic.audit.inputs import stamps_now
from rankmedic.audit.records import StageRecords
from rankmedic.journal import upgrade
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.model.events import InputDropped
from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Pin
from rankmedic.storage.layout import log_name
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import Snapshot
from rankmedic.supervision.stage import Stage
from rankmedic.text.sealing import digest, identity, seal
from rankmedic.text.words import count
from rankmedic.verdicts.logs.records import READING
from rankmedic.verdicts.tails import TAIL_BYTES, as_text
from rankmedic.workloads.base import Input

_LOGS_TO_COMPARE = 300


class PinFinder:
    def __init__(self, stage: Stage, snapshot: Snapshot) -> None:
        self.carried_drops: list[InputDropped] = []
        """The drops that came with a stored pin, and that the journal has yet to record."""
        self._stage = stage
        self._records = snapshot[stage]
        self._lookup = snapshot.lookup
        self._inputs = stage.workload.inputs
        self._listed: dict[str, Pin] = {}

    def listing(self, source: Input) -> Pin:
        if source.key not in self._listed:
            pin = self._stage.folder.patiently(f"list the input {source.url}", source.list_now)
            if pin.search is None and not pin.opaque:  # a list of paths says nothing of their versions
                now = stamps_now(pin, source.url, self._lookup)
                pin = replace(pin, files={name: now.get(name, "") for name in pin.files})
            marked = {name for name in pin.files if name.rpartition("/")[2] == SUCCESS and self._is_ours(source, name)}
            files = {name: stamp for name, stamp in pin.files.items() if name not in marked}
            self._listed[source.key] = replace(pin, files=files)
        return self._listed[source.key]

    def _is_ours(self, source: Input, name: str) -> bool:
        """Say whether `--success-file` made this file, which a reader would not find without us."""
        folder = digest(f"{source.url}/{name}".rpartition("/")[0])
        return any(folder in map(identity, each.ledger.published.success_files) for each in self._records.run_stages)

    def stored(self, source: Input) -> Pin | None:
        folder = self._stage.folder
        drops = self._stage.ledger.drops
        pin = read_pin(folder, source.key)
        if pin is None and self._stage.ledger.attempts:
            pins = {key: each for key in pin_keys(folder) if (each := read_pin(folder, key))}
            if found := upgrade.pin_of_redacted_folder(pins, source.url, partial(self.listing, source), drops):
                pin, carried_drops = found
                self.carried_drops += carried_drops
        return self._with_search(pin, source) if pin else None

    def _with_search(self, pin: Pin, source: Input) -> Pin:
        """Add how the files were chosen, where the pin does not say."""
        search = pin.search
        if not (search or pin.opaque or pin.sealed_list):
            search = self.listing(source).search
        return replace(pin, sealed_folder=seal(source.url), search=search)

    def inherited(self, source: Input) -> Pin | None:
        return self._inherited(source.key, source)

    def offered(self) -> dict[str, Pin]:
        """Return the earlier stages' pins of inputs that only a running rank can name."""
        keys = {key for ancestor in self._records.ancestors for key in ancestor.readings}
        keys -= {each.key for each in self._inputs}
        return {key: pin for key in keys if (pin := self._inherited(key, None))}

    def _inherited(self, key: str, source: Input | None) -> Pin | None:
        """Return the nearest earlier stage's pin, unless a stage has written into the input since."""
        ancestors = self._records.ancestors
        shared = self._stage.shared_inputs
        if shared is not None and key not in shared:
            return None
        for place in reversed(range(len(ancestors))):
            known = ancestors[place].ledger.pins
            if known and key not in known and key not in ancestors[place].readings:
                continue
            pin = read_pin(ancestors[place].folder, key)
            if pin is None:
                continue
            url = source.url if source else self._lookup.real_url(pin.sealed_folder)
            if url is None or pin.growing:
                return None
            if any(self._has_written(each, pin, url, source) for each in ancestors[place:]):
                return None
            if source:
                pin = self._with_search(pin, source)
            return replace(pin, warning=None)
        return None

    def _has_written(self, stage: StageRecords, pin: Pin, url: str, source: Input | None) -> bool:
        def is_inside(sealed: Sealed) -> bool:
            return f"{self._lookup.real_url(sealed)}/".startswith(f"{url}/")

        if stage.removed and any(digest(f"{url}/{name}") in stage.removed for name in pin.files):
            return True
        if len(stage.checked) < len(stage.completed):  # without receipts, only its folders are known
            return any(map(is_inside, stage.setup.outputs))
        if any(map(is_inside, stage.listed_folders)):
            return True
        if not any(map(is_inside, stage.folders_written)):
            return False
        now = self.listing(source).files if source else stamps_now(pin, url, self._lookup)
        return any(digest(f"{url}/{name}") in stage.outputs for name, _ in now.items() - pin.files.items())

    def as_earlier_ranks_saw(self, source: Input) -> Pin:
        """Where ranks completed before anything was pinned, find the list that agrees with what their logs read."""
        stage = self._stage
        live = self.listing(source)
        read = _files_read_by_sample(stage)
        first_marker = min(stage.state.markers[rank] for rank in stage.state.completed)
        names = live.order
        times = self._write_times(source.url, live.files)
        older = [name for name in names if times.get(name, 0) <= first_marker]
        if not read and older == names:
            return live
        logs_show_whole_shares = len(self._inputs) == 1 and source.reads_all

        def agrees(candidate: list[str]) -> bool:
            for rank, files in read.items():
                share = set(candidate[rank :: stage.state.world_size])
                fits = share == files if logs_show_whole_shares else share >= (files & live.files.keys())
                if not fits:
                    return False
            return True

        # A newer file is either a repair of one that was there all along, or a late one that shifts the rest.
        if read and names and agrees(names):
            return live
        if read and older and agrees(older):
            return replace(live, files={name: live.files[name] for name in older})
        warning = (
            f"{count(len(stage.state.completed), 'rank')} completed before the files of {live.folder} were pinned, and "
            "today's list does not agree with their logs. Documents may be lost or doubled: to be sure, run again "
            "with --redo all."
        )
        return replace(live, warning=warning)

    def _write_times(self, url: str, files: Mapping[str, str]) -> dict[str, float]:
        contents = self._lookup.list(map(seal, {f"{url}/{name}".rpartition("/")[0] for name in files}))
        return {name: file.written for name in files if (file := contents.files.get(digest(f"{url}/{name}")))}


def _files_read_by_sample(stage: Stage) -> dict[int, set[str]]:
    """Return the files that the logs name, for an even sample of the completed ranks."""
    step = math.ceil(len(stage.state.completed) / _LOGS_TO_COMPARE)
    sample = sorted(stage.state.completed)[::step]
    logs = concurrently(partial(_files_read, stage), sample, width=8)
    return {rank: set(files) for rank, files in zip(sample, logs, strict=True) if files}


def _files_read(stage: Stage, rank: int) -> list[str]:
    tail = stage.folder.tail(log_name(rank), TAIL_BYTES[1])
    return [match["file"] for match in READING.finditer(as_text(tail))] if tail and tail.whole else []
