"""One night's use of the log in `--only-new STATE`: who it is there, and how it is closed."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace

from rankmedic.audit.records import is_side_output
from rankmedic.errors import StorageError
from rankmedic.journal.lease import live_holders
from rankmedic.journal.manifest import read_baseline, read_manifest, store_baseline
from rankmedic.journal.nights import Act, ClaimedInput, Entry, Holdings, Night, NightFile
from rankmedic.journal.pins import read_view
from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Sealed
from rankmedic.model.pins import Pin
from rankmedic.storage.files import (
    checksum_of,
    has_version,
    is_journal_file,
    is_local,
    modified,
    size_in,
    stamp,
    stamps_differ,
)
from rankmedic.storage.folder import Folder
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine.plan import Closing, NewEntry
from rankmedic.supervision.planner import closing, index, new_files
from rankmedic.supervision.planner.facts import IndexFacts, LogFacts
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.text.sealing import digest, enclosing_digests, parent, seal
from rankmedic.workloads.base import overlaps


class NightLog:
    def __init__(self, state: Folder, settings: Settings) -> None:
        from rankmedic.journal.claims import Claims  # it needs numpy, which other runs need not wait for

        self.claims: Claims = Claims(state)
        self._settings = settings
        self._night = ""

    @property
    def facts(self) -> LogFacts:
        return LogFacts(url=self.claims.folder.url, nights=self.claims.nights, night_id=self._night)

    def identify(self, graph: StageGraph, run_id: str) -> None:
        """A night keeps its files when it is run again, even if its logging folder was deleted."""
        if self._night:
            return
        recorded = [stage.ledger.claiming.night for stage in graph if stage.ledger.claiming]
        known = self._night_in(graph.home.url)
        if recorded:
            self._night = recorded[0]
        elif known:
            self._night = known.id
        else:
            self._night = run_id

    def available(self, logging_dir: str, url: str, listing: Pin) -> Pin:
        """Return the files from which a command counts its ranks, before it has a stage."""
        known = self._night_in(logging_dir)
        night_id = self._night or (known.id if known else None)
        holdings = self.claims.holdings(url, listing.files)
        return new_files.available(listing, holdings, night_id, self.claims.nights, self._settings)

    def former_urls(self, listing: Pin, url: str, holdings: Holdings, lookup: FileLookup) -> dict[str, str]:
        """Find the unclaimed files that a night has taken under another URL, and return that URL by each file's name.

        Such a file has the stamp of a claimed one, which is gone, has been replaced, or is the same file on the disk.
        """
        new = {}
        for name, version in listing.files.items():
            if name not in holdings.holders and has_version(version) and size_in(version):
                new[name] = version
        if listing.opaque or not new:
            return {}
        held = self._held_with_stamps(set(new.values()), lookup)
        urls = {name: held[version] for name, version in new.items() if version in held}
        there = lookup.list({parent(seal(each)) for each in urls.values()}).files
        found = {}
        for name, former in urls.items():
            is_same_file = is_local(former) and os.path.realpath(former) == os.path.realpath(f"{url}/{name}")
            in_its_place = there.get(digest(former))
            if is_same_file or in_its_place is None or stamps_differ(in_its_place.stamp, new[name]):
                found[name] = former
        return found

    def has_work_for(self, logging_dir: str) -> bool:
        """Say whether a complete night must run all the same: it is out of date, or must tell of others that are."""
        must_tell = self._settings.judges_other_nights and bool(self.claims.nights.behind())
        return must_tell or self._night_in(logging_dir) is not None

    def append(self, new: NewEntry) -> bool:
        return self.claims.append(new.entry, new.files, new.outputs)

    def note_other_nights_output(self, stage: Stage) -> None:
        """Add it to the stage's baseline, or a listing of a folder that they share would take it for the stage's."""
        named = tuple(map(seal, self._settings.output_dirs)) or stage.ledger.declared.output_dirs
        folders = (*named, *stage.setup.own_outputs)
        if not (folders and stage.ledger.attempts and self.facts.night):
            return
        known = read_baseline(stage.folder)
        if known.own is not None and set(folders) <= set(known.folders):  # its files are on record
            return
        self.claims.refresh()
        if stamps := self.claims.outputs_beside(self.facts.night, folders):
            store_baseline(stage.folder, replace(known, stamps=known.stamps | stamps))

    def close(self, graph: StageGraph, *, is_complete: bool) -> Closing:
        """Finish the night if it is complete and up to date."""
        self.claims.refresh()
        while not self._note_versions_read(graph):
            pass
        while not self._claim_copied_index(graph):
            pass
        facts = closing.ClosingFacts(
            settings=self._settings,
            log=self.facts,
            stages=[stage.state for stage in graph],
            home=graph.home.state,
            is_complete=is_complete,
            is_verified=_is_verified(graph),
        )
        if closing.needs_finish_entry(facts):
            versions = self._index_versions(graph.lookup)
            outputs = list(_output_of(graph))
            while closing.needs_finish_entry(facts):
                entry = replace(closing.finish(facts, versions), other_outputs=_other_outputs(graph))
                self.claims.append(entry, outputs=outputs)
        others = (night for night in self.claims.nights.by_id.values() if night.is_open and night.id != self._night)
        return closing.closing(facts, {night.id for night in others if _is_running(night, graph.lookup)})

    def _held_with_stamps(self, stamps: Set[str], lookup: FileLookup) -> dict[str, str]:
        """Return, by stamp, the URL of a claimed file that has it, unless that file was given back."""
        by_folder: dict[Sealed, dict[str, str]] = defaultdict(dict)
        for version, (folder, name) in self.claims.claimed_with_stamps(stamps).items():
            by_folder[folder][version] = name
        urls = {}
        for folder, names in by_folder.items():
            if url := lookup.real_url(folder):
                holders = self.claims.holdings(url, dict.fromkeys(names.values(), "")).holders
                urls.update({version: f"{url}/{name}" for version, name in names.items() if name in holders})
        return urls

    def _night_in(self, logging_dir: str) -> Night | None:
        return new_files.night_in(self.claims.nights, logging_dir, is_redone=bool(self._settings.redo))

    def _index_versions(self, lookup: FileLookup) -> dict[Sealed, str]:
        night = self.facts.night
        assert night
        return index_versions(list(night.index), lookup) if night.is_rewriting_index else dict(night.index)

    def _claim_copied_index(self, graph: StageGraph) -> bool:
        """An index that the script has copied into the shared folder is the night's. Return False after a lost race."""
        night = self.facts.night
        if not (night and night.is_rewriting_index):
            return True
        copies: list[str] = []
        for stage in graph:
            for url in stage.workload.index.reads:
                if index.is_built_elsewhere(night, url):
                    copies += index.copies_in(index_facts(stage, url, graph.lookup), self.facts)
        above = {each for url in copies for each in enclosing_digests(url.rpartition("/")[0])}
        entry = replace(night.latest, inputs=(), index=dict.fromkeys(map(seal, copies), ""), index_folders=tuple(above))
        return not copies or self.claims.append(entry)

    def _note_versions_read(self, graph: StageGraph) -> bool:
        """A file that was repaired for a retry must not look rewritten tomorrow. Return False after a lost race."""
        snapshot = graph.snapshot()
        inputs: list[ClaimedInput] = []
        versions: list[dict[str, str]] = []
        for stage in graph:
            if not stage.state.claimed or stage.is_removed():
                continue
            records = snapshot[stage]
            for key, readings in records.readings.items():
                pin = records.pins.get(key)
                url = graph.lookup.real_url(pin.sealed_folder) if pin and pin.only_new else None
                if url is None:
                    continue
                read = {}
                for reading in readings.values():
                    read.update({name: version for name, version in reading.files.items() if version})
                holdings = self.claims.holdings(url, read)
                own = {name: read[name] for name in holdings.rewritten if holdings.holders[name] == self._night}
                if own:
                    inputs.append(ClaimedInput(key, seal(url), len(own)))
                    versions.append(own)
        entry = Entry(act=Act.REREAD, night=self._night, inputs=tuple(inputs))
        return not inputs or self.claims.append(entry, versions)


