"""Pins a stage's input, so that no file changes rank between attempts, invocations or the stages of a run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rankmedic.audit.inputs import stamps_now
from rankmedic.audit.records import StageRecords
from rankmedic.errors import LeaseError
from rankmedic.journal import files as journal_files
from rankmedic.journal import upgrade
from rankmedic.journal.files import encode
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.model.events import InputDropped, Pinned
from rankmedic.model.layout import SUCCESS, pin_name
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


class Pinner:
    def __init__(self, stage: Stage, snapshot: Snapshot) -> None:
        self._drops: list[InputDropped] = []
        """Those that came with a stored pin, and that the journal has yet to record."""
        self._stage, self._records, self._lookup = stage, snapshot[stage], snapshot.lookup
        self._inputs = stage.workload.inputs
        self._listed: dict[str, Pin] = {}

    def choose(self, *, anew: bool = False) -> dict[str, Pin]:
        """Return the pin of each input that can have one by now. Nothing is written."""
        anew |= self._stage.ledger.must_pin_anew
        found = {each.key: (None if anew else self._kept(each)) or self._new(each) for each in self._inputs}
        # An empty list stays unpinned: the cure for "no files found" is to supply them.
        return {key: pin for key, pin in found.items() if pin and (pin.files or pin.only_new)}

    def store(self) -> None:
        """Store the pins, and record them in the journal."""
        folder, pins = self._stage.folder, self.choose()
        stored = set(pin_keys(folder))
        while self._stage.ledger.must_pin_anew and stored:
            journal_files.remove(folder, pin_name(stored.pop()))
        offered = self._offered() if self._stage.workload.lists_at_run_time else {}
        for key, pin in (offered | pins).items():
            folder.write(pin_name(key), encode(pin), replace=bool(pin.growth))  # or another machine may be first
        for key in stored - pins.keys():  # ranks read a pin themselves, and only in the current format
            if folder.info(pin_name(key)) is None and (own := read_pin(folder, key)):
                folder.write(pin_name(key), encode(own), replace=False)
        files = {each.step: len(pins[each.key].order) for each in self._inputs if each.key in pins}
        for record in (Pinned(files=files, pins=tuple(pins)), *self._drops):
            self._stage.open_journal().record(record)

    def listing(self, source: Input) -> Pin:
        if source.key not in self._listed:
            pin = self._stage.folder.patiently(f"list the input {source.url}", source.list_now)
            if pin.search is None and not pin.opaque:  # a list of paths says nothing of their versions
                now = stamps_now(pin, source.url, self._lookup)
                pin = replace(pin, files={name: now.get(name, "") for name in pin.files})
            marked = {name for name in pin.files if name.rpartition("/")[2] == SUCCESS and self._is_ours(source, name)}
            self._listed[source.key] = replace(pin, files={n: s for n, s in pin.files.items() if n not in marked})
        return self._listed[source.key]

    def _is_ours(self, source: Input, name: str) -> bool:
        """Say whether `--success-file` made this file, which a reader would not find without us."""
        folder = digest(f"{source.url}/{name}".rpartition("/")[0])
        return any(folder in map(identity, each.ledger.published.success_files) for each in self._records.run_stages)

    def _kept(self, source: Input) -> Pin | None:
        pin, grown = self.stored(source), source.grown
        if not (pin and grown):
            return pin
        if grown.growth[:-1] != pin.growth:
            raise LeaseError(f"another supervisor has just added inputs to {self._stage.url}. Run the command again")
        claimed = self._stage.claimed.get(source.key)
        return grown.only(lambda name: name in pin.files or name in claimed.files) if claimed else grown

    def stored(self, source: Input) -> Pin | None:
        folder, drops = self._stage.folder, self._stage.ledger.drops
        pin = read_pin(folder, source.key)
        if pin is None and self._stage.ledger.attempts:
            pins = {key: each for key in pin_keys(folder) if (each := read_pin(folder, key))}
            if found := upgrade.pin_of_redacted_folder(pins, source.url, partial(self.listing, source), drops):
                pin, self._drops = found[0], [*self._drops, *found[1]]
        return pin and self._completed(pin, source)

    def _completed(self, pin: Pin, source: Input) -> Pin:
        """Add how the files were chosen, where the pin does not say."""
        search = pin.search or (None if pin.opaque or pin.sealed_list else self.listing(source).search)
        return replace(pin, sealed_folder=seal(source.url), search=search)

    def _new(self, source: Input) -> Pin | None:
        if claimed := self._stage.claimed.get(source.key):
            return claimed
        if self._stage.completed and self._stage.ledger.configured is None:
            return self._as_earlier_ranks_saw(source)
        return self._inherited(source.key, source) or (self.listing(source) if source.is_ready else None)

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
            url = source.url if source else self._lookup.real_url(pin.sealed_folder)
            if (
                url is None
                or pin.growing
                or any(self._has_written(each, pin, url, source) for each in ancestors[place:])
            ):
                return None
            return replace(self._completed(pin, source) if source else pin, warning=None)
        return None

    def _has_written(self, stage: StageRecords, pin: Pin, url: str, source: Input | None) -> bool:
        def is_inside(sealed: str) -> bool:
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

    def _as_earlier_ranks_saw(self, source: Input) -> Pin:
        """Where ranks completed before anything was pinned, find the list that agrees with what their logs read."""
        stage, live = self._stage, self.listing(source)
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
        contents = self._lookup.list(map(seal, {f"{url}/{name}".rpartition("/")[0] for name in files}))
        return {name: file.written for name in files if (file := contents.files.get(digest(f"{url}/{name}")))}


def _files_read(stage: Stage, rank: int) -> list[str]:
    tail = stage.folder.tail(log_name(rank), TAIL_BYTES[1])
    return [match["file"] for match in READING.finditer(as_text(tail))] if tail and tail.whole else []
