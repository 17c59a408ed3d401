"""Notices that the ranks of one stage ran with different code or settings."""

from collections.abc import Iterator

from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import some


def check_setups(stage: StageRecords, now: Setup | None) -> Iterator[Alert]:
    """Compare each completed rank's setup with the pipeline as it is now or, without one, as it last ran."""
    if stage.ledger.configured is None:
        return
    now = now or stage.ledger.configured.setup
    changes = [(_changes(setup, now), ranks) for setup, ranks in stage.checked.setups.values()]
    if outdated := [rank for changed, ranks in changes if changed for rank in ranks]:
        what = some(dict.fromkeys(name for changed, _ in changes for name in changed), 5)
        text = f"The pipeline has changed since {name_ranks(outdated)} completed, in {what}."
        yield stage.alert(AlertKind.SETUP_CHANGED, text, outdated, redo=True)


def _changes(then: Setup, now: Setup) -> list[str]:
    """A setting or a file that only one of the two has came with a change of code, which another entry tells of."""
    return [name for name, value in now.arguments.items() if then.arguments.get(name, value) != value]
