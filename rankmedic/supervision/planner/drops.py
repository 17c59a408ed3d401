"""Decides on input that is left out or gone. A drop holds for every stage of the run that reads the file.

A file that has vanished may have been archived, so its output stays. Only `--drop-input` withdraws that.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import InputDropped, InputRestored
from rankmedic.storage.files import size_in, stamps_differ
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner.facts import Facts, PinFacts, StageFacts
from rankmedic.text.commands import with_options
from rankmedic.text.names import identity_of, is_sealed, shown_name, unsigned
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest, redacted
from rankmedic.text.words import count, some

_UNVERSIONED = "0:"
"""The stamp of a dropped input that is still there and has no version, such as a line of a list."""
_MAX_OPTION_CHARACTERS = 400
"""An error is one line of limited length."""


@dataclass(frozen=True, slots=True)
class _File:
    stage: StageState
    pin: PinFacts
    name: str

    @property
    def url(self) -> str:
        return f"{self.pin.url}/{shown_name(self.name)}"


def resolve(
    typed: str, facts: Facts, dropped: Set[str], redone: Mapping[StageState, Set[int]]
) -> tuple[StageState, InputDropped] | None:
    """Return the first stage that reads the file which a `--drop-input` names, and the record of the drop."""
    found = _files_meant(typed, facts)
    if not found:
        return None
    urls = {file.pin.key_of(file.name): file.url for file in found}
    if len(urls) > 1:
        raise RankmedicError(f"--drop-input {typed} could mean {some(urls.values())}; give it in full")
    first = found[0]
    key = first.pin.key_of(first.name)
    stamp = _stamp_now(first.pin, first.name)
    readers = set(first.pin.readers.get(first.name, ())) - set(redone.get(first.stage, ()))
    has_left_a_command = not stamp and (first.pin.pin.opaque or first.stage.workload.follows_its_input)
    if readers and key not in dropped and not has_left_a_command:
        where = f" of {first.stage.url}" if len(facts.run_stages) > 1 else ""
        raise RankmedicError(
            f"cannot drop {typed}: its rank, {min(readers)}{where}, is complete, and its output stays. "
            "Add --redo all to run the pipeline again without it."
        )
    return first.stage, InputDropped(url=redacted(first.url), key=key, stamp=stamp)


def _files_meant(typed: str, facts: Facts) -> list[_File]:
    """Return the files that have exactly this name or, if there are none, those whose URL ends with it."""
    files: list[_File] = []
    for stage in facts.stages:
        for pin in stage.pins.values():
            files.extend(_File(stage.state, pin, name) for name in _droppable_names(pin))
    exact = [file for file in files if _is_exactly(typed, file.pin, file.name)]
    return exact or [file for file in files if _is_end_of(typed, file.pin, file.name)]


def logged(stage: StageFacts, keys: Set[str]) -> list[InputDropped]:
    """Return a drop record for each of the stage's pinned files that has one of these keys."""
    if not keys:
        return []
    found = []
    for pin in stage.pins.values():
        for name in pin.pin.files:
            key = pin.key_of(name)
            if key in keys:
                url = redacted(f"{pin.url}/{shown_name(name)}")
                found.append(InputDropped(url=url, key=key, stamp=_stamp_now(pin, name)))
    return found


def restorations(stage: StageFacts) -> Iterator[InputRestored]:
    """Yield the dropped files that someone has put back or replaced, for a run that starts over."""
    drops = stage.state.ledger.drops
    if not drops:
        return
    for pin in stage.pins.values():
        for name, now in (pin.stamps or {}).items():
            drop = drops.get(pin.key_of(name))
            if drop and (not drop.stamp or stamps_differ(drop.stamp, now)):
                yield InputRestored(url=drop.url, key=drop.key)


def readers_of(stage: StageFacts, dropped: Set[str]) -> set[int]:
    """Return the completed ranks whose output holds the documents of a file that is now left out."""
    ranks: set[int] = set()
    for pin in stage.pins.values():
        for name, readers in pin.readers.items():
            if pin.key_of(name) in dropped:
                ranks.update(readers)
    return ranks


def gone_from(pin: PinFacts, names: Iterable[str], dropped: Set[str]) -> list[str]:
    """Return those of these files that are known to be gone, and are not left out."""
    if pin.stamps is None:
        return []
    sealed = {identity_of(name) for name in pin.stamps if is_sealed(name)}
    missing = (name for name in names if name not in pin.stamps and identity_of(name) not in sealed)
    return [name for name in missing if pin.key_of(name) not in dropped and name not in pin.former_output]


