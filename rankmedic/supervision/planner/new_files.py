"""`--only-new`: gives a night the outside input that no other night has claimed, and writes its claim."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from fsspec.utils import glob_translate

from rankmedic.errors import PipelineError
from rankmedic.journal.nights import Act, ClaimedInput, Entry, Holdings, Night, Nights
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted, Decided, Event, Warned
from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Redacted, Sealed
from rankmedic.model.pins import Pin, Rewritten
from rankmedic.supervision.machine.plan import NewEntry
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner.drops import drop_options
from rankmedic.supervision.planner.facts import Facts, InputFacts, LogFacts, PinFacts, StageFacts
from rankmedic.supervision.settings import Settings
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, enclosing_digests, identity, redacted, seal
from rankmedic.text.words import count, some
from rankmedic.workloads.base import Input, overlaps

_STARS_IN_A_NAME = re.compile(r"(?<=[^/])\*{2,}|\*{2,}(?=[^/])")
"""As in `**.txt`, which Python's glob takes for `*.txt`, and which fsspec refuses."""
_OWN_OUTPUT_ADVICE = "Give each night an output folder or file names of its own, as with {scheduled_date}."


@dataclass(frozen=True)
class Choice:
    source: Input
    pin: Pin
    """Tonight's files."""
    new: Mapping[str, str]
    """The files of the pin that are yet to be claimed."""
    unseen: Sequence[str]
    """The new files that no night has taken before."""
    rewritten: Sequence[str]
    """The files that another night has taken, and that have changed since."""
    rewritten_version: str
    """A digest of those files and their versions."""
    being_copied: Sequence[str]
    former_urls: Mapping[str, str]
    """The new files that a night has taken under another URL, each with that URL."""


def night_in(nights: Nights, logging_dir: str, *, is_redone: bool) -> Night | None:
    """Return the night that goes on in a logging folder whose journal names none, as after it was deleted."""
    behind = {night.id for night in nights.behind()}
    for night in reversed(nights.by_id.values()):
        is_there = digest(logging_dir) == identity(night.latest.home) or digest(logging_dir) in night.stages
        is_taken_up = night.is_open or (night.state is Act.FINISH and (is_redone or night.id in behind))
        if is_there and is_taken_up:
            return night
    return None


def is_being_copied(name: str) -> bool:
    """This follows Spark's rule, by which `_year=2026` is a partition of the data and not a temporary folder."""
    for part in name.split("/"):
        if part.startswith(".") or (part.startswith("_") and "=" not in part) or part.endswith("._COPYING_"):
            return True
    return False


def is_reference(given: InputFacts, stage: StageState, settings: Settings) -> bool:
    """Say whether `--include` names all files of this input, so that no night claims it and each reads all of it."""
    includes = (*settings.includes, *stage.workload.shared_files)
    url = given.source.url
    if url in includes:
        return True
    if not (includes and given.listing and given.listing.files):
        return False
    globs = [_STARS_IN_A_NAME.sub("*", each) for each in includes]
    patterns = [re.compile(glob_translate(each)) for glob in globs for each in (glob, f"{glob}/**")]
    return all(any(each.match(f"{url}/{name}") for each in patterns) for name in given.listing.files)


def available(listing: Pin, holdings: Holdings, night_id: str | None, nights: Nights, settings: Settings) -> Pin:
    """Return the files of a listing that this night holds or may take."""
    retaken = _rewritten(holdings, night_id, nights) if settings.rewritten is Rewritten.TAKE else set()

    def is_available(name: str) -> bool:
        if name in holdings.holders:
            return holdings.holders[name] == night_id or name in retaken
        return not (listing.search and is_being_copied(name))

    return listing.only(is_available)


def choose(stage: StageFacts, log: LogFacts, settings: Settings) -> list[Choice]:
    """Return tonight's files of each input that no earlier stage writes."""
    work = stage.state.workload
    outside = [each for each in stage.inputs if not (each.writers or is_reference(each, stage.state, settings))]
    if len(work.setup.inputs) > len(work.inputs) or not all(each.source.is_ready for each in outside):
        raise PipelineError(
            f"--only-new must list the input of {stage.state.url} before the stage starts. It cannot, since that input "
            "is a dataset of the Hub, comes after a step that may fetch it, or waits for a Slurm job."
        )
    return [_choice(stage, each, log, settings) for each in outside]


