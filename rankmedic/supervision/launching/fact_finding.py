"""Reads from storage what the planner needs to know. It writes nothing."""

from collections import ChainMap, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from rankmedic.audit.inputs import InputCheck, stamps_now
from rankmedic.audit.named_files import changes_of_named_files
from rankmedic.audit.records import StageRecords
from rankmedic.audit.staleness import builds_on, change_times, changed_ancestors, folders_of, versions_of_ancestors
from rankmedic.journal.nights import Holdings, NightFile
from rankmedic.journal.pins import pin_keys, read_pin
from rankmedic.journal.plan import location_from
from rankmedic.model.events import Setup
from rankmedic.model.pins import Pin
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.layout import EXECUTOR
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.launching.night_log import NightLog, index_facts, index_versions
from rankmedic.supervision.launching.pinning import PinFinder
from rankmedic.supervision.machine.state import RunState, StageState
from rankmedic.supervision.planner.facts import Facts, IndexFacts, InputFacts, PinFacts, Rewrite, StageFacts
from rankmedic.supervision.planner.index import outdated_ranks
from rankmedic.supervision.planner.new_files import sharing_night
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, seal
from rankmedic.workloads.base import Input, overlaps


class FactFinder:
    """One look at storage, for one plan. It reads only what can matter, since most stages have no past."""

    def __init__(self, run: RunState, graph: StageGraph, log: NightLog | None, *, is_arrival: bool) -> None:
        self._run = run
        self._graph = graph
        self._log = log
        self._is_arrival = is_arrival
        self._redos = run.wishes.redos if is_arrival else ()
        self._drops = run.wishes.drops if is_arrival else ()

    def facts(self, stages: Sequence[Stage]) -> Facts:
        graph = self._graph
        indexes = self._indexes([stage for stage in stages if self._is_due(stage)])
        is_behind = self._log and any(outdated_ranks(stage.state, self._log.facts) for stage in stages)
        return Facts(
            settings=self._run.settings,
            wishes=self._run.wishes,
            stages=[self._of_stage(stage, indexes.get(stage, [])) for stage in stages],
            is_arrival=self._is_arrival,
            run_stages=[stage.state for stage in graph],
            home=graph.home.state,
            is_scripted=graph.is_scripted,
            expected_stages=graph.expected_stages if self._redos else 0,
            later_pins=list(self._later_pins(stages)) if self._redos or is_behind else (),
            log=self._log.facts if self._log else None,
        )

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._graph.snapshot()

    @cached_property
    def _leaves_files_out(self) -> bool:
        night = self._log.facts.night if self._log else None
        return bool(self._drops or (night and night.dropped)) or any(stage.ledger.drops for stage in self._graph)

    def _is_due(self, stage: Stage) -> bool:
        """Say whether the stage's turn has come. At its launch, that is so only if it has no parents."""
        return not (self._is_arrival and stage.state.parents)

    def _indexes(self, stages: Sequence[Stage]) -> dict[Stage, list[IndexFacts]]:
        """List the index folders while the log stands still, so that it names the night of every file in them."""
        if self._log:
            self._log.claims.refresh()
        while True:
            lookup = self._graph.lookup
            found = {stage: [index_facts(stage, url, lookup) for url in stage.workload.index.reads] for stage in stages}
            if self._log is None or not any(found.values()):
                return found
            length = self._log.claims.nights.length
            self._log.claims.refresh()
            if self._log.claims.nights.length == length:
                return found

    def _of_stage(self, stage: Stage, indexes: Sequence[IndexFacts]) -> StageFacts:
        state = stage.state
        is_due = self._is_due(stage)
        facts = StageFacts(state=state, is_due=is_due, indexes=indexes)
        if self._is_arrival:
            facts = replace(
                facts,
                former_setup=_former_setup(stage) if state.completed else None,
                wrong_ranks=self._wrong_ranks(stage),
                was_planned=self._was_planned(stage),
            )
        if self._log:
            facts = self._with_log_facts(facts, stage, self._log)
        if is_due and state.parents and (state.completed or state.ledger.configured):
            records = self._snapshot[stage]
            if rewrites := [self._rewrite(records, each) for each in changed_ancestors(records)]:
                facts = replace(facts, rewrites=rewrites, ancestor_versions=versions_of_ancestors(records))
        if state.completed and state.workload.follows_its_input and (is_due or self._redos):
            named = changes_of_named_files(self._snapshot[stage], self._graph.lookup)
            facts = replace(facts, changed_files=named.changed, gone_files=named.gone)
        is_idle_arrival = not (is_due or self._log or self._redos or self._drops or facts.has_run)
        return facts if is_idle_arrival else self._with_inputs(facts, stage)

    def _with_inputs(self, facts: StageFacts, stage: Stage) -> StageFacts:
        finder = PinFinder(stage, self._snapshot)
        inputs = []
        pins = {}
        for source in stage.workload.inputs:
            stored = finder.stored(source)
            given = self._of_input(facts, finder, source, has_pin=stored is not None)
            inputs.append(given)
            if stored:
                pins[source.key] = self._of_pin(facts, stage, source.key, stored, given)
            elif unstored := self._unstored_pin(given):
                pins[source.key] = unstored
        if self._leaves_files_out:  # a reader of the user's own pins its input only as it runs
            for key in pin_keys(stage.folder):
                if key in pins:
                    continue
                pin = read_pin(stage.folder, key)
                if pin and self._url_of(pin):
                    pins[key] = self._of_pin(facts, stage, key, pin, None)
        return replace(facts, inputs=inputs, pins=pins, carried_drops=finder.carried_drops)

    def _of_input(self, facts: StageFacts, finder: PinFinder, source: Input, *, has_pin: bool) -> InputFacts:
        state = facts.state
        writers = self._graph.writers_of(state, source)
        is_to_be_claimed = bool(self._log and self._is_arrival and not writers and source.is_ready)
        if not self._is_worth_listing(facts, writers) or not (
            is_to_be_claimed or self._may_need_listing(facts, has_pin)
        ):
            return InputFacts(source=source, writers=writers)
        may_pin = facts.is_due or (bool(self._drops) and not has_pin)
        is_claimed = is_to_be_claimed or source.key in state.claimed
        inherited = finder.inherited(source) if may_pin and not is_claimed else None
        needs_new_pin = may_pin and not (inherited or is_claimed)
        is_listed = source.is_ready and (is_to_be_claimed or has_pin or needs_new_pin)
        listing = finder.listing(source) if is_listed else None
        is_unpinned = may_pin and not (has_pin or is_claimed) and state.completed and state.ledger.configured is None
        holdings, former_urls = Holdings(), {}
        if self._log and listing and is_to_be_claimed:
            holdings = self._log.claims.holdings(source.url, listing.files)
            former_urls = self._log.former_urls(listing, source.url, holdings, self._graph.lookup)
        return InputFacts(
            source=source,
            writers=writers,
            listing=listing,
            fresh=inherited or listing,
            recovered=finder.as_earlier_ranks_saw(source) if is_unpinned else None,
            holdings=holdings,
            former_urls=former_urls,
        )

    def _is_worth_listing(self, facts: StageFacts, writers: Sequence[StageState]) -> bool:
        """Say whether an input is worth listing, as opposed to one that an earlier stage has yet to write."""
        return facts.is_due or not writers or (bool(self._drops) and all(each.is_complete for each in writers))

    def _may_need_listing(self, facts: StageFacts, has_pin: bool) -> bool:
        """A stage that merely resumes keeps its pins, whatever its input holds now."""
        state = facts.state
        work = state.workload
        if not has_pin or self._redos or self._drops:
            return True
        if not facts.is_due:  # a list may have lost rows
            return work.follows_its_input and not work.source_folders
        may_start_over = state.ledger.must_pin_anew or not state.completed or bool(facts.rewrites or work.index.reads)
        return may_start_over or work.follows_its_input or bool(state.parents and state.to_do)

    def _of_pin(self, facts: StageFacts, stage: Stage, key: str, pin: Pin, given: InputFacts | None) -> PinFacts:
        url = given.source.url if given else str(self._url_of(pin))
        records = self._snapshot[stage]
        stamps = self._stamps(pin, url, given)
        is_built = bool(given and (given.writers or self._may_be_built_unseen(facts.state, key)))
        known = PinFacts(key=key, url=url, pin=pin, is_built=is_built, stamps=stamps)
        if not is_built:
            known = replace(known, former_output=_former_output(known, records))
        if self._log and pin.only_new and not is_built:
            known = replace(known, holdings=self._log.claims.holdings(url, pin.files))
        if not records.completed or key not in records.pins:
            return replace(known, withdrawn=_withdrawn(known, facts, records))
        check = InputCheck(records, key, url, self._graph.dropped_for(stage))
        is_of_folders = pin.opaque and pin.search is not None  # whose own times say nothing of what they hold
        follows = facts.is_due and not is_of_folders and (stage.workload.follows_its_input or bool(facts.rewrites))
        changed = _changed_from_outside(check, stamps) if follows and stamps else {}
        withdrawn = _withdrawn(known, facts, records)
        readers = _readers(check) if self._leaves_files_out or withdrawn else {}
        return replace(known, changed=changed, readers=readers, withdrawn=withdrawn)

    def _stamps(self, pin: Pin, url: str, given: InputFacts | None) -> Mapping[str, str] | None:
        if given and given.listing and (pin.search or pin.opaque):
            return given.listing.files
        is_wanted = bool(given.listing) if given else bool(self._drops)
        if not is_wanted or pin.opaque or url.startswith(("http:", "https:")):
            return None
        return stamps_now(pin, url, self._graph.lookup)

    def _unstored_pin(self, given: InputFacts) -> PinFacts | None:
        source = given.source
        stamps = given.listing.files if given.listing else None
        night = self._log.facts.night if self._log else None
        if self._log and night and given.listing and source.key in night.pins and not given.writers:
            taken: dict[str, str] = {}
            for claimed, files in self._log.claims.inputs_of(night):
                if claimed.pin == source.key:
                    taken.update(files)
            pin = replace(given.listing, files=taken, repeats=None)
            return PinFacts(key=source.key, url=source.url, pin=pin, is_stored=False, stamps=stamps)
        if self._drops and (fresh := given.recovered or given.fresh):
            return PinFacts(key=source.key, url=source.url, pin=fresh, is_stored=False, stamps=stamps)
        return None

    def _may_be_built_unseen(self, stage: StageState, key: str) -> bool:
        ancestors = stage.ancestors()
        is_read_before = any(each.key == key for ancestor in ancestors for each in ancestor.workload.inputs)
        return not is_read_before and any(each.workload.setup.hides_output for each in ancestors)

    def _url_of(self, pin: Pin) -> str | None:
        return self._graph.lookup.real_url(pin.sealed_folder)

    def _rewrite(self, stage: StageRecords, ancestor: StageRecords) -> Rewrite:
        lookup = self._graph.lookup
        folders = [url for url in folders_of(ancestor, lookup) if url]
        is_source = builds_on(stage, ancestor, lookup)
        return Rewrite(
            url=redact(ancestor.folder.url),
            is_source=is_source,
            folders=folders,
            folders_read=[url for url in folders if stage.reads_from(url)],
            change_times=change_times(ancestor, lookup) if is_source or stage.is_command else {},
        )

    def _wrong_ranks(self, stage: Stage) -> set[int]:
        if not any(redo.ranks and redo.stage is None for redo in self._redos) or self._graph.expected_stages == 1:
            return set()
        alerts = self._snapshot.audit.check(self._snapshot[stage]).alerts
        wrong: set[int] = set()
        for alert in alerts:
            if alert.certain:
                wrong.update(alert.ranks)
        return wrong

    def _was_planned(self, stage: Stage) -> bool:
        home = self._graph.home
        plan = self._graph.earlier_plan if home.ledger.redo_all_at else None
        return plan is not None and location_from(home.folder, stage.folder) in (each.location for each in plan.stages)

    def _later_pins(self, planned: Sequence[Stage]) -> Iterator[PinFacts]:
        """Yield the pins of outside input that the stages after the first of these had when they last ran."""
        lookup = self._graph.lookup
        first = self._snapshot[planned[0]]
        every = first.run_stages
        if any(each.hides_output for each in every):
            return
        written = [url for each in every for url in folders_of(each, lookup) if url]
        built_on: dict[StageRecords, set[str]] = defaultdict(set)
        stamps: dict[str, Mapping[str, str]] = {}
        for stage in every[every.index(first) + 1 :]:
            for ancestor in stage.ancestors:
                if not stage.is_command and builds_on(stage, ancestor, lookup):
                    built_on[stage] |= {ancestor.folder.url, *built_on[ancestor]}
            for key, pin in stage.pins.items():
                url = self._url_of(pin)
                if not (url and pin.search) or pin.opaque or pin.growing or overlaps([url], written):
                    continue
                if key not in stamps:
                    stamps[key] = stamps_now(pin, url, lookup)
                kept = pin.only(lambda name: digest(f"{url}/{name}") not in stage.ledger.drops)  # noqa: B023
                holdings = self._log.claims.holdings(url, kept.files) if self._log and pin.only_new else Holdings()
                yield PinFacts(
                    key=key, url=url, pin=kept, stamps=stamps[key], holdings=holdings, built_on=built_on[stage]
                )

    def _with_log_facts(self, facts: StageFacts, stage: Stage, log: NightLog) -> StageFacts:
        night = log.facts.night
        work = stage.workload
        unclaimed = [seal(url) for url in work.index.writes if not (night and seal(url) in night.index)]
        found = {url: version for url, version in index_versions(unclaimed, self._graph.lookup).items() if version}
        shared = [folder for pattern, folder in work.output_patterns.items() if sharing_night(log.facts, pattern)]
        is_checked = self._is_arrival and (work.names_output_by_input or not stage.ledger.attempts)
        logged: list[NightFile] = []
        if night and night.verified is not None and not facts.has_run:
            logged = [each for each in log.claims.outputs_at(night.closed_at) if each.stage == digest(stage.url)]
        existing = self._existing(shared) if is_checked else frozenset[str]()
        return replace(facts, index_found=found, existing_output=existing, logged_output=logged)

    def _existing(self, folders: Sequence[str]) -> Container[str]:
        listings = {folder: self._graph.lookup.list((), [seal(folder)]) for folder in folders}
        filled = {digest(folder) for folder, contents in listings.items() if contents.files}
        filled.update(*(contents.filled for contents in listings.values()))
        return ChainMap[str, object](dict.fromkeys(filled), *(each.files for each in listings.values()))  # type: ignore[arg-type]