def refuse_vanished(pin: PinFacts, gone: Sequence[str], facts: Facts, *, is_redone_whole: bool) -> None:
    """Refuse a redo that would lose the documents of files that are gone, or keep them only by accident."""
    waiting = facts.wishes.drops
    gone = [name for name in gone if not any(_may_mean(typed, pin, name) for typed in waiting)]
    if not gone:
        return
    options = drop_options(gone) if is_redone_whole else f"--redo all {drop_options(gone)}"
    verb, them, their = ("is", "it", "its") if len(gone) == 1 else ("are", "them", "their")
    raise PipelineError(
        f"ranks that must run again read {some(map(shown_name, gone), 3)}, which {verb} no longer in {pin.pin.folder}. "
        f"Restore {them}, or add `{options}` to remove {their} documents from the output."
    )


def removed_rows(stage: StageFacts, dropped: Set[str], command: str | None) -> Iterator[Alert]:
    """Report the lines of a list and the rows of a table that were pinned, and have left it."""
    for pin in stage.pins.values():
        if not (pin.is_stored and pin.pin.opaque and pin.pin.search is None):
            continue
        if gone := gone_from(pin, pin.pin.files, dropped):
            how = _how_to_drop(gone, command)
            text = (
                f"{count(len(gone), 'input')} no longer in the list: {some(map(shown_name, gone), 5)}. "
                f"What was written for {'it' if len(gone) == 1 else 'them'} stays in the output. To withdraw it, {how}."
            )
            yield Alert(kind=AlertKind.INPUT_REMOVED, logging_dir=redact(stage.state.url), text=redact(text))


def renamed_files(stage: StageFacts, dropped: Set[str], command: str | None) -> Iterator[Alert]:
    """Report the pinned files of a command that are gone, where a file with the same stamp has come since."""
    for pin in stage.pins.values():
        if not (stage.state.workload.follows_its_input and pin.is_stored and pin.stamps) or pin.is_built:
            continue
        gone = [] if pin.pin.opaque else gone_from(pin, pin.pin.files, dropped)
        if not gone:
            continue
        first_listing = set(pin.pin.order[: pin.pin.growth[0][0]] if pin.pin.growth else pin.pin.files)
        later = {stamp: name for name, stamp in pin.stamps.items() if name not in first_listing and size_in(stamp)}
        renamed = {name: later[pin.pin.files[name]] for name in gone if pin.pin.files[name] in later}
        if renamed:
            pairs = (f"{old} to {new}" for old, new in renamed.items())
            text = (
                f"Input seems to have been renamed: {some(pairs, 3)}. What was written for the old name stays in the "
                f"output, so it is doubled. To withdraw it, {_how_to_drop(list(renamed), command)}."
            )
            yield Alert(kind=AlertKind.INPUT_REPEATED, logging_dir=redact(stage.state.url), text=redact(text))


def _how_to_drop(names: Sequence[str], command: str | None) -> str:
    options = drop_options(names)
    return f"run `{with_options(command, *shlex.split(options))}`" if command else f"add `{options}`"


def drop_options(names: Sequence[str]) -> str:
    """Return the options that drop these files or, if they are many, the first of them."""
    options: list[str] = []
    for name in names:
        options.append(shlex.quote(f"--drop-input={_name_for_command(name)}"))
        if sum(map(len, options)) > _MAX_OPTION_CHARACTERS:
            break
    return " ".join(options)


def _droppable_names(pin: PinFacts) -> Iterable[str]:
    """A file that came after the pin can be dropped too, so that a stage which starts over does not take it."""
    return {**pin.pin.files, **(pin.stamps or {})}


def _may_mean(typed: str, pin: PinFacts, name: str) -> bool:
    return _is_exactly(typed, pin, name) or _is_end_of(typed, pin, name)


def _is_exactly(typed: str, pin: PinFacts, name: str) -> bool:
    url = f"{pin.url}/{name}"
    # What a message shows may be typed too. If that fits several files, the drop is refused.
    spellings = (name, url, _name_for_command(name), str(shown_name(name)), redact(url))
    return typed in spellings or identity_of(name) == digest(unsigned(typed))


def _name_for_command(name: str) -> str:
    """Return what a command may hold for an input. Several that hold a secret can read the same once redacted."""
    return f"id:{identity_of(name)}" if is_sealed(name) else name


def _is_end_of(typed: str, pin: PinFacts, name: str) -> bool:
    return f"{pin.url}/{name}".endswith(f"/{typed.lstrip('./')}")


def _stamp_now(pin: PinFacts, name: str) -> str:
    """Return the stamp to record with a drop. It is empty for a file that is gone."""
    if pin.stamps is None:
        return _UNVERSIONED
    if name not in pin.stamps:
        return ""
    return pin.stamps[name] or _UNVERSIONED
