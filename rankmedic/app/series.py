"""Several nights under one command, with one summary of them all: a backfill, or `--catch-up`."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date

from rankmedic.app.notices import Begun, Ending, Notice, RanksEnded, Reported
from rankmedic.app.order import Order
from rankmedic.app.request import Request
from rankmedic.diagnosis.nights import CATCH_UP
from rankmedic.errors import RankmedicError
from rankmedic.journal.nights import Night, Nights
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.report import NightResult, Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.supervision.stop import StopRequest
from rankmedic.text.commands import with_option
from rankmedic.text.redact import MASK

RunNight = Callable[[Order, Callable[[Notice], object]], AbstractContextManager[Ending]]

log = logging.getLogger(__name__)


class Series:
    def __init__(self, order: Order, run_night: RunNight, stop: StopRequest, tell: Callable[[Notice], object]) -> None:
        self._order, self._run_night, self._stop, self._tell = order, run_night, stop, tell
        self._began, self._name = time.monotonic(), order.request.title
        self._results: dict[str, NightResult] = {}
        self._reports: dict[str, Report] = {}
        """Both by logging folder. A night that is run twice counts with its later result."""
        self._dates: dict[str, date] = {}
        self._folder = ""
        self._error: RankmedicError | None = None

    def run(self, read_log: Callable[[], Nights]) -> Ending:
        request = self._order.request
        nights = [replace(request, scheduled_date=day, last_date=None, catch_up=False) for day in request.days]
        goes_back = bool(request.redo or request.drop_inputs)
        nights = [
            replace(each, is_backfill=bool(request.last_date), skips_if_complete=not goes_back) for each in nights
        ]
        if not request.catch_up:
            for night in nights:
                self._run(replace(night, is_last_night=night is nights[-1]))
            return self._ending()
        plain = replace(nights[-1], redo=(), drop_inputs=(), is_backfill=False, skips_if_complete=False)
        for night in nights:  # a redo may put later nights out of date, so each waits for those before it
            if not (
                self._catch_up(read_log, plain, until=night.day) and self._run(replace(night, is_last_night=False))
            ):
                return self._ending()
        self._catch_up(read_log, plain)
        return self._ending()

    def _catch_up(self, read_log: Callable[[], Nights], tonight: Request, until: date | None = None) -> bool:
        """Run the nights that are behind and come before that of `until`. Return whether all of them succeeded."""
        done: set[str] = set()
        while night := _first_behind(read_log(), until):
            request = None if night.id in done else _request_for(night, tonight)
            if request is None:
                way = f"Run `{night.latest.command}`" if night.latest.command else "Run it as it was first run"
                if night.id in done:  # as when the script takes its date from a variable
                    way = f"The same arguments led to {self._folder}. Run that night as it was first run"
                self._error = RankmedicError(f"this command cannot bring {night.name} up to date. {way}.")
                return False
            done.add(night.id)
            if not self._run(request):
                return False
        return True

    def _run(self, request: Request) -> bool:
        """Return whether the night is complete."""
        day = self._folder = str(request.day)
        if self._stop.reason or self._error:
            self._results[day] = NightResult(day, Outcome.STOPPED, "Not started.")
            return False
        log.info("The night of %s.", day)
        variables = dict(os.environ)  # a script's own changes to them reach this process
        order = replace(self._order, request=request, recipients=None)
        with self._run_night(order, lambda notice: self._pass_on(notice, request)) as ending:
            result = _result(day, Ending(None, self._error) if self._error else ending)
            key = day if self._error else self._folder
            self._results[key] = result
            if ending.report:
                self._reports[key] = ending.report
        os.environ.clear()
        os.environ.update(variables)
        return result.outcome is Outcome.COMPLETE

    def _pass_on(self, notice: Notice, request: Request) -> None:
        if isinstance(notice, Begun):
            self._name, self._folder = notice.name, notice.logging_dir
            first = self._dates.setdefault(notice.logging_dir, request.day)
            if request.is_backfill and first != request.day:
                self._error = RankmedicError(
                    f"{first} and {request.day} have the same logging folder, {notice.logging_dir}. Put "
                    "{scheduled_date} into the arguments, so that each night has its own."
                )
        if not isinstance(notice, RanksEnded | Reported):
            self._tell(notice)

    def _ending(self) -> Ending:
        self._tell(RanksEnded())
        report, recipients = self._summary(), self._order.recipients
        self._tell(Reported(report))
        if recipients and recipients.timing.wants(report) and (unsent := Notifier(recipients).send(report)):
            report = replace(report, warnings=(*report.warnings, f"{unsent}."))
        return Ending(report, self._error, self._stop.reason)

    def _summary(self) -> Report:
        request, orchestration, reason = self._order.request, self._order.orchestration, self._stop.reason
        reports = list(self._reports.values())
        is_complete = not self._error and all(each.outcome is Outcome.COMPLETE for each in self._results.values())
        alerts = [alert for report in reports for alert in report.alerts if alert.kind is not AlertKind.NIGHT_OPEN]
        alerts += [alert for report in reports[-1:] for alert in report.alerts if alert.kind is AlertKind.NIGHT_OPEN]
        return Report(
            name=self._name,
            night=request.dates,
            nights=tuple(self._results.values()),
            outcome=Outcome.COMPLETE if is_complete else Outcome.STOPPED if reason else Outcome.INCOMPLETE,
            stopped_because=reason.value if reason and not is_complete else None,
            stages=tuple(stage for report in reports for stage in report.stages),
            warnings=tuple(f"{report.night}: {text}" for report in reports for text in report.warnings),
            seconds=round(time.monotonic() - self._began, 1),
            command=None if orchestration.is_deployed or self._error else self._command(alerts),
            link=orchestration.link,
            retry_link=orchestration.link if orchestration.is_deployed and not is_complete else None,
        ).with_alerts(alerts)

    def _command(self, alerts: Sequence[Alert]) -> str | None:
        """A catch-up ends at the first night that fails, so it goes on with what that night needs."""
        request = self._order.request
        failed = [report for report in self._reports.values() if not report.ok and report.command]
        command = failed[-1].command if request.catch_up and failed and not request.last_date else request.command()
        is_behind = request.catch_up or any(CATCH_UP in alert.options for alert in alerts)
        return with_option(command, CATCH_UP) if command and is_behind else command


def _first_behind(nights: Nights, until: date | None) -> Night | None:
    behind = {night.id for night in nights.behind()}
    for night in nights.in_order():
        if night.latest.date == str(until):
            return None
        if night.id in behind:
            return night
    return None


def _request_for(night: Night, tonight: Request) -> Request | None:
    """Return tonight's request with another night's date and arguments, or None if that would not be that night.

    The log never says what to execute, and holds no secret. An argument that it has redacted is taken from tonight's.
    """
    known = night.latest.arguments
    if known is None or os.path.basename(known.pipeline) != os.path.basename(tonight.arguments().pipeline):
        return None
    try:
        dated = replace(tonight, scheduled_date=date.fromisoformat(str(night.latest.date)))
        args = tuple(dated.filled_args[place] if MASK in word else word for place, word in enumerate(known.args))
        params = {name: tonight.params[name] if MASK in text else text for name, text in known.params.items()}
    except (LookupError, ValueError):
        return None
    # The logging folders remember their own --output-dir.
    return replace(dated, args=args, params=params, ranks=None, output_dirs=(), wait_for=(), is_last_night=False)


def _result(day: str, ending: Ending) -> NightResult:
    if ending.report:
        report = ending.report
        return NightResult(day, report.outcome, phrasing.headline(report).partition(": ")[2], report.page)
    if ending.error:
        return NightResult(day, Outcome.INCOMPLETE, f"Could not start: {ending.error}")
    return NightResult(day, Outcome.COMPLETE, "Was complete already.", is_skipped=True)
