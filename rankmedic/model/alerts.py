"""What a person should know about a stage's output."""

from dataclasses import dataclass
from enum import StrEnum


class AlertKind(StrEnum):
    OUTPUT_MISSING = "output_missing"
    OUTPUT_CHANGED = "output_changed"
    OUTPUT_SHARED = "output_shared"
    OUTPUT_LEFT_OVER = "output_left_over"
    OUTPUT_APPENDED = "output_appended"
    OUTPUT_UNSEEN = "output_unseen"
    OUTPUT_OLDER = "output_older"
    OUTPUT_EMPTY = "output_empty"
    ERROR_IN_LOG = "error_in_log"
    INPUTS_FAILED = "inputs_failed"
    RETRY_DID_LESS = "retry_did_less"
    DOCUMENTS_DROPPED = "documents_dropped"
    DOCUMENTS_LOST = "documents_lost"
    DOCUMENTS_SKIPPED = "documents_skipped"
    SIDE_EFFECT_LOST = "side_effect_lost"
    INPUT_UNREAD = "input_unread"
    INPUT_DOUBLED = "input_doubled"
    POSITIONS_DIFFER = "positions_differ"
    STALE = "stale"
    INPUT_LATE = "input_late"
    INPUT_CHANGED = "input_changed"
    INPUT_REPLACED = "input_replaced"
    INPUT_SKIPPED = "input_skipped"
    INPUT_UNPINNED = "input_unpinned"
    INPUT_REWRITTEN = "input_rewritten"
    INPUT_REMOVED = "input_removed"
    INPUT_REPEATED = "input_repeated"
    INDEX_MISSING = "index_missing"
    NIGHT_OPEN = "night_open"
    NIGHTS_BEHIND = "nights_behind"
    NOTHING_NEW = "nothing_new"
    SETUP_CHANGED = "setup_changed"
    NOT_IN_POD = "not_in_pod"
    NOTHING_WRITTEN = "nothing_written"
    RANK_OUTLIER = "rank_outlier"
    VOLUME = "volume"
    KEEP_RATE = "keep_rate"
    JOURNAL_DAMAGED = "journal_damaged"
    NOT_CHECKED = "not_checked"


# These say that the input or the code was not what the user may have meant. The output is still what they produced.
_NOT_ON_THE_FILES = {
    AlertKind.DOCUMENTS_SKIPPED,
    AlertKind.DOCUMENTS_DROPPED,
    AlertKind.OUTPUT_EMPTY,
    AlertKind.INPUTS_FAILED,
    AlertKind.INPUT_LATE,
    AlertKind.INPUT_CHANGED,
    AlertKind.INPUT_REPLACED,
    AlertKind.INPUT_SKIPPED,
    AlertKind.INPUT_REWRITTEN,
    AlertKind.INPUT_REMOVED,
    AlertKind.INPUT_REPEATED,
    AlertKind.INDEX_MISSING,
    AlertKind.NIGHT_OPEN,
    AlertKind.NOTHING_NEW,
    AlertKind.SETUP_CHANGED,
    AlertKind.NOTHING_WRITTEN,
    AlertKind.RANK_OUTLIER,
    AlertKind.VOLUME,
    AlertKind.KEEP_RATE,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    kind: AlertKind
    certain: bool = False
    """Documents are known to be lost or doubled. Otherwise there is only doubt."""
    logging_dir: str = ""
    text: str
    ranks: tuple[int, ...] = ()
    redo: str | None = None
    """The value of `--redo` that repairs it."""
    options: tuple[str, ...] = ()
    """Any other words that the command needs to repair it."""

    @property
    def puts_output_in_doubt(self) -> bool:
        """Say whether it keeps its stage from being verified."""
        return self.certain or self.kind not in _NOT_ON_THE_FILES