def _former_setup(stage: Stage) -> Setup | None:
    if configured := stage.ledger.configured:
        return configured.setup
    return stage.workload.setup_in(stage.folder.read(EXECUTOR) or b"")


def _changed_from_outside(check: InputCheck, stamps: Mapping[str, str]) -> dict[str, int]:
    """Return the changed input files with their ranks, less those that this stage or a later one has written over."""
    stage = check.stage
    others = [each for each in stage.run_stages if each is not stage and each not in stage.ancestors]
    changed = {}
    for name, rank in check.changed(stamps).items():
        key = digest(f"{check.url}/{name}")
        later = (written for each in others for _, written in each.outputs.get(key, ()))
        if key not in stage.outputs and all(stamps_differ(each.stamp, stamps[name]) for each in later):
            changed[name] = rank
    return changed


def _withdrawn(pin: PinFacts, facts: StageFacts, records: StageRecords) -> set[str]:
    """Tell the files that an earlier stage has withdrawn from those that were merely removed after use."""
    if pin.stamps is None or pin.pin.search is None or not facts.rewrites:
        return set()
    once_written = {url for each in facts.rewrites for url in each.change_times or ()}
    if pin.pin.opaque:  # its inputs are folders
        once_written = {url.rsplit("/", depth)[0] for url in once_written for depth in range(url.count("/"))}
    last_start = max(records.ledger.starts, default=0)
    set_aside_since: set[str] = set()
    for ancestor in records.ancestors:
        set_aside_since.update(key for key, at in ancestor.ledger.own_files_moved.items() if at > last_start)
    withdrawn = set()
    for name in pin.pin.files.keys() - pin.stamps.keys():
        key = pin.key_of(name)
        is_still_output = any(key in each.outputs or key in each.checked.whole_folders for each in records.ancestors)
        if (f"{pin.url}/{name}" in once_written or key in set_aside_since) and not is_still_output:
            withdrawn.add(name)
    return withdrawn


def _former_output(pin: PinFacts, records: StageRecords) -> set[str]:
    """Return the files that are gone, and that only an earlier attempt of an earlier stage's own code wrote."""
    if pin.stamps is None:
        return set()
    gone = {pin.key_of(name): name for name in pin.pin.files.keys() - pin.stamps.keys()}
    names: set[str] = set()
    for ancestor in records.ancestors if gone else ():
        for receipt in ancestor.receipts.values():
            keys = (written.file.key for written in receipt.written)
            names.update(gone[key] for key in keys if key in gone and key not in ancestor.outputs)
    return names


def _readers(check: InputCheck) -> dict[str, set[int]]:
    """A rank without a receipt has read its share of the pin, apart from what was dropped by then."""
    readers: dict[str, set[int]] = defaultdict(set)
    for rank, name, _ in check.files_read():
        readers[name].add(rank)
    return readers