def index_facts(stage: Stage, url: str, lookup: FileLookup) -> IndexFacts:
    folder = lookup.folder(seal(url))
    assert folder
    times = folder.scan("", lambda entries: {name: modified(info) for name, info in entries}, recursive=True)
    files = {name: at for name, at in times.items() if not (is_journal_file(name) or name.endswith(SUCCESS))}
    return IndexFacts(url=url, stored=read_view(stage.folder, url), files=files)


def index_versions(sealed_urls: Sequence[Sealed], lookup: FileLookup) -> dict[Sealed, str]:
    """Return a version of each file that is the same for the same bytes, and empty if the file is not there."""

    def version(sealed: Sealed) -> str:
        url = lookup.real_url(sealed)
        if url is None:
            return ""
        folder, name = lookup.file(url)
        info = folder.info(name)
        if info and folder.is_local:
            return folder.patiently(f"read {url}", lambda: checksum_of(url))
        return stamp(info or {})

    return dict(zip(sealed_urls, concurrently(version, sealed_urls, width=8), strict=True))


def _last_with_documents(graph: StageGraph) -> Stage | None:
    """Return the stage whose files are the night's part of the dataset. Those that only serve an index are not."""
    read_for_index: set[str] = set()
    for stage in reversed(list(graph)):
        work = stage.workload
        serves_index = bool(work.setup.index_outputs) or overlaps(work.output_folders, read_for_index)
        if work.setup.has_drafts or not serves_index:
            return stage
        read_for_index |= work.source_folders
    return None


def _other_outputs(graph: StageGraph) -> tuple[Sealed, ...]:
    """Return the folders of documents that other stages have written, and that no later stage reads."""
    last = _last_with_documents(graph)
    read: set[str] = set()
    found: list[Sealed] = []
    for stage in reversed(list(graph)):
        work = stage.workload
        is_an_end = work.setup.has_drafts and stage.state.world_size and not overlaps(work.output_folders, read)
        if is_an_end and stage is not last:
            found += (each for each in work.setup.outputs if each not in work.setup.side_outputs)
        read |= work.source_folders
    return tuple(found)


def _is_verified(graph: StageGraph) -> bool:
    findings = [stage.state.findings for stage in graph if stage.state.findings]
    is_in_doubt = any(alert.puts_output_in_doubt for each in findings for alert in each.alerts)
    last = _last_with_documents(graph)
    return bool(last and last.state.findings and last.state.findings.verified) and not is_in_doubt


def _output_of(graph: StageGraph) -> Iterator[NightFile]:
    last = _last_with_documents(graph)
    for stage in graph:
        manifest = read_manifest(stage.folder) if stage.state.world_size else None
        if not manifest:
            continue
        for each in manifest.outputs:
            yield NightFile(
                url=each.url,
                stamp=f"{each.size}:{each.version}",
                rank=each.rank,
                stage=digest(stage.url),
                is_in_dataset=stage is last,
                is_excluded=is_side_output(each.url, stage.workload.setup),
            )


def _is_running(night: Night, lookup: FileLookup) -> bool:
    with suppress(StorageError):
        folder = lookup.folder(night.latest.home)
        return bool(folder and live_holders(folder))
    return False
