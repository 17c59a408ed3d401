"""Sends each message to all recipients. One that fails keeps it from none of the others."""

import logging
from collections.abc import Iterable

from tenacity import Retrying, stop_after_attempt, wait_exponential

from rankmedic.errors import RankmedicError, describe
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.notify.letter import Letter, Severity, letter_of
from rankmedic.outputs.notify.recipients import Recipients
from rankmedic.outputs.slack.poster import SlackPoster
from rankmedic.outputs.timing import Remark
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import redact

ATTEMPTS = 3
"""Apprise does not say whether a failure is transient, and a message that comes twice is better than none."""

log = logging.getLogger(__name__)


class Notifier:
    """Its methods return a sentence on who did not get the message and why, or None if all did."""

    def __init__(self, recipients: Recipients) -> None:
        self._timing, self._services = recipients.timing, recipients.services
        self.slack = SlackPoster(recipients.slack) if recipients.slack else None

    @property
    def names(self) -> list[str]:
        return [*(["Slack"] if self.slack else []), *(service.name for service in self._services)]

    def wants(self, report: Report) -> bool:
        return self.slack.wants(report) if self.slack else self._timing.wants(report)

    def send(self, report: Report, remark: Remark | None = None, folders: Iterable[Folder] = ()) -> str | None:
        """Send a summary, or a notice on a run that is still going. Slack's thread gets the logs in `folders`."""
        what = "the notice" if report.outcome is Outcome.RUNNING else "the summary"
        # A Slack bot finishes a message that it has begun, even if `when` would have left this report out.
        is_for_all = remark is not None or self._timing.wants(report)
        problems = self._send_letter(letter_of(report, remark), what) if self._services and is_for_all else []
        if self.slack and (error := self.slack.send(report, remark, folders)):
            problems.insert(0, f"Slack did not get {what}: {error}")
        return "; ".join(problems) or None

    def send_one_line(
        self, pipeline: str, what: str, link: str | None = None, problem: str | None = None, night: str | None = None
    ) -> None:
        """Tell of a run that has no journal to read. `what` follows the pipeline's name."""
        if error := self.send(one_line_report(pipeline, what, link, problem, night)):
            log.warning("%s", error)

    def test(self) -> str | None:
        text = "rankmedic can post here. This is a test."
        problems = self._send_letter(Letter(text, (), (), Severity.INFO), "the test")
        if self.slack and (error := self.slack.test()):
            problems.insert(0, f"Slack refused the test: {error}")
        return "; ".join(problems) or None

    def _send_letter(self, letter: Letter, what: str) -> list[str]:
        problems = []
        for service in self._services:
            try:
                Retrying(stop=stop_after_attempt(ATTEMPTS), wait=wait_exponential(), reraise=True)(service.send, letter)
            except Exception as error:
                reason = error if isinstance(error, RankmedicError) else RankmedicError(describe(error))
                problems.append(f"{service.name} did not get {what}: {str(reason)[:300].rstrip('.')}")
        return problems


def one_line_report(pipeline: str, what: str, link: str | None, problem: str | None, night: str | None) -> Report:
    return Report(
        name=redact(pipeline.rpartition("/")[2]),
        outcome=Outcome.STOPPED,
        stages=(),
        stopped_because=redact(what),
        warnings=(problem,) if problem else (),
        link=link,
        night=night,
    )