def assign(
    stage: StageFacts, choices: Sequence[Choice], facts: Facts, empty: Set[StageState]
) -> tuple[dict[str, Pin], bool]:
    """Return the stage's claimed pins, and whether it has nothing new. `empty` are the stages that have nothing."""
    claimed = {each.source.key: each.pin for each in choices}
    for given in stage.inputs:
        if given.writers and all(writer in empty for writer in given.writers):
            url = given.source.url
            claimed[given.source.key] = Pin(redacted(url), {}, sealed_folder=seal(url), only_new=True)
    feeding = _earlier_stages_read_by(stage.state, facts)
    if not feeding and not choices:
        feeding = list(stage.state.depends)
    has_input = any(pin.files for pin in claimed.values()) or any(each not in empty for each in feeding)
    needs_no_input = not feeding and not choices
    has_work = has_input or needs_no_input or stage.has_run or bool(stage.logged_output)
    return claimed, not has_work


def _earlier_stages_read_by(stage: StageState, facts: Facts) -> list[StageState]:
    earlier = [each for each in facts.run_stages if each.number < stage.number]
    return [each for each in earlier if overlaps(each.workload.output_folders, stage.workload.source_folders)]


def notes(stage: StageFacts, choices: Sequence[Choice], log: LogFacts, settings: Settings) -> Iterator[Event]:
    for choice in choices:
        if choice.rewritten and settings.rewritten is not Rewritten.IGNORE:
            alert = _rewritten_alert(stage.state, choice)
            others = (night for night in log.nights.by_id.values() if night.id != log.night_id)
            if any(choice.rewritten_version in night.rewritten_versions for night in others):
                yield Decided(text=f"As on an earlier night: {alert.text}")
            else:
                yield Alerted(alert=alert)
        if choice.former_urls:
            yield Alerted(alert=_renamed_alert(stage.state, choice))
        if names := choice.being_copied:
            text = (
                f"Left out {count(len(names), 'file')} in {choice.pin.folder} that may be incomplete, since a name "
                f"begins with . or _, or ends in ._COPYING_: {some(names, 3)}."
            )
            yield Decided(text=redact(text))
        if settings.is_backfill and choice.new and not _holds_date(choice, str(settings.night)):
            text = (
                f"The path of {choice.pin.folder} does not hold the date, so {settings.night} takes all of its "
                f"{count(len(choice.new), 'new file')}, and the later dates of the backfill get none of them."
            )
            yield Warned(text=redact(text))


def skipped_references(stage: StageFacts, skipped: Iterable[StageState], log: LogFacts) -> Iterator[Alert]:
    """Find the stages with nothing new that may prepare reference data, such as a blocklist, for this one.

    The input of such a stage was filled only once, and this stage may read its output by other means than a reader.
    """
    work = stage.state.workload
    read_by_readers = {writer for given in stage.inputs for writer in given.writers}
    for earlier in sorted(set(skipped) - read_by_readers, key=lambda each: each.number):
        prepared = earlier.workload
        runs_own_code = bool(work.setup.own_steps) or work.follows_its_input
        may_read = runs_own_code or overlaps(prepared.output_folders, work.source_folders)
        keeps_its_output = any(sharing_night(log, pattern) for pattern in prepared.output_patterns)
        if earlier.number > stage.state.number or not may_read or keeps_its_output:
            continue
        for source in prepared.inputs:
            takers = [night for night in log.nights.by_id.values() if source.key in night.pins]
            if len(takers) == 1:
                option = shlex.quote(f"--include={source.url}")
                text = (
                    f"{earlier.url} did not run, because {takers[0].name} has taken all files of {source.url}. If this "
                    f"stage needs what that one writes, as with a blocklist, give every night {option}, and run this "
                    "one again with --redo all."
                )
                yield Alert(kind=AlertKind.NOTHING_NEW, logging_dir=redact(stage.state.url), text=redact(text))


