"""Decides which index files a stage sees, and which of its ranks saw others.

A stage sees the files that no night wrote, those of the nights before its own, and those of its own night's earlier
stages. Without `--only-new` no other night is known, so a stage that has run keeps to what it first saw.
"""

from collections.abc import Iterator

from rankmedic.errors import PipelineError
from rankmedic.journal.nights import Act, Night
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Result
from rankmedic.model.locations import Redacted, Sealed
from rankmedic.model.pins import IndexView
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner.facts import Facts, IndexFacts, LogFacts, StageFacts
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, identity, lies_below, redacted, seal, shown, unsealed
from rankmedic.text.words import count, some


def outdated_ranks(stage: StageState, log: LogFacts) -> RankSet:
    """Return the completed ranks that saw other files of the earlier nights than they would see now."""
    outdated = RankSet()
    closed_at = log.night.closed_at if log.night else -1
    for folder in map(digest, stage.workload.index.reads):
        version = log.nights.view(log.night_id, folder)
        writers = log.nights.writers_before(log.night_id, folder)
        rewritten_at = max((night.index_rewritten_at for night in writers), default=-1)
        for rank in stage.completed:
            last = stage.ledger.last(rank)
            configured = last.configured if last else None
            seen = configured.index_views.get(folder, "") if configured else ""
            listed_at = configured.log_length if configured else 0
            # An earlier night may have been writing over its files while the rank read them, even with the same bytes.
            may_have_raced = bool(seen) and closed_at < listed_at <= rewritten_at
            if seen != version or may_have_raced:
                outdated.add(rank)
    return outdated


def unfinished_writer(stage: StageState, log: LogFacts) -> Night | None:
    """Return an earlier night that is halfway through writing its index anew, where this stage would read that."""
    for folder in map(digest, stage.workload.index.reads):
        for night in log.nights.writers_before(log.night_id, folder):
            if night.is_rewriting_index:
                return night
    return None


def view_of(stage: StageFacts, index: IndexFacts, facts: Facts, *, keeps_ranks: bool) -> IndexView:
    """Return the index files that the stage sees. With `keeps_ranks`, it must share the view of its completed ranks."""
    log, stored = facts.log, index.stored
    version = log.nights.view(log.night_id, digest(index.url)) if log else ""
    successes = _times_of_successes(stage.state)
    keeps_view = keeps_ranks or (bool(successes) and log is None)
    if stored and stored.nights_version == version and keeps_view:
        return IndexView(tuple(name for name in stored.files if name in index.files), version)
    return IndexView(tuple(_visible_files(stage.state, index, facts, successes)), version)


def _visible_files(stage: StageState, index: IndexFacts, facts: Facts, successes: list[float]) -> Iterator[str]:
    log, stored = facts.log, index.stored
    of_earlier_stages: set[str] = set()
    of_this_or_later_stages: set[str] = set()
    for each in facts.run_stages:
        keys = map(digest, each.workload.index.writes)
        if each.number < stage.number:
            of_earlier_stages.update(keys)
        else:
            of_this_or_later_stages.update(keys)
    owners = log.nights.index_owners() if log else {}
    earlier_nights = {night.id for night in log.nights.before(log.night_id)} if log else set()
    for name, modified in sorted(index.files.items()):
        key = digest(f"{index.url}/{name}")
        if key in of_earlier_stages:
            is_visible = True
        elif key in of_this_or_later_stages:
            is_visible = False
        elif key in owners:
            night, written_version = owners[key]
            is_visible = night.id in earlier_nights and bool(written_version)
        elif stored is None and successes:  # nothing says what it saw, but that was no file from a later time
            is_visible = modified <= min(successes)
        else:
            may_be_a_nights = _has_unknown_successors(log) or is_built_elsewhere(log.night if log else None, index.url)
            is_visible = stored is None or name in stored.files or not may_be_a_nights
        if is_visible:
            yield name


