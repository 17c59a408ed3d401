"""One row of `rankmedic history`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto

from rankmedic.model.layout import REPORTS
from rankmedic.model.report import Report


class Standing(Enum):
    ENDED = auto()
    RUNNING = auto()
    NO_REPORT = auto()
    """Its supervisor died."""
    REFUSED = auto()
    """It could not start."""
    MISSING = auto()
    """The date has no run."""


@dataclass(frozen=True, slots=True)
class NightRecord:
    standing: Standing
    date: str | None
    logging_dir: str | None = None
    runs: tuple[str, ...] = ()
    reports: tuple[Report, ...] = ()
    """Both are of all the night's runs, the latest last."""

    @property
    def report(self) -> Report | None:
        """The report that gives the night's result, if it has one yet."""
        return self.reports[-1] if self.standing is Standing.ENDED else None

    @property
    def began(self) -> float | None:
        if not self.runs:
            return None
        return datetime.strptime(min(self.runs)[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC).timestamp()

    @property
    def seconds(self) -> float | None:
        """The time of all the night's runs together."""
        if not self.reports or self.standing is Standing.REFUSED:
            return None
        if self.reports[-1].run_seconds is not None:  # its `seconds` include the earlier runs
            return self.reports[-1].seconds
        return round(sum(each.seconds or 0 for each in self.reports), 1)

    @property
    def page(self) -> str | None:
        return f"{self.logging_dir}/{REPORTS}/{self.runs[-1]}.html" if self.report else None
