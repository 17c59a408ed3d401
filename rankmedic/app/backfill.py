"""A backfill: one run for each date, and one summary of them all."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from rankmedic.app.notices import Begun, Ending, Notice, RanksEnded, Reported
from rankmedic.app.order import Order
from rankmedic.errors import RankmedicError
from rankmedic.model.report import NightResult, Outcome, Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.supervision.stop import StopRequest

RunNight = Callable[[Order, Callable[[Notice], object]], AbstractContextManager[Ending]]

log = logging.getLogger(__name__)


def backfill(order: Order, run_night: RunNight, stop: StopRequest, tell: Callable[[Notice], object]) -> Ending:
    request, began = order.request, time.monotonic()
    results, reports, dates_by_folder = list[NightResult](), list[Report](), dict[str, str]()
    name, error = request.title, None

    def pass_on(notice: Notice) -> None:
        nonlocal name, error
        if isinstance(notice, Begun):
            name = notice.name
            if (first := dates_by_folder.setdefault(notice.logging_dir, str(day))) != str(day):
                error = RankmedicError(
                    f"{first} and {day} have the same logging folder, {notice.logging_dir}. Put {{scheduled_date}} "
                    "into the arguments, so that each night has its own."
                )
        if not isinstance(notice, RanksEnded | Reported):
            tell(notice)

    for day in request.days:
        if stop.reason or error:
            results.append(NightResult(str(day), Outcome.STOPPED, "Not started."))
            continue
        log.info("The night of %s.", day)
        variables = dict(os.environ)  # a script's own changes to them reach this process
        night = replace(request, scheduled_date=day, last_date=None, skips_if_complete=not request.redo)
        with run_night(replace(order, request=night, slack=None), pass_on) as ending:
            results.append(_result(str(day), replace(ending, report=None, error=error) if error else ending))
            reports += filter(None, [ending.report])
        os.environ.clear()
        os.environ.update(variables)
    tell(RanksEnded())
    report = _summary(order, name, results, reports, stop)
    tell(Reported(report := replace(report, seconds=round(time.monotonic() - began, 1))))
    if order.slack and order.slack.wants(report) and (unsent := Notifier(order.slack).send(report)):
        report = replace(report, warnings=(*report.warnings, f"Slack did not get the summary: {unsent}."))
    return Ending(report, error, stop.reason)


def _result(day: str, ending: Ending) -> NightResult:
    if ending.report:
        report = ending.report
        return NightResult(day, report.outcome, phrasing.headline(report).partition(": ")[2], report.page)
    if ending.error:
        return NightResult(day, Outcome.INCOMPLETE, f"Could not start: {ending.error}")
    return NightResult(day, Outcome.COMPLETE, "Was complete already.", is_skipped=True)


def _summary(
    order: Order, name: str, results: Sequence[NightResult], reports: Sequence[Report], stop: StopRequest
) -> Report:
    is_complete, orchestration = all(each.outcome is Outcome.COMPLETE for each in results), order.orchestration
    return Report(
        name=name,
        night=order.request.dates,
        nights=tuple(results),
        outcome=Outcome.COMPLETE if is_complete else Outcome.STOPPED if stop.reason else Outcome.INCOMPLETE,
        stopped_because=stop.reason.value if stop.reason and not is_complete else None,
        stages=tuple(stage for report in reports for stage in report.stages),
        warnings=tuple(f"{report.night}: {text}" for report in reports for text in report.warnings),
        command=None if orchestration.is_deployed else order.request.command(),
        link=orchestration.link,
        retry_link=orchestration.link if orchestration.is_deployed and not is_complete else None,
    ).with_alerts(alert for report in reports for alert in report.alerts)
