"""Diagnoses all logging folders under a URL."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rankmedic.audit.check import Audit, Findings
from rankmedic.audit.inventory import Inventory
from rankmedic.audit.plans import link
from rankmedic.diagnosis.commands import with_command, with_leave_out, with_replay, without_echo
from rankmedic.diagnosis.nights import IndexCheck
from rankmedic.diagnosis.reader import StageReader
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import StorageError
from rankmedic.journal.plan import ScriptState, StoredPlan, latest_plan
from rankmedic.model.report import Outcome, Report
from rankmedic.storage.discover import find_stages, stages_just_below
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import check_reachable
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.words import some
from rankmedic.verdicts.spec.model import Spec

PATIENCE_SECONDS = 10
_SCRIPT_CUT_SHORT = "The script was not run to its end, so it may have later stages. The same command resumes it."
_SUPERVISOR_GONE = (
    "The supervisor ended before the run did. It was killed, or its machine was lost. The same command resumes the run."
)
_SEVERAL_RUNS = "These stages belong to several runs. Diagnose one of them to get the command that resumes it."


def _commands_of(view: StageView) -> dict[str, str | None]:
    """Return the commands that resume the stage's latest runs, each with the one that replays a document."""
    opened = (view.ledger.runs[run].opened for run in view.runs)
    return {printable(o.command): o.replay_command and printable(o.replay_command) for o in opened if o.command}


