"""A run: a chain of stages, healed in turn, with one report. It lasts over as many invocations as it takes."""

import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Self

from rankmedic.errors import LeaseError, RankmedicError, StorageError
from rankmedic.journal.lease import live_holders
from rankmedic.journal.store import Journal
from rankmedic.model.events import Closed, Decided, Event
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.archive import page_name, store_report
from rankmedic.storage.layout import read_markers
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.progress import Narrator
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.site import Site
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.text.redact import redact
from rankmedic.text.words import count, duration
from rankmedic.workloads.datatrove.load import Plan

PARENT_POLL_SECONDS = 5

log = logging.getLogger(__name__)


class Run:
    """Entering it takes the named stage's lease. That stage's journal also holds the run's identity and its summary."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.settings, self.name = settings, settings.name or plan.name
        self.sites = [Site(plan, stage, settings) for stage in plan.stages]
        self.id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self.resumed = False
        self._passed_over = plan.passed_over
        self.stop = StopRequest()
        self.error: RankmedicError | None = None
        self.link: str | None = None
        self.reported: Report | None = None
        narrator = Narrator(settings.policy.table_interval)
        self.event_listeners: list[Callable[[Site, Event], None]] = [narrator.on_event]
        self.tick_listeners: list[Callable[[Site], None]] = [narrator.on_tick]
        self._began = time.monotonic()

    @property
    def target(self) -> Site:
        return self.sites[-1]

    @property
    def journal(self) -> Journal:
        return self.target.open_journal(self.id)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def __enter__(self) -> Self:
        try:
            self.target.hold()
            self.survey()
            first = next((site for site in self.sites if site.to_do), None)
            # Until its parent is complete, a stage's input is not all there, and must not be pinned.
            ready = first if first and self._parent_is_complete(first) else None
            if ready:
                self._hold(ready)
                ready.pin()  # an input that cannot be listed is bad input too
            self._drop_inputs(ready)
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        try:
            if self.reported and (self.stop.reason is None or self.stop.reason.is_deliberate):
                self.journal.record(Closed(outcome=self.reported.outcome))
                self.journal.flush()
        except StorageError as failure:
            log.warning("The next invocation will take this run for unfinished: %s", failure)
        finally:
            self._release()

    def survey(self) -> None:
        """Read the folders, and take up the run that the last supervisor of these ranks did not close."""
        target = self.target
        target.read()
        last = target.ledger.latest_runs().get((target.stage.ranks[0], target.stage.ranks[-1]))
        if last and not target.ledger.runs[last].closed and not self.settings.drop_inputs:
            self.id, self.resumed = last, True
        for site in self.sites:
            if site is not target or not site.stage.executor.skip_completed:
                site.read(self.id)

    def begin(self) -> None:
        self.journal.flush()
        for site in self.sites:
            site.be_patient(lambda: self.stop.reason)
        for stage in self._passed_over:
            if len(read_markers(stage.folder, stage.world_size)) < stage.world_size:
                self.target.warn(
                    f"The file also runs the stage in {stage.folder.url}, which is incomplete and was not run. "
                    "If this one reads its output, name it in `depends`."
                )
        if self.resumed:
            log.info("Carrying on run %s, whose supervisor did not finish.", self.id)
        elif not any(site.to_do for site in self.sites):
            self.target.warn("Nothing ran: this logging_dir was already complete. Each night needs one of its own.")

    def launch(self, site: Site) -> StageLoop | None:
        """Start a stage, unless it has nothing to do or its parent is incomplete."""
        place = self.sites.index(site)
        if place and site.to_do and (reason := self._parent_blocks(self.sites[place - 1], site)):
            site.blocked = reason
            if site is self.target:
                self.journal.record(Decided(text=reason))
            log.error("%s: %s", site.folder.url, reason)
            return None
        if site.to_do or site.took_part(self.id):  # a supervisor may have died before it finished with the stage
            self._hold(site)
        if not site.to_do:
            return None
        log.info("%s: %s to run, of %s.", site.folder.url, count(len(site.to_do), "rank"), f"{site.stage.world_size:,}")
        return site.launch(self.id, partial(self._on_event, site), partial(self._keep_going, site))

    def finish(self, site: Site) -> None:
        reason = self.stop.reason
        try:
            if site.loop and reason:
                site.loop.stop(deliberate=reason.is_deliberate)
            site.end_engine()
            if site.lease and not site.blocked and not site.lease.lost:
                if site.markers and not site.to_do:
                    site.pin()  # to name the files that arrived since
                site.finish(self.id)
        finally:
            site.end_engine()
            if site is not self.target:
                site.release()

    def fail(self, error: RankmedicError) -> None:
        """The supervisor cannot go on. The report and the summary still say so."""
        if self.error is None and not (self.stop.reason and isinstance(error, StorageError)):
            self.error = error
        self.stop.ask(Stop.ERROR)

    def report(self, *, live: bool = False) -> Report:
        stages = tuple(site.view(self.id, live=live).report for site in self.sites)
        done = all(stage.is_done for stage in stages)
        outcome = Outcome.COMPLETE if done else Outcome.STOPPED if self.stop.reason else Outcome.INCOMPLETE
        report = Report(
            name=self.name,
            outcome=Outcome.RUNNING if live else outcome,
            stages=stages,
            warnings=(f"The supervisor could not go on: {self.error}",) if self.error else (),
            seconds=round(self.seconds, 1),
            command=self.settings.command,
            link=self.link,
        )
        if self.stop.reason and not done:
            report = replace(report, stopped_because=self.stop.reason.value)
        return self.settings.history.annotate(report) if self.settings.history else report

    def conclude(self) -> Report:
        """The final report, of which the journal keeps a copy and a page."""
        report, folder = self.report(), self.target.folder
        if self.target.lease and self.target.lease.lost:
            return report
        try:
            kept = replace(report, page=redact(f"{folder.url}/{page_name(self.id)}"))
            store_report(folder, self.id, kept, [site.view(self.id) for site in self.sites])
        except StorageError as error:
            log.warning("The journal has no copy of the report: %s", error)
            return report
        return kept

    def belongs_to(self, flow_run: str, link: str | None) -> None:
        self.target.flow_run, self.link = flow_run, link

    def _hold(self, site: Site) -> None:
        if site.lease is None:
            site.hold()
            site.read(self.id)  # what was read without the lease may be out of date

    def _parent_is_complete(self, site: Site) -> bool:
        place = self.sites.index(site)
        return not place or len(self.sites[place - 1].completed) == self.sites[place - 1].stage.world_size

    def _drop_inputs(self, ready: Site | None) -> None:
        for name in self.settings.drop_inputs:
            begun = [site for site in self.sites if site is ready or (site.lease and any(site.ledger.files.values()))]
            drops = [(site, drop) for site in begun if (drop := site.pin().drop(name, site.completed))]
            if not drops:
                raise RankmedicError(f"--drop-input {name}: no reader of the stage to run has such a file")
            for site, drop in drops:
                site.open_journal(self.id).record(drop)

    def _parent_blocks(self, parent: Site, site: Site) -> str | None:
        policy, size = self.settings.policy, parent.stage.world_size
        began = covered_at = time.monotonic()
        # Ranks of the parent that are other machines' are waited for while a live supervisor has them.
        while (missing := set(range(size)) - parent.completed) and missing.isdisjoint(parent.stage.ranks):
            now = time.monotonic()
            if any(each.first <= rank <= each.last for each in live_holders(parent.folder) for rank in missing):
                covered_at = now
            if now - covered_at >= policy.parent_grace or now - began >= policy.parent_timeout:
                break
            log.info("Waiting for other machines to finish %s of %s.", count(len(missing), "rank"), parent.folder.url)
            until = now + min(PARENT_POLL_SECONDS + (now - began) / 10, 60, policy.parent_grace)
            while time.monotonic() < until and self._keep_going(site):
                time.sleep(0.2)
            if self.stop.reason:
                break
            parent.read(self.id)
        if not missing or (getattr(site.stage.executor, "run_on_dependency_fail", False) and not parent.blocked):
            return None
        waited = time.monotonic() - began
        return (
            f"Not started, because {count(len(missing), 'rank')} of its parent {parent.folder.url} did not complete"
            + (f" in the {duration(waited)} that it waited." if waited >= 1 else ".")
        )

    def _on_event(self, site: Site, event: Event) -> None:
        for listener in self.event_listeners:
            listener(site, event)

    def _keep_going(self, site: Site) -> bool:
        for held in (site, self.target):
            if held.lease and held.lease.lost:
                self.fail(LeaseError(held.lease.lost))
        if 0 < self.settings.policy.run_timeout <= self.seconds:
            self.stop.ask(Stop.TIME_LIMIT)
        for listener in self.tick_listeners:
            listener(site)
        return self.stop.reason is None

    def _release(self) -> None:
        for site in self.sites:
            site.release()
