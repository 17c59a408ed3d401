"""Counts a command's ranks from its inputs. A stage grows by the inputs that have come since."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.errors import PipelineError
from rankmedic.journal.pins import read_pin
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.text.words import count, some
from rankmedic.workloads.base import overlaps
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.inputs import Inputs, ListedInputs


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What the rest of a run means for a command's inputs."""

    written: Collection[str] = ()
    """The folders that earlier stages write."""
    choose: Callable[[str, str, Pin], Pin] | None = None
    """For `--only-new`: gets the logging folder, and an input's URL and listing, and returns tonight's part of that."""
    expected: Sequence[str] | None = None
    """In a dry run whose earlier stages have work to do, the files that they are known to write."""

    @property
    def may_lack_input(self) -> bool:
        return self.choose is not None or self.expected is not None


@dataclass(frozen=True, slots=True)
class Ranks:
    world_size: int
    listed: Pin | None = None
    """The listing that they were counted from."""
    chosen: Pin | None = None
    """The part of that listing which the ranks share out."""
    warnings: tuple[str, ...] = ()


def count_ranks(
    given: CommandDefinition,
    source: Inputs | None,
    folder: Folder,
    before: Mapping[str, Any],
    around: Surroundings,
    *,
    is_merge: bool,
) -> Ranks:
    """`before` is the description that the last launch left in the folder."""
    pin = read_pin(folder, before["pin"]) if source and before.get("pin") else None
    # A list that was only edited is still the same input.
    if pin and isinstance(source, ListedInputs) and source.take_names_from(pin):
        source.key = before["pin"]

    is_built = bool(source and overlaps(around.written, [source.url]))

    def listing() -> tuple[Pin, Pin]:
        assert source
        listed = source.list_now()
        if around.choose and not is_built:
            return listed, around.choose(folder.url, source.url, listed)
        return listed, listed

    if source and (before.get("pin"), before.get("batch")) == (source.key, given.batch):
        first_size, size = _first_and_current_size(before["world_size"], pin)
        _refuse_other_size(folder, first_size, given.tasks)
        if not pin or is_merge:
            return Ranks(size)
        # Input from outside stays as it was pinned until the stage is complete.
        if is_built or len(read_markers(folder, size)) == size:
            listed, chosen = listing()
            return _grown(given, pin, size, listed, chosen)
        return Ranks(size, warnings=_warnings_of_new_inputs(pin, source))
    ranks = Ranks(given.tasks or 0)
    if source and not given.tasks:
        listed, chosen = listing()
        if not (listed.files or around.may_lack_input):
            raise PipelineError(f"there is no input in {source.description}")
        batches = math.ceil(len(chosen.order) / given.batch)
        ranks = Ranks(_within_limit(max(1, batches)), listed, chosen)
    _refuse_other_size(folder, before.get("world_size"), _within_limit(ranks.world_size))
    return ranks


def _first_and_current_size(described: int, pin: Pin | None) -> tuple[int, int]:
    """Return how many ranks the stage had before it first grew, and how many it has now."""
    if not (pin and pin.growth):
        size = max(described, 0)
        return size, size
    _, first_size, _ = pin.growth[0]
    _, size_before, added = pin.growth[-1]
    return first_size, max(described, size_before + added)


def _grown(given: CommandDefinition, pin: Pin, size: int, listed: Pin, chosen: Pin) -> Ranks:
    new = {name: stamp for name, stamp in chosen.files.items() if name not in pin.files}
    if not new:
        return Ranks(size)
    more = min(given.tasks, len(new)) if given.tasks else math.ceil(len(new) / given.batch)
    growth = (*pin.growth, (len(pin.order), size, more))
    repeats = (*pin.repeats, *new) if pin.repeats else pin.repeats
    grown = replace(pin, files=pin.files | new, repeats=repeats, growth=growth)
    return Ranks(_within_limit(size + more), listed, grown)


def _warnings_of_new_inputs(pin: Pin, source: Inputs) -> tuple[str, ...]:
    if pin.only_new or not isinstance(source, ListedInputs):
        return ()
    new = sorted(set(source.names) - pin.files.keys())
    text = "new in the list, and left for the next run after this one is complete"
    return (f"{count(len(new), 'input')} {text}: {some(new)}.",) if new else ()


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
