"""Counts jobs and their errors."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rankmedic.analysis.condor.clock import text_of
from rankmedic.analysis.condor.kinds import ADVICE, Kind
from rankmedic.analysis.condor.model import Error, Job, JobOutcome, Owner
from rankmedic.analysis.intervals import wilson

TOP_HOSTS = 3


@dataclass(slots=True)
class KindCount:
    """Counts one kind of error. A job that is evicted a hundred times and then finishes is one recovery."""

    kind: Kind
    owner: Owner
    example_job: str
    example: Error
    errors: int = 0
    recovered: int = 0
    fatal: int = 0
    pending: int = 0
    hosts: Counter[str] = field(default_factory=Counter)

    @property
    def jobs(self) -> int:
        return self.decided + self.pending

    @property
    def decided(self) -> int:
        return self.recovered + self.fatal

    @property
    def always_fatal(self) -> bool:
        return self.fatal > 0 and self.recovered == 0

    def to_dict(self) -> dict[str, Any]:
        low, high = wilson(self.recovered, self.decided)
        return {
            "kind": self.kind,
            "owner": self.owner,
            "errors": self.errors,
            "jobs": self.jobs,
            "recovered": self.recovered,
            "fatal": self.fatal,
            "pending": self.pending,
            "recovery": self.recovered / self.decided if self.decided else None,
            "low": low,
            "high": high,
            "always_fatal": self.always_fatal,
            "hosts": dict(self.hosts.most_common(TOP_HOSTS)),
            "example": {"job": self.example_job, "detail": self.example.detail},
            "advice": ADVICE[self.kind],
        }


class Summary:
    def __init__(self, owners: Collection[Owner] = ()) -> None:
        """Counts only the errors of `owners`, if there are any. Rates are still shares of all the jobs."""
        self.owners = owners
        self.outcomes: Counter[JobOutcome] = Counter()
        self.last_states: Counter[str] = Counter()
        self.with_errors = self.began_before_log = 0
        self.left_out: Counter[Owner] = Counter()
        self._kinds: dict[tuple[Kind, Owner], KindCount] = {}

    def count(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Passes on the jobs that the filter keeps, counting as it goes, so that they are never all in memory."""
        for job in jobs:
            self.outcomes[job.outcome] += 1
            self.began_before_log += job.began_before_log
            if job.outcome is JobOutcome.UNFINISHED:
                self.last_states[job.states[-1]] += 1
            if self.owners:
                self.left_out.update(error.owner for error in job.errors if error.owner not in self.owners)
                job = replace(job, errors=tuple(error for error in job.errors if error.owner in self.owners))
            if job.errors:
                self._count_errors(job)
            if job.errors or not self.owners:
                yield job

    def _count_errors(self, job: Job) -> None:
        self.with_errors += 1
        seen = set()
        for error in job.errors:
            key = error.kind, error.owner
            kind = self._kinds.get(key) or self._kinds.setdefault(key, KindCount(*key, job.id, error))
            kind.errors += 1
            if error.host:
                kind.hosts[error.host] += 1
            if key in seen:
                continue
            seen.add(key)
            if job.pending:
                kind.pending += 1
            elif not error.fatal:
                kind.recovered += 1
            else:
                if not kind.fatal:
                    kind.example_job, kind.example = job.id, error
                kind.fatal += 1

    @property
    def jobs(self) -> int:
        return self.outcomes.total()

    @property
    def kinds(self) -> list[KindCount]:
        """Lists the kinds of error, first those that cost the most jobs."""
        return sorted(self._kinds.values(), key=lambda kind: (-kind.fatal, -kind.jobs, kind.kind, kind.owner))

    def to_dict(self) -> dict[str, Any]:
        return {
            "kinds": [kind.to_dict() for kind in self.kinds],
            "total": self.jobs,
            "outcomes": {outcome: self.outcomes[outcome] for outcome in JobOutcome},
            "with_errors": self.with_errors,
            "error_rate": self.with_errors / self.jobs if self.jobs else None,
        }


def job_dict(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "outcome": job.outcome,
        "states": job.states,
        "errors": [error._asdict() | {"time": text_of(error.time)} for error in job.errors],
        "pending": job.pending,
        "began_before_log": job.began_before_log,
    }
