"""Notices that the ranks of one stage ran with different code or settings."""

from collections import defaultdict
from collections.abc import Iterator

from rankmedic.audit.records import StageRecords
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.model.ranks import RankSet
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import some


def check_setups(stage: StageRecords, now: Setup | None) -> Iterator[Alert]:
    """Compare each completed rank's setup with the pipeline as it is now or, without one, as it last ran."""
    if stage.ledger.configured is None:
        return
    now = now or stage.ledger.configured.setup
    ranks: dict[int, RankSet] = defaultdict(RankSet)
    setups: dict[int, Setup] = {}
    for rank in stage.completed:
        if (attempt := stage.completing_attempt(rank)) and attempt.configured:
            setups[id(attempt.configured)] = attempt.configured.setup
            ranks[id(attempt.configured)].add(rank)
    changes = {key: _changes(setup, now) for key, setup in setups.items()}
    if outdated := [rank for key, changed in changes.items() if changed for rank in ranks[key]]:
        what = some(dict.fromkeys(name for changed in changes.values() for name in changed), 5)
        text = f"The pipeline has changed since {name_ranks(outdated)} completed, in {what}."
        yield stage.alert(AlertKind.SETUP_CHANGED, text, outdated, redo=True)


def _changes(then: Setup, now: Setup) -> list[str]:
    """A setting or a file that only one of the two has came with a change of code, which another entry tells of."""
    return [name for name, value in now.arguments.items() if then.arguments.get(name, value) != value]
