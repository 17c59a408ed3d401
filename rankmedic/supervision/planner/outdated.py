"""Finds the ranks that are out of date: what they read of an earlier stage or of their input has changed since."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from posixpath import splitext

from rankmedic.model.events import InputDropped, InputRestored
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner.facts import InputFacts, Rewrite, StageFacts
from rankmedic.text.names import identity_of, shown_name
from rankmedic.text.sealing import redacted
from rankmedic.workloads.base import overlaps

_WILDCARD = re.compile(r"[*?[{$]")


@dataclass
class Outdated:
    ranks: RankSet = field(default_factory=RankSet)
    is_whole: bool = False
    """The input has other files now, or nothing tells which ranks read what has changed."""
    cause: str | None = None
    """The logging folder of the earlier stage that has changed."""
    changes: list[InputDropped | InputRestored] = field(default_factory=list)


def outdated(stage: StageFacts, dropped: Set[str]) -> Outdated:
    if stage.state.workload.follows_its_input:
        found = _of_command(stage, dropped)
    else:
        found = _of_pipeline(stage)
    found.cause = next((each.url for each in stage.rewrites if each.is_source), None)
    return found


def _of_pipeline(stage: StageFacts) -> Outdated:
    """Files are shared out by their order, so one more or one less changes the input of every rank."""
    state = stage.state
    sources = [each for each in stage.rewrites if each.is_source]
    if not sources:
        return Outdated()
    configured = state.ledger.configured
    passes_on_state = bool(state.workload.setup.own_steps and configured and configured.shares_process)
    if state.is_shared or passes_on_state or not state.completed:
        return Outdated(is_whole=True)
    if not all(_is_read_by_pins(stage, each) for each in sources):
        return Outdated(is_whole=True)
    found = Outdated()
    for each in stage.inputs:
        if not each.writers:
            continue
        pin = stage.pins.get(each.source.key)
        if pin is None or pin.stamps is None or pin.withdrawn or _has_more_files(stage, each):
            return Outdated(is_whole=True)
        found.ranks |= RankSet(pin.changed.values())
    return found


def _is_read_by_pins(stage: StageFacts, rewrite: Rewrite) -> bool:
    """Say whether the stage reads an earlier stage's output only as pinned files, whose readers are on record."""
    work = stage.state.workload
    inputs = {each.source.url for each in stage.inputs if each.writers}
    if rewrite.change_times is None or not rewrite.folders_read:
        return False
    if overlaps(work.source_folders - inputs, rewrite.folders_read):
        return False
    if not all(_is_below(folder, inputs) for folder in rewrite.folders_read):
        return False
    if not work.setup.own_steps:
        return True
    # The user's own code may open any other file of those folders.
    pinned = {f"{pin.url}/{name}" for pin in stage.pins.values() for name in pin.pin.files}
    began = min(_started_at(stage.state, rank) for rank in stage.state.completed)
    for url, changed_at in rewrite.change_times.items():
        if changed_at > began and url not in pinned and _is_below(url, inputs):
            return False
    return True


def _of_command(stage: StageFacts, dropped: Set[str]) -> Outdated:
    state = stage.state
    found = Outdated()
    for each in stage.inputs:
        pin = stage.pins.get(each.source.key)
        if pin is None or not pin.is_stored:
            continue
        # Input from outside stays as it was pinned until the stage is complete, and for good once it is claimed.
        follows_changes = bool(each.writers) or (_was_complete(state) and not pin.pin.only_new)
        if not (follows_changes or stage.rewrites):
            continue
        if (each.writers or state.workload.is_merge) and _has_more_files(stage, each):
            return Outdated(is_whole=True)
        found.ranks |= RankSet(pin.changed.values())
        # A rank that lacks another of its files keeps its output, and the audit says what has changed.
        found.ranks |= RankSet(stage.changed_files.keys() - missing_files(stage, dropped).keys())
        _follow_withdrawals(stage, each, dropped, found)
    for rewrite in stage.rewrites:
        found.ranks |= RankSet(_ranks_that_name(stage, rewrite, dropped))
    return found


def missing_files(stage: StageFacts, dropped: Set[str]) -> dict[int, list[str]]:
    """Return the files that completed ranks of a command have read, that are gone, and that they would read again."""
    if not stage.gone_files:
        return {}
    work = stage.state.workload
    missing = {}
    for rank, names in _names_by_rank(stage, dropped):
        if rank in stage.gone_files:
            named = set(work.paths_named(rank, work.items_named(names)))
            if urls := [url for url in stage.gone_files[rank] if url in named]:
                missing[rank] = urls
    return missing


