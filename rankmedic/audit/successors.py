"""Decides whether a file of a stage may be gone or changed, given what the other stages do with it."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from rankmedic.audit.records import StageRecords
from rankmedic.audit.staleness import has_changed
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import identity


@dataclass(frozen=True, slots=True)
class InputUse:
    folders: tuple[str, ...]
    """Those in which the stage reads only its pinned files, each with a closing slash."""
    pinned: Set[str]
    read: Set[str]
    """The keys of files."""


def taken_at(stage: StageRecords, written: Written) -> float | None:
    """Return when a script or a command took the file. What a rank has written again since does not count."""
    keys = (written.file.key, identity(written.file.folder)) if stage.ledger.taken else ()
    return next((at for key in keys if (at := stage.ledger.taken.get(key, -1)) >= written.at), None)


class Successors:
    def __init__(
        self,
        stage: StageRecords,
        stages: Sequence[StageRecords],
        lookup: FileLookup,
        use_of: Callable[[StageRecords], InputUse],
    ) -> None:
        self._stage, self._lookup, self._use_of = stage, lookup, use_of
        self._others = [other for other in stages if other is not stage and other not in stage.ancestors]
        self._same_folder = [s for s in stage.run_stages if s is not stage and s.output_folders & stage.output_folders]

    def have_replaced(self, written: Written) -> bool:
        """Say whether another stage of the run has written its own documents over the file, whatever their size."""
        return written.role in (Role.DRAFT, Role.STEP) and any(
            later.appended_to is None for later in _later_claims(written, self._same_folder)
        )

    def have_read(self, written: Written) -> bool:
        key, url = written.file.key, self._lookup.real_url(written.file.folder) or ""
        return bool(taken_at(self._stage, written)) or any(self._reads(other, key, url) for other in self._others)

    def excuse(self, written: Written, *, is_gone: bool) -> bool:
        """Say whether the run can do without the file as it was written."""
        key, url = written.file.key, self._lookup.real_url(written.file.folder) or ""
        readers = [other for other in self._others if self._reads(other, key, url)]
        # A stage that follows a later writer of the same folder reads that writer's files.
        rewriters = [
            other for other in self._others if self._stage in other.ancestors and other.shares_output(self._stage, url)
        ]
        planned = [r for r in readers if self._stage in r.ancestors and not any(w in r.ancestors for w in rewriters)]
        waiting = [reader for reader in planned if not self._is_done_with(reader, key)]
        if taken := taken_at(self._stage, written):
            # What was taken before a reader started was never meant for it.
            return not any(written.at < start < taken for reader in waiting for start in reader.ledger.starts)
        if waiting:
            return False
        if _later_claims(written, self._others) or (rewriters and planned):
            return True
        # Without `depends`, only a receipt shows that a stage read the folder after the file was written.
        used = planned or any(r.is_complete and (key in self._use_of(r).read or key in r.removed) for r in readers)
        return is_gone and bool(used)

    def _reads(self, other: StageRecords, key: str, url: str) -> bool:
        if key in other.removed:
            return True
        if not other.reads_from(url):
            return False
        use = self._use_of(other)
        return key in use.pinned or not f"{url}/".startswith(use.folders) or self._runs_again(other)

    def _is_done_with(self, reader: StageRecords, key: str) -> bool:
        return not self._runs_again(reader) and (reader.is_complete or key in self._use_of(reader).read)

    @staticmethod
    def _runs_again(reader: StageRecords) -> bool:
        return any(not each.is_complete or has_changed(reader, each) for each in reader.ancestors)


def _later_claims(written: Written, stages: Sequence[StageRecords]) -> list[Written]:
    return [later for other in stages for _, later in other.outputs.get(written.file.key, ()) if later.at > written.at]
