"""Says where a night stands among the others of `--only-new`."""

from collections.abc import Sequence

from rankmedic.audit.records import StageRecords
from rankmedic.errors import StorageError
from rankmedic.journal.nights import Night
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.locations import Sealed
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.redact import redact
from rankmedic.text.words import count, some

CATCH_UP = "--catch-up"


def behind_alert(nights: Sequence[Night], where: str, options: tuple[str, ...], *, has_command: bool) -> Alert:
    dates = some((str(night.latest.date) for night in nights), 10)
    how = (
        f"{CATCH_UP} runs them again, in that order."
        if has_command
        else "Run each of them again, in that order. For a script, catch_up=True does so."
    )
    text = (
        f"{count(len(nights), 'night')} of the dataset {'is' if len(nights) == 1 else 'are'} out of date, since a "
        f"redo or a release has changed the index that nights are deduplicated against: {dates}. {how}"
    )
    return Alert(kind=AlertKind.NIGHTS_BEHIND, certain=True, logging_dir=where, text=redact(text), options=options)


class IndexCheck:
    """Finds the nights that were deduplicated against an index which has changed since. It reads each log once."""

    def __init__(self, lookup: FileLookup) -> None:
        self._lookup = lookup
        self._out_of_date: dict[Sealed, set[str]] = {}

    def alert_for(self, stage: StageRecords) -> Alert | None:
        """The alert goes to a night's last stage, and to the others that write documents after its index step."""
        claiming = stage.ledger.claiming
        has_index = any(
            each.ledger.configured and each.ledger.configured.index_views for each in (stage, *stage.ancestors)
        )
        is_last = all(stage not in each.ancestors for each in stage.run_stages)
        if not (claiming and has_index and (is_last or stage.setup.has_drafts)):
            return None
        try:
            if claiming.night not in self._nights_in(claiming.state):
                return None
        except StorageError as error:
            return stage.alert(AlertKind.NOT_CHECKED, f"A change of the index would have gone unnoticed: {error}")
        text = "An earlier night has changed the index since this night was deduplicated against it."
        return Alert(
            kind=AlertKind.STALE, certain=True, logging_dir=redact(stage.folder.url), text=text, options=(CATCH_UP,)
        )

    def _nights_in(self, state: Sealed) -> set[str]:
        from rankmedic.journal.claims import Claims  # it needs numpy, which other folders need not wait for

        if state not in self._out_of_date:
            folder = self._lookup.folder(state)
            nights = Claims(folder).nights.out_of_date() if folder else []
            self._out_of_date[state] = {night.id for night in nights}
        return self._out_of_date[state]
