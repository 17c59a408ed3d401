"""The diagnosis of all logging folders under a URL."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.diagnosis.reader import StageReader
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import StorageError
from rankmedic.model.report import Outcome, Report
from rankmedic.storage.discover import find_stages
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import check_reachable
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact
from rankmedic.verdicts.spec.model import Spec

PATIENCE_SECONDS = 10


def open_stages(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Folder, list[Folder]]:
    """The folder at `url`, and the logging folders that it is, holds or matches."""
    folder = Folder.open(url, storage_options)
    check_reachable(folder)
    patience = 0 if folder.is_local else PATIENCE_SECONDS
    return folder, [replace(stage, patience=patience) for stage in find_stages(folder)]


@dataclass
class Diagnosis:
    root: Folder
    folders: list[Folder]
    spec: Spec
    slurm_logs: str | None = None
    in_detail: bool = False

    def __post_init__(self) -> None:
        self._readers: dict[str, StageReader] = {}

    def read(self) -> tuple[Report, list[StageView]]:
        results = list(concurrently(self._read_or_explain, self.folders, width=4))
        views = [result for result in results if isinstance(result, StageView)]
        errors = [result for result in results if isinstance(result, StorageError)]
        if not views:
            raise errors[0]
        stages, outcome = tuple(view.report for view in views), Outcome.INCOMPLETE
        if not errors and all(stage.is_done for stage in stages):
            outcome = Outcome.COMPLETE
        elif any(stage.running or stage.waiting for stage in stages):
            outcome = Outcome.RUNNING
        name = redact("/".join(self.root.root.split("/")[-2:]))
        warnings = tuple(f"A stage is left out: {error}" for error in errors)
        return Report(name=name, outcome=outcome, stages=stages, warnings=warnings), views

    def _read_or_explain(self, folder: Folder) -> StageView | StorageError:
        try:
            if folder.root not in self._readers:
                self._readers[folder.root] = StageReader(folder, self.spec, self.slurm_logs, in_detail=self.in_detail)
            return self._readers[folder.root].read()
        except StorageError as error:
            return error