def refuse_overwriting(stage: StageFacts, choices: Sequence[Choice], log: LogFacts) -> None:
    work = stage.state.workload
    for pattern, folder in work.output_patterns.items():
        other = sharing_night(log, pattern)
        if other is None:
            continue
        if work.names_output_by_input:  # a file that is taken again is meant to replace its earlier output
            urls = [url for each in choices for url in work.outputs_of(0, work.items_named(each.unseen))]
            what = some([url for url in urls if digest(url) in stage.existing_output], 3)
        elif stage.state.ledger.attempts:  # it was checked before its first attempt
            continue
        else:  # the folder may be one from which each night's output is moved on
            what = pattern if other.is_open or digest(folder) in stage.existing_output else ""
        if what and digest(stage.state.url) in other.stages:
            raise PipelineError(
                f"{other.name} has run before, and its logging folder is gone. New files would be written over its "
                f"output: {what}. Leave them to another night, or give --redo all to write this one again."
            )
        if what:
            raise PipelineError(f"this night would write over the output of {other.name}: {what}. {_OWN_OUTPUT_ADVICE}")


def sharing_night(log: LogFacts, pattern: str) -> Night | None:
    """Return the latest other night that names its output by this pattern."""
    key = digest(pattern)
    for night in reversed(log.nights.by_id.values()):
        if night.id != log.night_id and key in night.outputs:
            return night
    return None


def refuse_retaken(
    pin: PinFacts, names: Iterable[str], dropped: Set[str], log: LogFacts, *, is_redone_whole: bool
) -> None:
    """Refuse to read again a file whose new content a later night has taken."""
    holders = pin.holdings.holders
    of_others = (name for name in names if holders.get(name, log.night_id) != log.night_id)
    retaken = [name for name in of_others if pin.key_of(name) not in dropped]
    if retaken:
        other = log.nights.by_id[holders[retaken[0]]]
        options = drop_options(retaken) if is_redone_whole else f"--redo all {drop_options(retaken)}"
        raise PipelineError(
            f"{some(retaken, 5)} in {pin.pin.folder} would be processed twice, because {other.name} has taken "
            f"{'it' if len(retaken) == 1 else 'them'} since. Add `{options}`."
        )


def claim(
    facts: Facts,
    log: LogFacts,
    *,
    choices: Sequence[Choice],
    stages: Sequence[StageFacts],
    running: Sequence[StageFacts],
    dropped: Mapping[str, Redacted],
    keeps_duplicates: bool,
) -> NewEntry | None:
    """Return the entry that the log must have before any of the `running` stages changes a file, or None if it has all.

    `stages` are all those that have input tonight.
    """
    night, settings = log.night, facts.settings
    index_files = [url for each in stages for url in each.state.workload.index.writes]
    has_news = any(each.new for each in choices) or keeps_duplicates
    if night and not has_news and dropped == night.dropped and _has_logged_stages(night, running, index_files):
        return None
    index_versions: dict[Sealed, str] = {}
    patterns: dict[str, str] = {}
    for stage in stages:
        index_versions.update(stage.index_found)
        patterns.update(stage.state.workload.output_patterns)
    index_folders: set[str] = set()
    for url in index_files:
        index_folders.update(enclosing_digests(url.rpartition("/")[0]))
    distinct = list({each.source.key: each for each in choices}.values())
    is_alerting = settings.rewritten is not Rewritten.IGNORE
    entry = Entry(
        act=Act.CLAIM,
        night=log.night_id,
        date=night.latest.date if night else settings.night,
        home=seal(facts.home.url),
        stages=tuple(digest(each.state.url) for each in stages),
        command=settings.command,
        arguments=settings.arguments,
        inputs=tuple(ClaimedInput(each.source.key, seal(each.source.url), len(each.new)) for each in distinct),
        outputs={digest(pattern): seal(folder) for pattern, folder in patterns.items()},
        index={seal(url): index_versions.get(seal(url), "") for url in index_files},
        index_folders=tuple(index_folders),
        rewrites_index=_write_an_index(running),
        dropped=dropped,
        keeps_duplicates=keeps_duplicates,
        rewritten_versions=tuple(each.rewritten_version for each in distinct if each.rewritten and is_alerting),
    )
    return NewEntry(entry, [each.new for each in distinct])