def _follow_withdrawals(stage: StageFacts, source: InputFacts, dropped: Set[str], found: Outdated) -> None:
    """Leave out the files that the earlier stage has withdrawn, and take back those that it writes again."""
    state, pin = stage.state, stage.pins[source.source.key]
    for name in pin.withdrawn:
        if pin.key_of(name) not in dropped:
            url = redacted(f"{pin.url}/{shown_name(name)}")
            found.changes.append(InputDropped(url=url, key=pin.key_of(name), stamp="", is_withdrawn_output=True))
            found.ranks |= RankSet(pin.readers.get(name, ()))
    left_out = {key: drop for key, drop in state.ledger.drops.items() if drop.is_withdrawn_output}
    if not (left_out and pin.stamps):
        return
    share_of = pin.pin.shares(state.world_size)
    for rank in range(state.world_size):
        for name in share_of(rank):
            if name not in pin.stamps:
                continue
            if drop := left_out.get(pin.key_of(name)):
                found.changes.append(InputRestored(url=drop.url, key=drop.key))
                found.ranks.add(rank)


def _ranks_that_name(stage: StageFacts, rewrite: Rewrite, dropped: Set[str]) -> Iterator[int]:
    """No receipt shows what a command reads, so a rank is taken to read the files that its words name.

    A rank that names none of the earlier stage's files is taken to read them all.
    """
    state, times = stage.state, rewrite.change_times
    if times is None:
        is_pinned = any(overlaps([each.source.url], rewrite.folders) for each in stage.inputs)
        if rewrite.is_source and not is_pinned:
            yield from state.completed
        return
    urls = sorted(times)
    latest = max(times.values(), default=0)
    for rank, names in _names_by_rank(stage, dropped):
        started_at = _started_at(state, rank)
        items = state.workload.items_named(names) if latest > started_at else []
        if len(items) < len(names):  # it is up to date, or it cannot run because a row has left the table
            continue
        change_times: list[float] = []
        for path in state.workload.paths_named(rank, items):
            if _is_below(path, rewrite.folders):
                change_times.extend(_times_of(path, urls, times))
        has_work = bool(names) or not stage.inputs
        if not change_times and rewrite.is_source and has_work:
            change_times.append(latest)
        if max(change_times, default=0) > started_at:
            yield rank


def _names_by_rank(stage: StageFacts, dropped: Set[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each completed rank of a command with the names of its inputs."""
    pin = stage.pins.get(stage.inputs[0].source.key) if stage.inputs else None
    if pin is None:
        for rank in stage.state.completed:
            yield rank, []
        return
    share_of = pin.pin.shares(stage.state.world_size)
    for rank in stage.state.completed:
        yield rank, [name for name in share_of(rank) if pin.key_of(name) not in dropped]


def _times_of(path: str, urls: list[str], times: Mapping[str, float]) -> Iterator[float]:
    """Yield the change time of each file that a path names. `urls` are the keys of `times`, sorted.

    A path names a file, or the files of a folder. It also names the files with one more suffix or with another, as the
    index of a file has.
    """
    stem = splitext(path)[0] if path in times else None
    if stem and stem != path:
        for url in _starting_with(f"{stem}.", urls):
            if splitext(url)[0] == stem:
                yield times[url]
    wildcard = _WILDCARD.search(path)
    if wildcard and path not in times:
        prefix = path[: wildcard.start()]
    else:
        prefix = path.rstrip("/")
    for url in _starting_with(prefix, urls):
        next_character = url[len(prefix) : len(prefix) + 1]
        if wildcard or not next_character.isalnum():
            yield times[url]


def _starting_with(prefix: str, sorted_urls: list[str]) -> Iterator[str]:
    for place in range(bisect_left(sorted_urls, prefix), len(sorted_urls)):
        if not sorted_urls[place].startswith(prefix):
            return
        yield sorted_urls[place]


def _has_more_files(stage: StageFacts, source: InputFacts) -> bool:
    pin = stage.pins[source.source.key].pin
    if source.listing is None or (pin.only_new and not source.writers):
        return False
    known = set(map(identity_of, (source.source.grown or pin).files))
    return any(identity_of(name) not in known for name in source.listing.files)


def _was_complete(stage: StageState) -> bool:
    """Say whether it was complete before it took in new inputs."""
    former_sizes = [each.grown.growth[-1][1] for each in stage.workload.inputs if each.grown]
    former_size = former_sizes[0] if former_sizes else stage.world_size
    return len(stage.completed) == former_size and len(stage.selected) == stage.world_size


def _started_at(stage: StageState, rank: int) -> float:
    last = stage.ledger.last(rank)
    return last.started.at if last else 0


def _is_below(url: str, folders: Iterable[str]) -> bool:
    return any(f"{url}/".startswith(f"{folder}/") for folder in folders)
