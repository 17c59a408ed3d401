"""Decides how a night under `--only-new` ends, and what it says of the other nights."""

import shlex
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from rankmedic.diagnosis.nights import CATCH_UP, behind_alert
from rankmedic.journal.nights import Act, Entry, Night
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.locations import Sealed
from rankmedic.supervision.machine.plan import Closing
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner import index
from rankmedic.supervision.planner.facts import LogFacts
from rankmedic.supervision.settings import Settings
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, shown
from rankmedic.text.words import count, some

USUAL_NIGHTS = (3, 28)
"""A night with nothing new is unusual if all recent nights had files. These are the fewest and most to look at."""


@dataclass(frozen=True, kw_only=True)
class ClosingFacts:
    settings: Settings
    log: LogFacts
    stages: Sequence[StageState]
    home: StageState
    is_complete: bool
    is_verified: bool


def is_outdated(facts: ClosingFacts) -> bool:
    """Say whether an earlier night has changed the index since this night's stages read it."""
    return any(index.outdated_ranks(stage, facts.log) for stage in facts.stages)


def needs_finish_entry(facts: ClosingFacts) -> bool:
    """Say whether the log has yet to record that the night is complete, or that it is verified."""
    night = facts.log.night
    if not (night and facts.is_complete) or is_outdated(facts):
        return False
    if night.is_open:
        return True
    is_behind = night in facts.log.nights.out_of_date()  # although none of its stages is
    return night.state is Act.FINISH and (is_behind or (facts.is_verified and night.verified is False))


def finish(facts: ClosingFacts, index_versions: Mapping[Sealed, str]) -> Entry:
    log = facts.log
    read: set[str] = set()
    for stage in facts.stages:
        if stage.world_size:
            read.update(map(digest, stage.workload.index.reads))
    return Entry(
        act=Act.FINISH,
        night=log.night_id,
        index=index_versions,
        views={folder: log.nights.view(log.night_id, folder) for folder in read},
        verified=facts.is_verified,
    )


def closing(facts: ClosingFacts, running: Set[str]) -> Closing:
    """Decide how the night ends. `running` are the ids of the other open nights that have a live supervisor."""
    log = facts.log
    where = redact(facts.home.url)
    own = [*_open_nights(facts, running, where), *_nothing_new(facts, where), *_never_compared(facts, where)]
    is_held_back = any(stage.is_held_back for stage in facts.stages)
    can_go_on = not any(index.unfinished_writer(stage, log) for stage in facts.stages)
    must_repeat = facts.is_complete and is_outdated(facts)
    if must_repeat or is_held_back:
        own.append(_stale_alert(facts, where, can_go_on=can_go_on))
    others = []
    behind = [night for night in log.nights.behind() if night.id != log.night_id]
    # A night that is being redone at this moment will itself say what its redo has changed.
    behind = [night for night in behind if night.id not in running]
    if behind and facts.settings.judges_other_nights:
        others.append(behind_alert(behind, where, _catch_up_options(facts), has_command=bool(facts.settings.command)))
    return Closing(must_repeat=must_repeat and can_go_on, own_alerts=tuple(own), other_alerts=tuple(others))


def _stale_alert(facts: ClosingFacts, where: str, *, can_go_on: bool) -> Alert:
    options: tuple[str, ...] = ()
    if can_go_on:
        text = "The night has not been deduplicated against the index of the nights before it, as that is now."
    else:
        text = "The night cannot be deduplicated while an earlier night is halfway through writing its index anew."
        options = _catch_up_options(facts)
    return Alert(kind=AlertKind.STALE, certain=True, logging_dir=where, text=text, options=options)


def _catch_up_options(facts: ClosingFacts) -> tuple[str, ...]:
    return (CATCH_UP,) if facts.settings.only_new else (redact(f"--only-new={facts.log.url}"), CATCH_UP)


def _open_nights(facts: ClosingFacts, running: Set[str], where: str) -> Iterator[Alert]:
    not_to_report = {facts.log.night_id, *running, *(night.id for night in facts.log.nights.behind())}
    for night in facts.log.nights.by_id.values():
        if night.id in not_to_report or not (night.is_open and night.files):
            continue
        release = shlex.join(["rankmedic", "release", facts.log.url, str(shown(night.latest.home))])
        finish_it = f"run `{night.latest.command}`" if night.latest.command else "run it again"
        text = (
            f"Still open: {night.name}, with {count(night.files, 'file')} that no other night takes. "
            f"To finish it, {finish_it}. To give its files back, run `{release}`."
        )
        yield Alert(kind=AlertKind.NIGHT_OPEN, logging_dir=where, text=redact(text))


def _never_compared(facts: ClosingFacts, where: str) -> Iterator[Alert]:
    """Find the nights that looked for this night's index while it was hidden, and whose own this one does not read."""
    night = facts.log.night
    if night is None or night.state is not Act.FINISH or not any(stage.took_part for stage in facts.stages):
        return
    missed = []
    for other in facts.log.nights.before(night.id):
        if _reads_index_of(other, night) and other.index_version and not _reads_index_of(night, other):
            missed.append(str(other.latest.date))
    if missed and night.index_version:
        text = (
            f"This night was finished after {some(missed, 5)}, which did not see its index, and it does not read "
            "theirs. Their common documents are kept in both. Give all nights one index_folder above their own."
        )
        yield Alert(kind=AlertKind.INDEX_MISSING, logging_dir=where, text=text)


def _reads_index_of(reader: Night, writer: Night) -> bool:
    return not set(reader.views or ()).isdisjoint(writer.index_folders)


def _nothing_new(facts: ClosingFacts, where: str) -> Iterator[Alert]:
    least, most = USUAL_NIGHTS
    others = [night for night in facts.log.nights.by_id.values() if night.id != facts.log.night_id][-most:]
    is_unusual = facts.settings.history and len(others) >= least and all(night.pins for night in others)
    if is_unusual and all(stage.has_nothing_new for stage in facts.stages):
        text = f"No new file has arrived, although each of the {len(others)} nights before had some."
        yield Alert(kind=AlertKind.NOTHING_NEW, logging_dir=where, text=text)