def _has_logged_stages(night: Night, running: Sequence[StageFacts], index_files: Sequence[str]) -> bool:
    """Say whether the log already knows of the running stages, and of the index files that the night writes."""
    if any(digest(each.state.url) not in night.open_stages for each in running):
        return False
    has_new_index = any(seal(url) not in night.index for url in index_files)
    if has_new_index and (night.is_open or running):
        return False
    return night.is_rewriting_index or not _write_an_index(running)


def _write_an_index(stages: Sequence[StageFacts]) -> bool:
    return any(each.state.workload.index.writes for each in stages)


def _choice(stage: StageFacts, given: InputFacts, log: LogFacts, settings: Settings) -> Choice:
    source, listing = given.source, given.listing
    holders = given.holdings.holders
    assert listing
    known = stage.pins.get(source.key)
    pinned = known.pin if known and known.is_stored else None
    free = available(listing, given.holdings, log.night_id, log.nights, settings).files
    # A night that has chosen takes no more. One that began without --only-new claims what it has pinned.
    has_chosen = log.night is not None and source.key in log.night.pins
    wanted = source.grown or pinned
    if wanted:
        names = [name for name in wanted.files if name in listing.files and (name in free or name not in holders)]
    elif has_chosen:
        names = []
    else:
        names = list(free)
    new = {name: listing.files[name] for name in names if holders.get(name) != log.night_id}

    def is_tonights(name: str) -> bool:
        return name in new or holders.get(name) == log.night_id or bool(pinned and name in pinned.files)

    left_out = (name for name in listing.files if name not in free and name not in holders and name not in new)
    rewritten = sorted(_rewritten(given.holdings, log.night_id, log.nights) - new.keys())
    rewritten_stamps = [(name, listing.files.get(name)) for name in rewritten]
    return Choice(
        source=source,
        pin=replace(listing.only(is_tonights), only_new=True),
        new=new,
        unseen=[name for name in new if name not in holders],
        rewritten=rewritten,
        rewritten_version=digest(repr([source.key, *rewritten_stamps])),
        being_copied=[name for name in left_out if name.rpartition("/")[2] != SUCCESS],
        former_urls={name: url for name, url in given.former_urls.items() if name in new},
    )


def _rewritten(holdings: Holdings, night_id: str | None, nights: Nights) -> set[str]:
    """Return the files that have changed since another night took them.

    Those of an open night do not count, because it will read their new content itself.
    """
    holders = holdings.holders
    return {
        name for name in holdings.rewritten if holders[name] != night_id and not nights.by_id[holders[name]].is_open
    }


def _holds_date(choice: Choice, date: str) -> bool:
    pin = choice.pin
    location = f"{choice.source.url} {pin.search.glob if pin.search else ''} {pin.sealed_list}"
    return pin.opaque or re.sub(r"\D", "", date) in re.sub(r"\D", "", location)


def _renamed_alert(stage: StageState, choice: Choice) -> Alert:
    pairs = (f"{name} as {url}" for name, url in choice.former_urls.items())
    text = (
        f"An earlier night seems to have taken {count(len(choice.former_urls), 'file')} of {choice.pin.folder} by "
        f"another path: {some(pairs, 3)}. The size and the time or ETag are the same, so the documents are probably "
        f"doubled. To leave them out, run again with `--redo all {drop_options(list(choice.former_urls))}`."
    )
    return Alert(kind=AlertKind.INPUT_REPEATED, logging_dir=redact(stage.url), text=redact(text))


def _rewritten_alert(stage: StageState, choice: Choice) -> Alert:
    cure = (
        "To replace the earlier output, run that night again with --redo all. If the new content repeats none of the "
        "old, you can give the next night --rewritten take, which adds to the earlier output."
    )
    text = (
        f"Written over since an earlier night took {'it' if len(choice.rewritten) == 1 else 'them'}, and left out, "
        f"in {choice.pin.folder}: {some(choice.rewritten, 5)}. {cure} To leave it out without an alert, give the next "
        "night --rewritten ignore."
    )
    return Alert(kind=AlertKind.INPUT_REWRITTEN, logging_dir=redact(stage.url), text=redact(text))
