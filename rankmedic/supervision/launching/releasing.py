"""`rankmedic release`: withdraws what a night has written, and gives its files back.

The ranks are reopened before any file moves, and the log hears of it last. So a release that is killed leaves an open
night, which can be released again or finished.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.audit.check import Audit
from rankmedic.audit.inventory import new_in_listed_folders
from rankmedic.audit.leftovers import Leftover
from rankmedic.audit.periods import Periods, running_period
from rankmedic.audit.plans import link
from rankmedic.audit.records import StageRecords
from rankmedic.audit.retries import left_by
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.journal import upgrade
from rankmedic.journal.claims import Claims
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Lease
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.nights import Act, Entry, Night, NightFile
from rankmedic.journal.plan import latest_plan
from rankmedic.journal.store import Journal, last_signs_of_life, read_ledger
from rankmedic.model.events import Reopened, Result, SetAside
from rankmedic.model.locations import Sealed
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Reading, Role, Written
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import marker_name, read_markers
from rankmedic.storage.lookup import FileLookup, Found
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.files import publishing, settling
from rankmedic.supervision.files.checkpoints import remove_checkpoints
from rankmedic.supervision.launching.night_log import index_versions
from rankmedic.supervision.planner.release import ReleasedStage, ReleaseFacts, plan_release
from rankmedic.text.ranges import spans
from rankmedic.text.sealing import (
    digest,
    digests_above,
    identity,
    lies_below,
    locate,
    seal,
    sealed_url,
    shown,
)
from rankmedic.text.words import count, some


@dataclass(frozen=True, slots=True)
class Released:
    given_back: int
    set_aside: Mapping[str, int]
    """How many files were moved, by the logging folder that now has them."""
    kept_ranks: int
    behind: Sequence[Night]
    """The nights that are out of date now."""


def release(state: str, logging_dir: str, options: Mapping[str, Any] | None = None, *, every: bool = False) -> Released:
    claims = Claims(Folder.open(state, options))
    given = Folder.open(logging_dir, options)
    lookup = FileLookup(given, options=options)
    night = _night_in(claims, given)
    if night.state is Act.RELEASE and not (every and night.verified):
        return Released(given_back=0, set_aside={}, kept_ranks=0, behind=claims.nights.behind())
    with ExitStack() as leases:
        home = lookup.folder(night.latest.home) or given
        return _Release(claims, night, home, lookup, leases).carry_out(every=every)


def _night_in(claims: Claims, folder: Folder) -> Night:
    nights = list(claims.nights.by_id.values())
    here = digest(folder.url)
    own = [night for night in nights if here == identity(night.latest.home) or here in night.stages]
    below = [night for night in nights if lies_below(night.latest.home, seal(folder.url))]
    if not own and len(below) == 1:  # a report names a night by the folder above its stages
        own = below
    for night in reversed(own):
        if night.is_open:
            return night
    if own and own[-1].state is Act.RELEASE:
        return own[-1]
    others = [shown(night.latest.home) for night in nights if night.is_open]
    told = f"Open are: {some(others)}" if others else "No night is open"
    raise RankmedicError(f"{claims.folder.url} has no open night with the logging folder {folder.url}. {told}")


class _Release:
    def __init__(self, claims: Claims, night: Night, home: Folder, lookup: FileLookup, leases: ExitStack) -> None:
        self._claims = claims
        self._night = night
        self._home = home
        self._lookup = lookup
        _hold(home, leases)
        claims.refresh()
        if night.state is Act.FINISH:
            raise RankmedicError(f"{night.name} has just been finished")
        plan, folders = latest_plan(home, lookup) or (None, {0: home})
        members = {}
        for place, folder in folders.items():
            if folder.url != home.url:
                _hold(folder, leases)
            ledger = read_ledger(folder)
            if ledger.claiming and ledger.claiming.night == night.id:
                members[place] = _records(folder, ledger)
        if plan:
            link(plan, members, members)
        self._stages = list(members.values())
        self._is_cut_short = plan is None or len(plan.stages) > 1 or bool(plan.script and not plan.script.is_finished)
        self._audit = Audit(self._stages, lookup)

    def carry_out(self, *, every: bool) -> Released:
        unaccounted = self._unaccounted()
        plan = plan_release(self._facts(unaccounted), withdraws_all=every)
        self._announce()
        moved: dict[str, int] = {}
        for stage in reversed(self._stages):
            moved[stage.folder.url] = self._withdraw(stage, RankSet(range(stage.world_size)) - plan.kept)
        if not plan.kept:
            moved[self._home.url] = moved.get(self._home.url, 0) + self._withdraw_unrecorded(unaccounted)
        outputs = list(self._kept_output(plan.kept))
        inputs = tuple(source for source, _ in plan.given_back)
        entry = Entry(act=Act.RELEASE, night=self._night.id, inputs=inputs, views={}, verified=bool(plan.kept))
        while not self._claims.append(entry, [files for _, files in plan.given_back], outputs):
            pass  # no other night's entry changes what this one holds
        folders = {url: files for url, files in moved.items() if files}
        return Released(
            given_back=sum(each.count for each in inputs),
            set_aside=folders,
            kept_ranks=len(plan.kept),
            behind=self._claims.nights.behind(),
        )

    def _facts(self, unaccounted: Mapping[Sealed, list[Found]]) -> ReleaseFacts:
        claimed = []
        for source, files in self._claims.inputs_of(self._night):
            url = self._lookup.real_url(source.folder)
            if url is None:
                raise RankmedicError(f"the input {shown(source.folder)} holds a secret, which this environment lacks")
            holders = self._claims.holdings(url, files).holders
            still_held = {name: stamp for name, stamp in files.items() if holders.get(name) == self._night.id}
            claimed.append((source, url, still_held))
        return ReleaseFacts(
            night=self._night,
            stages=[self._of_stage(stage) for stage in self._stages],
            may_have_more_stages=self._is_cut_short,
            claimed=claimed,
            vanished=[name for stage in self._stages for name in self._vanished(stage)],
            unaccounted=[shown(folder) for folder in unaccounted],
        )

    def _of_stage(self, stage: StageRecords) -> ReleasedStage:
        wrong = RankSet()
        if len(self._stages) == 1:
            for alert in self._audit.check(stage).alerts:
                if alert.certain:
                    wrong |= RankSet(alert.ranks or stage.completed)
        return ReleasedStage(
            url=stage.folder.url,
            world_size=stage.world_size,
            ledger=stage.ledger,
            completed=stage.completed,
            pins=stage.pins,
            wrong_ranks=wrong,
            hides_output=bool(stage.unseen_because or stage.unchecked),
            is_listed=bool(stage.listed_folders),
        )

    def _vanished(self, stage: StageRecords) -> Iterator[str]:
        """Yield the claimed input files that a successful attempt has read, and that are no longer there."""
        readings: list[Reading] = []
        for attempts in stage.ledger.attempts.values():
            for attempt in attempts:
                if attempt.result is Result.SUCCEEDED:
                    readings += stage.receipt_of(attempt).readings
        for key, pin in stage.pins.items():
            url = self._lookup.real_url(pin.sealed_folder)
            if url and pin.only_new and not (pin.opaque or url.startswith(("http:", "https:"))):
                read = {name for reading in readings if reading.pin == key for name in reading.files}
                there = self._lookup.list({seal(f"{url}/{name}".rpartition("/")[0]) for name in read}).files
                yield from (name for name in sorted(read) if digest(f"{url}/{name}") not in there)

    def _unaccounted(self) -> dict[Sealed, list[Found]]:
        """Return the files of each output folder whose stage has no journal. Those of a shared folder are not given."""
        if {digest(stage.folder.url) for stage in self._stages} >= set(self._night.stages):
            return {}
        known = {identity(folder) for stage in self._stages for folder in stage.setup.outputs}
        others: list[Sealed] = []
        for night in self._claims.nights.by_id.values():
            if night is not self._night:
                others += night.outputs.values()
        found = {}
        for folder in dict.fromkeys(self._night.outputs.values()):
            if identity(folder) in known:
                continue
            files = list(self._lookup.list((), [folder]).files.values())
            if not files:
                continue
            inputs = [each.folder for each, _ in self._claims.inputs_of(self._night)]
            in_use = (*others, *inputs, seal(self._home.url), seal(self._claims.folder.url))
            is_shared = any(lies_below(each, folder) for each in in_use)
            found[folder] = [] if is_shared else files
        return found

    def _announce(self) -> None:
        """Keep other nights from reading the index files that they can see, while those are being moved."""
        written: set[Sealed] = set()
        for stage in self._stages:
            written.update(sealed_url(each.written.file) for each in self._files_of(stage, stage.ledger.attempts))
        unlogged = upgrade.index_files_among(written) - self._night.index.keys()
        if not (unlogged or (self._night.index and self._night.place is not None)):
            return
        above = {each for url in unlogged for each in digests_above(url)}
        index = index_versions(sorted(unlogged), self._lookup)
        entry = replace(self._night.latest, inputs=(), index=index, index_folders=tuple(above), rewrites_index=True)
        while not self._claims.append(entry):
            pass

    def _withdraw(self, stage: StageRecords, ranks: Set[int]) -> int:
        if not (stage.ledger.runs and (stage.ledger.attempts or stage.markers)):
            return 0
        journal = Journal(stage.folder, stage.ledger, next(reversed(stage.ledger.runs)))
        marked = [rank for rank in stage.markers if rank in ranks]
        until = max((stage.markers[rank] for rank in marked), default=0)
        listed = list(self._found_by_listing(stage)) if len(ranks) == stage.world_size else []
        journal.record(Reopened(spans=tuple(spans(ranks)), marked_until=until, request="release"))
        for event in publishing.withdraw(stage, self._lookup):
            journal.record(event)
        journal.flush()
        list(concurrently(lambda rank: stage.folder.remove(marker_name(rank)), marked, stage.folder.width))
        for rank in ranks:
            for attempt in stage.ledger.attempts.eventful.get(rank, ()):
                if attempt.ended is None:
                    settling.fence(stage.folder, attempt)
                settling.discard_drafts(stage, attempt, self._lookup)
        remove_checkpoints(stage.folder, range(stage.world_size))
        staying = {each.written.file.key for each in self._files_of(stage, RankSet(stage.ledger.attempts) - ranks)}
        files = [each for each in (*self._files_of(stage, ranks), *listed) if each.written.file.key not in staying]
        moves = self._move(stage.folder, files)
        for event in moves:
            journal.record(event)
        journal.flush()
        return sum(each.files for each in moves)

    def _files_of(self, stage: StageRecords, ranks: Iterable[int]) -> Iterator[Leftover]:
        """Yield what any attempt of these ranks wrote, less the files that the user's code may share between nights."""
        for rank in ranks:
            for attempt in stage.ledger.attempts.get(rank, ()):
                for leftover in left_by(stage, [attempt]).values():
                    if not _must_stay(stage, leftover):
                        yield leftover

    def _found_by_listing(self, stage: StageRecords) -> Iterator[Leftover]:
        """A later night may write to the same folders, so only what came while this stage ran counts."""
        if not stage.listed_folders:
            return
        signs = last_signs_of_life(stage.folder, stage.ledger)
        while_it_ran = Periods(running_period(each, signs) for own in stage.ledger.attempts.values() for each in own)
        of_other_nights = self._claims.outputs_beside(self._night, stage.listed_folders)
        for key, found in new_in_listed_folders(stage, self._lookup.list((), stage.listed_folders)):
            if while_it_ran.may_hold(found) and of_other_nights.get(key) != found.stamp:
                yield _as_leftover(found.url, found.stamp)

    def _withdraw_unrecorded(self, unaccounted: Mapping[Sealed, list[Found]]) -> int:
        """Move what only the log, or nothing at all, knows the night to have written."""
        night = self._night
        logged = self._claims.outputs_at(night.closed_at) if night.verified is not None else []
        known = [(each.url, each.stamp) for each in logged]
        known += [(sealed, "") for sealed in night.index]
        files = []
        for sealed, stamp in known:
            if url := self._lookup.real_url(sealed):
                files.append(_as_leftover(url, stamp))
        for in_folder in unaccounted.values():
            files += [_as_leftover(found.url, found.stamp) for found in in_folder]
        return sum(each.files for each in self._move(self._home, files))

    def _move(self, logs: Folder, files: Sequence[Leftover]) -> list[SetAside]:
        """Move each file that is as one of its records says. A killed attempt left no version on record."""
        contents = self._lookup.list({each.written.file.folder for each in files})
        if contents.errors:
            raise StorageError(next(iter(contents.errors.values())))
        going = {}
        for each in files:
            found = contents.files.get(each.written.file.key)
            if found and not stamps_differ(each.written.stamp, found.stamp):
                going[each.written.file.key] = replace(each, written=replace(each.written, stamp=found.stamp))
        moves = settling.set_aside(logs, going.values(), contents, self._lookup)
        if left := len(going) - sum(each.files for each in moves):
            raise StorageError(f"{count(left, 'file')} could not be moved to {logs.url}. Run the same command again")
        return moves

    def _kept_output(self, kept: Set[int]) -> Iterator[NightFile]:
        if not kept:
            return
        for stage in self._stages:
            for rank, written, found in self._audit.inventory(stage).files():
                if found and (rank is None or rank in kept):
                    yield NightFile(
                        url=seal(found.url),
                        stamp=found.stamp,
                        rank=rank,
                        stage=digest(stage.folder.url),
                        is_in_dataset=True,
                        is_excluded=stage.is_excluded(written),
                    )


def _must_stay(stage: StageRecords, leftover: Leftover) -> bool:
    written = leftover.written
    if written.appended_to or written.role is Role.UPLOADED:
        return True
    is_users = written.role is Role.OWN and bool(stage.setup.own_steps or stage.is_command)
    is_shared = written.was_read or not stage.is_output(written) or leftover.may_be_anothers
    return is_users and is_shared


def _hold(folder: Folder, leases: ExitStack) -> None:
    launch = last_launch(folder)
    lease = Lease(folder, range(launch.world_size if launch else 1))
    lease.acquire()
    leases.callback(lease.release)


def _records(folder: Folder, ledger: Ledger) -> StageRecords:
    size = next(reversed(ledger.runs.values())).opened.world_size
    markers = read_markers(folder, size)
    return StageRecords(folder, size, ledger, markers, ledger.completed(markers))


def _as_leftover(url: str, stamp: str) -> Leftover:
    return Leftover(0, 0, Written(file=locate(url), role=Role.DRAFT, stamp=stamp))
