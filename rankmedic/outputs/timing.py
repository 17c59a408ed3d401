"""Which reports are sent, and when a run that is still going gets a notice. It is the same for every notifier."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from rankmedic.errors import RankmedicError
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.lateness import late_from


class When(StrEnum):
    ALWAYS = "always"
    TROUBLE = "trouble"
    """Anything but a clean night: a failure, a recovery, a warning or an alert."""
    FAILURE = "failure"


@dataclass(frozen=True, kw_only=True)
class Timing:
    when: When = When.ALWAYS
    late_after: str | None = None
    late_at: str | None = None

    def __post_init__(self) -> None:
        late_from(0, self.late_after, self.late_at)  # so that a wrong value is refused at the start

    def wants(self, report: Report) -> bool:
        if self.when is When.ALWAYS or report.follows_a_bad_night or report.follows_a_bad_run:
            return True
        if self.when is When.TROUBLE:
            return not is_clean(report)
        return not report.ok


def timing_from(environment: Mapping[str, str] = os.environ) -> Timing:
    when = environment.get("SLACK_WHEN", "").strip().lower() or When.ALWAYS
    if when not in tuple(When):
        raise RankmedicError(f"SLACK_WHEN must be one of {', '.join(When)}, not {when!r}")
    return Timing(
        when=When(when),
        late_after=environment.get("SLACK_LATE_AFTER", "").strip() or None,
        late_at=environment.get("SLACK_LATE_AT", "").strip() or None,
    )


@dataclass(frozen=True, slots=True)
class Remark:
    """Text that a message adds to the report's headline."""

    text: str
    notifies: bool = False
    """True for a notice on a run that is still going."""
    must_act: bool = False


def is_clean(report: Report) -> bool:
    if not report.ok or report.warnings or report.alerts:
        return False
    return not any(stage.recovered or stage.warnings or stage.moved for stage in report.stages)


def must_act(report: Report, remark: Remark | None) -> bool:
    has_failed = report.outcome in (Outcome.INCOMPLETE, Outcome.STOPPED) and not report.did_what_was_asked
    return has_failed or bool(remark and remark.must_act)
