"""Diagnoses all logging folders under a URL."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rankmedic.audit.check import Audit, Findings
from rankmedic.audit.plans import link
from rankmedic.diagnosis.reader import StageReader
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import StorageError
from rankmedic.journal.plan import planned_folders
from rankmedic.model.report import Outcome, Report
from rankmedic.storage.discover import find_stages
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import check_reachable
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact
from rankmedic.verdicts.spec.model import Spec

PATIENCE_SECONDS = 10


def open_stages(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Folder, list[Folder]]:
    """Return the folder at `url`, and the logging folders that it is, holds or matches."""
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
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._readers: dict[str, StageReader] = {}
        self._lookup = FileLookup(self.folders[0], options=self.storage_options)
        self._audited: dict[str, tuple[object, Findings]] = {}

    def read(self) -> tuple[Report, list[StageView]]:
        """Read and audit the folders. The other stages of their runs are shown too, unless all is well with the run."""
        views, errors = self._read_all(self.folders)
        if not views:
            raise errors[0]
        asked, plans = list(views), {url: self._plan_of(url) for url in views}
        siblings = {f.url: f for plan in plans.values() for f in plan.values() if f.url not in views}
        views |= self._read_all(list(siblings.values()))[0]
        findings = self._audit(views)

        def is_well(url: str) -> bool:
            return views[url].report.is_done and not findings[url].is_wrong

        shown: dict[str, None] = {}
        for url in asked:
            members = [folder.url for folder in plans[url].values() if folder.url in views]
            shown |= dict.fromkeys([url] if all(map(is_well, members)) else members)
        result = [replace(views[url], report=findings[url].add_to(views[url].report)) for url in shown]
        stages, outcome = tuple(view.report for view in result), Outcome.INCOMPLETE
        if not errors and all(stage.is_done for stage in stages):
            outcome = Outcome.COMPLETE
        elif any(stage.running or stage.waiting for stage in stages):
            outcome = Outcome.RUNNING
        name = redact("/".join(self.root.root.split("/")[-2:]))
        warnings = tuple(f"A stage is left out: {error}" for error in errors)
        journalled = (alert for view in result for run in view.runs for alert in view.ledger.runs[run].alerts)
        alerts = [*(alert for url in shown for alert in findings[url].alerts), *journalled]
        return Report(name=name, outcome=outcome, stages=stages, warnings=warnings).with_alerts(alerts), result

    @property
    def all_folders(self) -> list[Folder]:
        """The folders that were named, and the other stages of their runs."""
        return [reader.folder for reader in self._readers.values()]

    def _read_all(self, folders: list[Folder]) -> tuple[dict[str, StageView], list[StorageError]]:
        results = list(zip(folders, concurrently(self._read_or_explain, folders, width=4), strict=True))
        views = {folder.url: result for folder, result in results if isinstance(result, StageView)}
        return views, [result for _, result in results if isinstance(result, StorageError)]

    def _read_or_explain(self, folder: Folder) -> StageView | StorageError:
        try:
            if folder.url not in self._readers:
                self._readers[folder.url] = StageReader(folder, self.spec, self.slurm_logs, in_detail=self.in_detail)
            return self._readers[folder.url].read()
        except StorageError as error:
            return error

    def _plan_of(self, url: str) -> dict[int, Folder]:
        reader = self._readers[url]
        return planned_folders(reader.folder, reader.plan, self._lookup) if reader.plan else {}

    def _audit(self, views: Mapping[str, StageView]) -> dict[str, Findings]:
        records = {url: self._readers[url].records(view) for url, view in views.items()}
        for url in views:
            if plan := self._readers[url].plan:
                link(plan, {place: records[f.url] for place, f in self._plan_of(url).items() if f.url in records})
        audit, findings = Audit(list(records.values()), self._lookup), {}
        for url, stage in records.items():
            # A stage that is under way is audited by its supervisor at its end, and `watch` must not repeat the work.
            is_under_way = self._readers[url].is_supervised_now
            if is_under_way or not (stage.ledger.runs or stage.ancestors):
                findings[url] = Findings()
                continue
            state = (len(stage.completed), dict(stage.ledger.written))
            if self._audited.get(url, (None,))[0] != state:
                self._audited[url] = state, audit.check(stage)
            findings[url] = self._audited[url][1]
        return findings
