"""How much input each rank has, by the stage's pins."""

from array import array
from collections.abc import Iterable, Sequence

from rankmedic.model.pins import Pin


def input_bytes(pins: Iterable[Pin], world_size: int) -> Sequence[int]:
    """Return the bytes of each rank, as datatrove and `each` share files out. It is empty if no size is known."""
    sized = [pin for pin in pins if pin.search or pin.sealed_list]
    sizes = array("q", bytes(8 * world_size * bool(sized)))
    for pin in sized:
        share_of = pin.shares(world_size)
        for rank in range(world_size):
            sizes[rank] += sum(pin.size(name) or 0 for name in share_of(rank))
    return sizes if any(sizes) else ()
