"""Decides whether a file of a stage may be gone or changed, given what the other stages do with it."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from rankmedic.audit.records import StageRecords
from rankmedic.model.receipts import Role, Written
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import identity


@dataclass(frozen=True, slots=True)
class InputUse:
    pinned_folders: tuple[str, ...]
    """The folders in which the stage reads only its pinned files, each with a closing slash."""
    pinned: Set[str]
    """The keys of its pinned files."""
    read: Set[str]
    """The keys of the files that its completed ranks have read."""


def taken_at(stage: StageRecords, written: Written) -> float | None:
    """Return when a script or a command took the file. What a rank has written again since does not count."""
    if not stage.ledger.taken:
        return None
    for key in (written.file.key, identity(written.file.folder)):
        at = stage.ledger.taken.get(key, -1)
        if at >= written.at:
            return at
    return None


class Successors:
    """The other stages of a run that may read, replace or remove one stage's output."""

    def __init__(
        self,
        stage: StageRecords,
        stages: Sequence[StageRecords],
        lookup: FileLookup,
        use_of: Callable[[StageRecords], InputUse],
    ) -> None:
        self._stage = stage
        self._lookup = lookup
        self._use_of = use_of
        self._others = [other for other in stages if other is not stage and other not in stage.ancestors]
        self._same_folder = [
            other for other in stage.run_stages if other is not stage and other.output_folders & stage.output_folders
        ]

    def have_replaced(self, written: Written) -> bool:
        """Say whether another stage of the run has written its own documents over the file, whatever their size."""
        if written.role not in (Role.DRAFT, Role.STEP):
            return False
        return any(later.appended_to is None for later in _later_claims(written, self._same_folder))

    def have_read(self, written: Written) -> bool:
        key = written.file.key
        url = self._lookup.real_url(written.file.folder) or ""
        return bool(taken_at(self._stage, written)) or any(self._reads(other, key, url) for other in self._others)

    def can_do_without(self, written: Written, *, is_gone: bool) -> bool:
        """Say whether the run can do without the file as it was written."""
        key = written.file.key
        url = self._lookup.real_url(written.file.folder) or ""
        readers = [other for other in self._others if self._reads(other, key, url)]
        rewriters = [other for other in self._others if self._rewrites_folder(other, url)]
        planned_readers = [reader for reader in readers if self._is_planned_reader(reader, rewriters)]
        waiting = [reader for reader in planned_readers if not self._is_done_with(reader, key)]
        if taken := taken_at(self._stage, written):
            # What was taken before a reader started was never meant for it.
            return not any(written.at < start < taken for reader in waiting for start in reader.ledger.starts)
        if waiting:
            return False
        if _later_claims(written, self._others) or (rewriters and planned_readers):
            return True
        # Without `depends`, only a receipt shows that a stage read the folder after the file was written.
        was_used = bool(planned_readers) or any(self._has_consumed(reader, key) for reader in readers)
        return is_gone and was_used

    def _rewrites_folder(self, other: StageRecords, url: str) -> bool:
        return self._stage in other.ancestors and other.shares_output(self._stage, url)

    def _is_planned_reader(self, reader: StageRecords, rewriters: Sequence[StageRecords]) -> bool:
        """A stage that follows a later writer of the same folder reads that writer's files, and not this stage's."""
        return self._stage in reader.ancestors and not any(writer in reader.ancestors for writer in rewriters)

    def _has_consumed(self, reader: StageRecords, key: str) -> bool:
        return reader.is_complete and (key in self._use_of(reader).read or key in reader.removed)

    def _reads(self, other: StageRecords, key: str, url: str) -> bool:
        if key in other.removed or (other.checked.named_files and key in self._use_of(other).read):
            return True
        if not other.reads_from(url):
            return False
        use = self._use_of(other)
        return key in use.pinned or not f"{url}/".startswith(use.pinned_folders)

    def _is_done_with(self, reader: StageRecords, key: str) -> bool:
        """Ranks that must run again are reopened before they do, and the earlier stages are then checked again."""
        return reader.is_complete or key in self._use_of(reader).read


def _later_claims(written: Written, stages: Sequence[StageRecords]) -> list[Written]:
    found = []
    for stage in stages:
        for _, other in stage.outputs.get(written.file.key, ()):
            if other.at > written.at:
                found.append(other)
    return found
