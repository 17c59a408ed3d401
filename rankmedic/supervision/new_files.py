"""`--only-new`: gives a night the outside input that no other night has claimed, and claims it."""

import shlex
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from rankmedic.errors import PipelineError, StorageError
from rankmedic.journal.claims import Act, ClaimedInput, Claims, Entry, Night
from rankmedic.journal.lease import live_holders
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted, Claiming
from rankmedic.model.pins import Pin, Rewritten
from rankmedic.storage.folder import Folder
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, identity, seal, shown
from rankmedic.text.words import count, some
from rankmedic.workloads.base import Input, overlaps

USUAL_NIGHTS = (3, 28)
"""A night with nothing new is unusual if none of the earlier ones was so: at least and at most this many."""
_CURE = "Give each night an output folder or file names of its own, as with {scheduled_date}."


@dataclass
class _Choice:
    stage: Stage
    source: Input
    pin: Pin
    """Tonight's files."""
    new: dict[str, str]
    rewritten: list[str]
    """Those that another night has taken, and that have changed since."""


class NewFiles:
    def __init__(self, state: Folder, graph: StageGraph, settings: Settings) -> None:
        self._claims, self._graph, self._settings = Claims(state), graph, settings
        self._claims.refresh()
        self._night = ""
        self.has_input = False

    @property
    def has_chosen(self) -> bool:
        return bool(self._night)

    def not_for_others(self, logging_dir: str, url: str, pin: Pin) -> Pin:
        """Return the files from which a command counts its ranks, before it has a stage."""
        nights = self._claims.nights.values()
        ours = {None, *(each.id for each in nights if each.state is Act.CLAIM and digest(logging_dir) in each.stages)}
        held, rewritten = self._claims.holders(url, pin.files)
        retaken = rewritten if self._settings.rewritten is Rewritten.TAKE else set()
        return pin.only(lambda name: held[name] in ours or name in retaken)

    def choose(self, arriving: Sequence[Stage], run: str, *, claim: bool) -> None:
        """Give each stage its files, or mark it as having nothing new. Without `claim`, nothing is written."""
        self._night = self._night or self._identity(run)
        listings = {stage: self._listings(stage) for stage in arriving}
        self.has_input |= any(listings.values())
        while True:
            choices = [self._choice(stage, *each) for stage in arriving for each in listings[stage]]
            for stage in arriving:
                self._assign(stage, [each for each in choices if each.stage is stage])
            working = [stage for stage in arriving if not stage.has_nothing_new]
            for stage in (stage for stage in working if stage.to_do):
                self._refuse_overwriting(stage, [each for each in choices if each.stage is stage])
            if not (claim and (self.has_input or self._graph.is_scripted)) or self._claim(working, choices):
                break
        for stage in arriving if claim else ():
            stage.hold()
            stage.open_journal().record(Claiming(state=seal(self._claims.folder.url), night=self._night))
            for each in choices:
                if each.stage is stage and each.rewritten and self._settings.rewritten is not Rewritten.IGNORE:
                    stage.open_journal().record(Alerted(alert=_rewritten_alert(each)))

    def finish(self, *, is_complete: bool) -> None:
        """Record the alerts on other nights, and close this one if it is complete."""
        self._claims.refresh()
        home = self._graph.home
        home.record(*(Alerted(alert=replace(each, logging_dir=redact(home.url))) for each in self._alerts()))
        while not self._note_versions_read():
            pass
        while is_complete and self._claims.nights[self._night].state is Act.CLAIM:
            self._claims.append(Entry(act=Act.FINISH, night=self._night))

    def refuse_retaken(self, stage: Stage, ranks: Set[int], dropped: Set[str]) -> None:
        """Refuse to have these ranks read a file whose new content a later night has taken."""
        ours = stage.ledger.claiming.night if stage.ledger.claiming else ""
        is_released = ours in self._claims.nights and self._claims.nights[ours].state is Act.RELEASE  # refused later
        for url, pin in self._claimed_pins(stage) if ours and ranks and not is_released else ():
            share_of, held = pin.shares(stage.world_size), self._claims.holders(url, pin.files)[0]
            names = (name for rank in ranks for name in share_of(rank) if digest(f"{url}/{name}") not in dropped)
            if retaken := [name for name in names if held[name] not in (None, ours)]:
                other = _name_of(self._claims.nights[str(held[retaken[0]])])
                options = shlex.join(f"--drop-input={name}" for name in retaken[:20])
                raise PipelineError(
                    f"{some(retaken, 5)} in {pin.folder} would be processed twice, because {other} has taken "
                    f"{'it' if len(retaken) == 1 else 'them'} since. Add `{options}`."
                )

    def _claimed_pins(self, stage: Stage) -> Iterator[tuple[str, Pin]]:
        pins = (pin for pin in stage.pins() if pin.only_new)
        return ((url, pin) for pin in pins if (url := self._graph.lookup.real_url(pin.sealed_folder)))

    def _note_versions_read(self) -> bool:
        """A file that was repaired for a retry must not look rewritten tomorrow. Return False after a lost race."""
        snapshot, inputs, versions = self._graph.snapshot(), list[ClaimedInput](), list[dict[str, str]]()
        for records in (snapshot[stage] for stage in self._graph if stage.claimed and not stage.is_removed()):
            for key, readings in records.readings.items():
                pin = records.pins.get(key)
                if not (pin and pin.only_new and (url := self._graph.lookup.real_url(pin.sealed_folder))):
                    continue
                read = {name: stamp for each in readings.values() for name, stamp in each.files.items() if stamp}
                held, changed = self._claims.holders(url, read)
                if own := {name: read[name] for name in changed if held[name] == self._night}:
                    inputs.append(ClaimedInput(key, seal(url), len(own)))
                    versions.append(own)
        entry = Entry(act=Act.REREAD, night=self._night, inputs=tuple(inputs))
        return not inputs or self._claims.append(entry, versions)

    def _identity(self, run: str) -> str:
        """A night keeps its files when it is run again, even if it failed and its logging folder was then deleted."""
        nights, here = self._claims.nights, digest(self._graph.home.url)
        recorded = (stage.ledger.claiming.night for stage in self._graph if stage.ledger.claiming)
        is_open = (n.id for n in nights.values() if n.state is Act.CLAIM and identity(n.latest.home) == here)
        night = next(recorded, None) or next(is_open, run)
        if night in nights and nights[night].state is Act.RELEASE:
            raise PipelineError(
                f"the night in {self._graph.home.url} has given its files back, and later nights take them. "
                "It cannot be resumed: use a new logging folder."
            )
        return night

    def _listings(self, stage: Stage) -> list[tuple[Input, Pin, Pin | None]]:
        """Return each input that no earlier stage writes, as it is now and as it is pinned."""
        work, pinner = stage.workload, Pinner(stage, self._graph.snapshot())
        outside = [each for each in work.inputs if not self._writers_of(stage, each.url)]
        if len(work.setup.inputs) > len(work.inputs) or not all(each.is_ready for each in outside):
            raise PipelineError(
                f"--only-new must list the input of {stage.url} before the stage starts. It cannot, since that input "
                "is a dataset of the Hub, comes after a step that may fetch it, or waits for a Slurm job."
            )
        return [(each, pinner.listing(each), pinner.stored(each)) for each in outside]

    def _writers_of(self, stage: Stage, url: str) -> list[Stage]:
        earlier = (each for each in self._graph.stages if each.number < stage.number)
        return [each for each in earlier if overlaps(each.workload.output_folders, [url])]

    def _choice(self, stage: Stage, source: Input, listing: Pin, pinned: Pin | None) -> _Choice:
        nights, ours = self._claims.nights, self._night
        held, rewritten = self._claims.holders(source.url, listing.files)
        rewritten = {
            name for name in rewritten if held[name] != ours and nights[str(held[name])].state is not Act.CLAIM
        }
        retaken = rewritten if self._settings.rewritten is Rewritten.TAKE else set()
        # A night that has chosen takes no more. One that began without --only-new claims what it has pinned.
        has_chosen = ours in nights and source.key in nights[ours].pins
        wanted = source.grown or pinned or (None if has_chosen else listing)
        free = (name for name in (wanted.files if wanted else ()) if held.get(name, ours) is None or name in retaken)
        new = {name: listing.files[name] for name in free}
        pin = listing.only(lambda name: name in new or held[name] == ours or bool(pinned and name in pinned.files))
        return _Choice(stage, source, replace(pin, only_new=True), new, sorted(rewritten - new.keys()))

    def _assign(self, stage: Stage, choices: Sequence[_Choice]) -> None:
        stage.claimed = {each.source.key: each.pin for each in choices}
        work = stage.workload
        for source in (each for each in work.inputs if each.key not in stage.claimed):
            if all(writer.has_nothing_new for writer in self._writers_of(stage, source.url)):
                stage.claimed[source.key] = Pin(redact(source.url), {}, sealed_folder=seal(source.url), only_new=True)
        feeding = {each for url in work.source_folders for each in self._writers_of(stage, url)}
        feeding = feeding if feeding or choices else set(stage.depends)
        has_none = not any(pin.files for pin in stage.claimed.values()) and all(e.has_nothing_new for e in feeding)
        stage.has_nothing_new = has_none and bool(feeding or choices) and not (stage.ledger.attempts or stage.markers)

    def _refuse_overwriting(self, stage: Stage, choices: Sequence[_Choice]) -> None:
        lookup, others = self._graph.lookup, [n for n in self._claims.nights.values() if n.id != self._night]
        for pattern, folder in stage.workload.output_patterns.items():
            other = next((night for night in reversed(others) if digest(pattern) in night.outputs), None)
            if other is None:
                continue
            if stage.workload.names_output_by_input:
                urls = [url for each in choices for url in stage.workload.outputs_of(each.pin, self._unseen(each))]
                there = lookup.list({seal(url.rpartition("/")[0]) for url in urls}).files
                what = some([url for url in urls if digest(url) in there], 3)
            elif stage.ledger.attempts:  # it was checked before its first attempt
                continue
            else:  # the folder may be one from which each night's output is moved on
                what = pattern if other.state is Act.CLAIM or lookup.list((), [seal(folder)]).files else ""
            if what:
                raise PipelineError(f"this night would write over the output of {_name_of(other)}: {what}. {_CURE}")

    def _unseen(self, choice: _Choice) -> set[str]:
        """A file that is taken again is meant to replace its earlier output."""
        held = self._claims.holders(choice.source.url, choice.new)[0]
        return {name for name, night in held.items() if night is None}

    def _claim(self, working: Sequence[Stage], choices: Sequence[_Choice]) -> bool:
        night, settings = self._claims.nights.get(self._night), self._settings
        has_work = any(stage.to_do for stage in working)
        is_known = night and (
            not has_work or (night.state is Act.CLAIM and all(digest(s.url) in night.stages for s in working))
        )
        if is_known and not any(each.new for each in choices):
            return True
        patterns = (pair for stage in working for pair in stage.workload.output_patterns.items())
        distinct = list({each.source.key: each for each in choices}.values())
        entry = Entry(
            act=Act.CLAIM,
            night=self._night,
            date=settings.night,
            home=seal(self._graph.home.url),
            stages=tuple(digest(stage.url) for stage in working),
            command=settings.command,
            inputs=tuple(ClaimedInput(each.source.key, seal(each.source.url), len(each.new)) for each in distinct),
            outputs={digest(pattern): seal(folder) for pattern, folder in patterns},
        )
        return self._claims.append(entry, [each.new for each in distinct])

    def _alerts(self) -> Iterator[Alert]:
        others = [night for night in self._claims.nights.values() if night.id != self._night]
        for night in (each for each in others if each.state is Act.CLAIM and each.files and not self._is_running(each)):
            release = shlex.join(["rankmedic", "release", self._claims.folder.url, shown(night.latest.home)])
            finish = f"run `{night.latest.command}`" if night.latest.command else "run it again"
            text = (
                f"Still open: {_name_of(night)}, with {count(night.files, 'file')} that no other night takes. "
                f"To finish it, {finish}. To give its files back, run `{release}`."
            )
            yield Alert(kind=AlertKind.NIGHT_OPEN, text=redact(text))
        least, most = USUAL_NIGHTS
        is_unusual = self._settings.history and len(others) >= least and all(each.files for each in others[-most:])
        if is_unusual and all(stage.has_nothing_new for stage in self._graph.stages):
            text = f"No new file has arrived, although each of the {len(others[-most:])} nights before had some."
            yield Alert(kind=AlertKind.NOTHING_NEW, text=text)

    def _is_running(self, night: Night) -> bool:
        with suppress(StorageError):
            folder = self._graph.lookup.folder(night.latest.home)
            return bool(folder and live_holders(folder))
        return False


def _name_of(night: Night) -> str:
    return f"the night of {night.latest.date} in {shown(night.latest.home)}"


def _rewritten_alert(choice: _Choice) -> Alert:
    text = (
        f"Written over since an earlier night took {'it' if len(choice.rewritten) == 1 else 'them'}, and left out, "
        f"in {choice.pin.folder}: {some(choice.rewritten, 5)}. To process the new content too, give the next night "
        "--rewritten take. To leave it out without an alert, give it --rewritten ignore."
    )
    return Alert(kind=AlertKind.INPUT_REWRITTEN, logging_dir=redact(choice.stage.url), text=redact(text))