def open_stages(
    url: str, storage_options: Mapping[str, Any] | None = None, *, nested: bool = False
) -> tuple[Folder, list[Folder]]:
    """Return the folder at `url`, and the logging folders that it is, holds or matches, as `find_stages` does."""
    folder = Folder.open(url, storage_options)
    check_reachable(folder)
    patience = 0 if folder.is_local else PATIENCE_SECONDS
    return folder, [replace(stage, patience=patience) for stage in find_stages(folder, nested=nested)]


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
        self._plans: dict[str, tuple[StoredPlan | None, dict[int, Folder]]] = {}
        self.inventories: dict[str, Inventory] = {}
        """Of the stages that were audited, by the logging folder as the report gives it."""
        self._audited: dict[str, tuple[object, Findings]] = {}

    def read(self) -> tuple[Report, list[StageView]]:
        """Read and audit the folders. The other stages of their runs are shown too, unless all is well with the run."""
        views, errors = self._read_all(self.folders)
        if not views:
            raise errors[0]
        asked, self._plans = list(views), {}
        plans = {url: self._plan_of(url)[1] for url in views}
        siblings = {f.url: f for plan in plans.values() for f in plan.values() if f.url not in views}
        views |= self._read_all(list(siblings.values()))[0]
        findings = self._audit(views)
        scripts = {url: found for url in asked if (found := self._unfinished_script(url))}

        def is_well(url: str) -> bool:
            return views[url].report.is_done and not findings[url].is_wrong and url not in scripts

        def members(url: str) -> list[str]:
            return [folder.url for folder in plans[url].values() if folder.url in views] or [url]

        def order_of_running(url: str) -> tuple[float, int]:
            run = members(url)
            return min(self._readers[each].began for each in run), run.index(url) if url in run else 0

        shown: dict[str, None] = {}
        for url in sorted(asked, key=order_of_running):
            shown |= dict.fromkeys([url] if all(map(is_well, members(url))) else members(url))
        result = [self._with_findings(url, views[url], findings[url]) for url in shown]
        stages, outcome = tuple(view.report for view in result), Outcome.INCOMPLETE
        if not (errors or scripts) and all(stage.is_done for stage in stages):
            outcome = Outcome.COMPLETE
        elif any(stage.running or stage.waiting for stage in stages) or any(live for _, live in scripts.values()):
            outcome = Outcome.RUNNING
        name = redact("/".join(self.root.root.split("/")[-2:]))
        commands = {command for view in result for command in _commands_of(view)}
        ended = [state for state, is_live in scripts.values() if not is_live]
        warnings = (
            *(f"A stage is left out: {error}" for error in errors),
            *[_SUPERVISOR_GONE] * any(map(self._was_abandoned, result)),
            *dict.fromkeys(state.problem or _SCRIPT_CUT_SHORT for state in ended),
            *self._unread_stages(views.keys()),
        )
        script_error = next((state.problem for state in ended if state.is_own_error), None)
        journalled = (alert for view in result for run in view.runs for alert in view.ledger.runs[run].alerts)
        alerts = [*(alert for url in shown for alert in findings[url].alerts), *journalled]
        report = Report(name=name, outcome=outcome, stages=stages, warnings=warnings, script_error=script_error)
        dates = {view.ledger.runs[run].opened.night for view in result for run in view.runs}
        report = replace(report.with_alerts(alerts), night=dates.pop() if len(dates) == 1 else None)
        is_running = report.outcome is Outcome.RUNNING
        if len(commands) > 1 and report.outcome is Outcome.INCOMPLETE:
            report = replace(report, warnings=(*warnings, _SEVERAL_RUNS))
        return with_command(
            without_echo(report), commands.pop() if len(commands) == 1 and not is_running else None
        ), result

    @property
    def all_folders(self) -> list[Folder]:
        """The folders that were named, and the other stages of their runs."""
        return [reader.folder for reader in self._readers.values()]

    @cached_property
    def _nested(self) -> list[Folder]:
        is_one_stage = [folder.url for folder in self.folders] == [self.root.url]
        return stages_just_below(self.root) if is_one_stage else []

    def _unread_stages(self, read: Set[str]) -> Iterator[str]:
        if others := [redact(folder.url) for folder in self._nested if folder.url not in read]:
            yield (
                f"This logging folder holds others, which this report leaves out: {some(others, 3)}. "
                f"To diagnose them, name '{redact(self.root.url)}/*'."
            )

    def _with_findings(self, url: str, view: StageView, findings: Findings) -> StageView:
        plan, report = self._plan_of(url)[0], findings.add_to(view.report)
        for command, replay in _commands_of(view).items():
            (report,) = with_leave_out([report], command)
            report = with_replay(report, replay, plan.own + 1 if plan and plan.stages[1:] else None)
        return replace(view, report=report)

    def _was_abandoned(self, view: StageView) -> bool:
        is_open = any(not view.ledger.runs[run].closed for run in view.runs)
        is_watched = any(reader.is_supervised_now for reader in self._readers.values())
        return is_open and not (is_watched or view.report.is_done or view.report.running)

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

    def _plan_of(self, url: str) -> tuple[StoredPlan | None, dict[int, Folder]]:
        if url not in self._plans:
            reader = self._readers[url]
            self._plans[url] = (reader.plan and latest_plan(reader.folder, self._lookup)) or (None, {})
        return self._plans[url]

    def _unfinished_script(self, url: str) -> tuple[ScriptState, bool] | None:
        """Return the state of the stage's script, and whether it is still running."""
        plan, folders = self._plan_of(url)
        if not (plan and plan.script) or plan.script.is_finished:
            return None
        home = self._readers.get(folders[plan.script.home].url) if plan.script.home in folders else None
        return plan.script, bool(home and home.is_supervised_now and not plan.script.has_ended)

    def _audit(self, views: Mapping[str, StageView]) -> dict[str, Findings]:
        records = {url: self._readers[url].records(view) for url, view in views.items()}
        for url in views:
            plan, folders = self._plan_of(url)
            if plan:
                link(plan, {place: records[f.url] for place, f in folders.items() if f.url in records}, [plan.own])
        audit, findings = Audit(list(records.values()), self._lookup), {}
        index_check = IndexCheck(self._lookup)
        for url, stage in records.items():
            # A stage that is under way is audited by its supervisor at its end, and `watch` must not repeat the work.
            is_under_way = self._readers[url].is_supervised_now and not stage.ledger.published.version
            if is_under_way or not (stage.ledger.runs or stage.ledger.damaged or stage.ancestors):
                findings[url] = Findings()
                continue
            state = (len(stage.completed), dict(stage.ledger.written))
            if self._audited.get(url, (None,))[0] != state:
                findings[url], inventory = audit.examine(stage)
                if alert := index_check.alert_for(stage):
                    findings[url] = replace(findings[url], alerts=(alert, *findings[url].alerts))
                self._audited[url] = state, findings[url]
                self.inventories |= {redact(url): inventory} if inventory else {}
            findings[url] = self._audited[url][1]
        return findings
