"""Counts a command's ranks from its inputs. A complete stage grows by the inputs that have come since."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.errors import PipelineError
from rankmedic.journal.pins import read_pin
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, some
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.inputs import Inputs, ListedInputs

Choose = Callable[[str, str, Pin], Pin]
"""For `--only-new`: gets the logging folder, and an input's URL and listing, and returns tonight's part of that."""


@dataclass(frozen=True, slots=True)
class Ranks:
    world_size: int
    listed: Pin | None = None
    """The listing that they were counted from."""
    chosen: Pin | None = None
    """The part of it that they share."""
    warnings: tuple[str, ...] = ()


def count_ranks(
    given: CommandDefinition, source: Inputs | None, folder: Folder, before: Mapping[str, Any], choose: Choose | None
) -> Ranks:
    """`before` is the description that the last launch left in the folder."""
    pin = read_pin(folder, before["pin"]) if source and before.get("pin") else None
    # A list that was only edited is still the same input.
    if pin and isinstance(source, ListedInputs) and not {*map(shown, pin.files)}.isdisjoint(map(shown, source.names)):
        source.key = before["pin"]

    def listing() -> tuple[Pin, Pin]:
        assert source
        listed = source.list_now()
        return listed, choose(folder.url, source.url, listed) if choose else listed

    if source and (before.get("pin"), before.get("batch")) == (source.key, given.batch):
        size = max(before["world_size"], sum(pin.growth[-1][1:]) if pin and pin.growth else 0)
        _refuse_other_size(folder, pin.growth[0][1] if pin and pin.growth else size, given.tasks)
        if pin and len(read_markers(folder, size)) == size:
            return _grown(given, pin, size, *listing())
        return Ranks(size, warnings=_edits(pin, source) if pin and isinstance(source, ListedInputs) else ())
    ranks = Ranks(given.tasks or 0)
    if source and not given.tasks:
        listed, chosen = listing()
        if not (listed.files or choose):
            raise PipelineError(f"there is no input in {source.description}")
        ranks = Ranks(_within_limit(max(1, math.ceil(len(chosen.order) / given.batch))), listed, chosen)
    _refuse_other_size(folder, before.get("world_size"), _within_limit(ranks.world_size))
    return ranks


def _grown(given: CommandDefinition, pin: Pin, size: int, listed: Pin, chosen: Pin) -> Ranks:
    known = {*map(shown, pin.files)}
    if not (new := {name: stamp for name, stamp in chosen.files.items() if shown(name) not in known}):
        return Ranks(size)
    more = min(given.tasks, len(new)) if given.tasks else math.ceil(len(new) / given.batch)
    growth = (*pin.growth, (len(pin.order), size, more))
    grown = replace(pin, files=pin.files | new, repeats=pin.repeats and (*pin.repeats, *new), growth=growth)
    return Ranks(_within_limit(size + more), listed, grown)


def _edits(pin: Pin, source: ListedInputs) -> tuple[str, ...]:
    then, now = ({*map(shown, names)} for names in (pin.files, source.names))
    changes = (
        (
            set() if pin.only_new else now - then,
            "new in the list, and left for the next run after this one is complete",
        ),
        (then - now, "no longer in the list, but pinned until --drop-input or --redo all"),
    )
    return tuple(f"{count(len(names), 'input')} {what}: {some(sorted(names))}." for names, what in changes if names)


def _within_limit(size: int) -> int:
    if size > MAX_WORLD_SIZE:
        raise PipelineError(f"a stage may have at most {MAX_WORLD_SIZE:,} ranks, not {size:,}. Raise --batch")
    return size


def _refuse_other_size(folder: Folder, then: int | None, now: int | None) -> None:
    if then and now and then != now:
        raise PipelineError(
            f"{folder.url} belongs to a run of {count(then, 'rank')}, and this would have {now:,}. "
            "Restore its inputs, --batch and --tasks, or use a new logging folder"
        )
