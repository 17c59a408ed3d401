"""Chooses a stage's pins, so that no file changes rank between attempts, invocations or the stages of a run."""

from collections.abc import Mapping
from dataclasses import replace

from rankmedic.errors import LeaseError
from rankmedic.model.pins import Pin
from rankmedic.supervision.planner.facts import InputFacts, StageFacts


def choose_pins(
    stage: StageFacts, claimed: Mapping[str, Pin], *, starts_over: bool, has_drops: bool
) -> tuple[dict[str, Pin], set[str]]:
    """Return the pin of each input that can have one by now, and the keys of those that replace a stored one."""
    pins: dict[str, Pin] = {}
    revised: set[str] = set()
    for given in stage.inputs:
        key = given.source.key
        known = stage.pins.get(key)
        if known and known.is_stored and not starts_over:
            pin: Pin | None = _updated_pin(stage, given, claimed.get(key))
            if pin != known.pin:
                revised.add(key)
        elif starts_over:
            pin = claimed.get(key) or given.fresh
        else:
            pin = claimed.get(key) or given.recovered or given.fresh
        if pin and not pin.files and given.writers and has_drops:  # all that fed it has been dropped
            pin = replace(pin, only_new=True)
        # Any other empty list stays unpinned: the cure for "no files found" is to supply them.
        if pin and (pin.files or pin.only_new):
            pins[key] = pin
    return pins, revised


def _updated_pin(stage: StageFacts, given: InputFacts, claimed: Pin | None) -> Pin:
    """Return the stored pin, with the inputs that were added since and the stamps of rewritten files."""
    known = stage.pins[given.source.key]
    grown = given.source.grown
    pin = known.pin
    if grown:
        if grown.growth[:-1] != pin.growth:
            raise LeaseError(f"another supervisor has just added inputs to {stage.state.url}. Run the command again")
        pin = grown.only(lambda name: name in known.pin.files or name in claimed.files) if claimed else grown
    if given.writers and known.stamps:  # the ranks that are left will read what the earlier stage has written since
        pin = replace(pin, files={name: known.stamps.get(name, stamp) for name, stamp in pin.files.items()})
    return pin