def is_built_elsewhere(night: Night | None, folder_url: str) -> bool:
    """Say whether a night builds index files outside the folder that it reads, so that its script may copy them in."""
    return night is not None and any(not lies_below(url, seal(folder_url)) for url in night.index)


def copies_in(index: IndexFacts, log: LogFacts) -> list[str]:
    """Return the URLs of the files that have come into an index folder by other means while this night ran."""
    if index.stored is None or not is_built_elsewhere(log.night, index.url):
        return []
    owners = log.nights.index_owners()
    other_open_nights = (night for night in log.nights.by_id.values() if night is not log.night and night.is_open)
    names_of_others = {_file_name(url) for night in other_open_nights for url in night.index}
    new = (f"{index.url}/{name}" for name in index.files if name not in index.stored.files)
    return [url for url in new if digest(url) not in owners and url.rpartition("/")[2] not in names_of_others]


def missing_index_alerts(stage: StageFacts, index: IndexFacts, log: LogFacts | None) -> Iterator[Alert]:
    """Report the index files that the stage should see, and that are gone."""
    gone = _gone_of_earlier_nights(index, log) if log else _gone_from_stored_view(index)
    if not gone:
        return
    redo = f"{stage.state.number}:all"
    text = (
        f"{count(len(gone), 'index file')} of earlier nights {'is' if len(gone) == 1 else 'are'} gone, so copies "
        f"of their documents are kept: {some(gone, 3)}. If that is not on purpose, restore the index. "
        f"Then run again with --redo {redo}."
    )
    yield Alert(
        kind=AlertKind.INDEX_MISSING,
        logging_dir=redact(stage.state.url),
        text=redact(text),
        ranks=tuple(stage.state.selected),
        redo=redo,
    )


def _gone_of_earlier_nights(index: IndexFacts, log: LogFacts) -> list[Redacted]:
    there = {digest(f"{index.url}/{name}") for name in index.files}
    gone = []
    for night in log.nights.writers_before(log.night_id, digest(index.url)):
        for url, version in night.index.items():
            if version and identity(url) not in there and lies_below(url, seal(index.url)):
                gone.append(shown(url))
    return gone


def _gone_from_stored_view(index: IndexFacts) -> list[Redacted]:
    if index.stored is None:
        return []
    return [redacted(f"{index.url}/{name}") for name in index.stored.files if name not in index.files]


def refuse_overwriting_index(stage: StageFacts, log: LogFacts) -> None:
    cure = "Give each night's index a name of its own, as with {scheduled_date}."
    urls = stage.state.workload.index.writes
    owners = log.nights.index_owners() if urls else {}
    for url in urls:
        owner = owners[digest(url)][0] if digest(url) in owners else None
        if owner and owner.id != log.night_id:
            raise PipelineError(f"this night would write over the index of {owner.name}: {url}. {cure}")
        if seal(url) in stage.index_found and not stage.has_run:
            raise PipelineError(f"this night would write over an index file that it did not write: {url}. {cure}")


def _file_name(url: Sealed) -> str | None:
    real = unsealed(url)
    return real and real.rpartition("/")[2]


def _has_unknown_successors(log: LogFacts | None) -> bool:
    """Say whether a night came after this one whose index files the log does not name."""
    if log is None or log.night is None or log.night.place is None:
        return False
    later = (each for each in log.nights.in_order() if (each.place or 0) > log.night.place)
    return any(each.views is None and each.state is Act.FINISH for each in later)


def _times_of_successes(stage: StageState) -> list[float]:
    """Return when ranks of the stage completed, also those that have been reopened since."""
    attempts = (attempt for own in stage.ledger.attempts.values() for attempt in own)
    started = [each.started.at for each in attempts if each.result is Result.SUCCEEDED]
    reopened = [each.marked_until for each in stage.ledger.reopenings if each.marked_until]
    return [*started, *reopened, *stage.markers.values()]
