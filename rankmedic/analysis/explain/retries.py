"""Uses all attempts, retries included, to find black holes and to tell a bad host from bad work."""

from collections import defaultdict
from collections.abc import Iterator
from math import log

import numpy as np

from rankmedic.analysis.explain.columns import Column, Ints, Mask
from rankmedic.analysis.explain.records import BlackHole, BlamedHost, BlamedWork
from rankmedic.analysis.explain.significance import log_p
from rankmedic.analysis.explain.table import TypedTable

HOST_RISK = 0.025
HOLE_FAILURE_RATE = 0.75
HOLE_SPEED = 0.25
"""A black hole fails most of its jobs, in this share of the time that a success takes."""


class RetryAnalysis:
    def __init__(self, table: TypedTable) -> None:
        self._table = table
        self._size = len(table.host.values) + 1
        placed = table.hosts > 0
        self._failures = self._once_a_host(placed & table.failed)
        self._successes = self._once_a_host(placed & ~table.failed)
        self._recovered = np.isin(table.jobs, table.jobs[~table.failed])

    def black_holes(self) -> Iterator[BlackHole]:
        table = self._table
        # A job that fails everywhere says nothing of its hosts, unless no other job ever succeeds on them.
        jobs, hosts = np.unique(table.jobs[self._failures & self._on_working_hosts()], return_counts=True)
        failures = self._failures & (self._recovered | ~np.isin(table.jobs, jobs[hosts > 1]))
        timed = ~np.isnan(table.seconds)
        usual = table.seconds[~table.failed & timed]
        if not len(usual):
            return
        usual_seconds = float(np.median(usual))
        for host, failed, total in self._outliers(failures):
            if failed >= max(3, HOLE_FAILURE_RATE * total):
                own = table.seconds[failures & timed & (table.hosts == host)]
                if len(own) and np.median(own) < HOLE_SPEED * usual_seconds:
                    yield BlackHole(table.host.label(host), failed, total, float(np.median(own)), usual_seconds)

    def blamed_hosts(self) -> Iterator[BlamedHost]:
        """Finds the hosts that lose more jobs than the others do, counting only jobs that then succeed elsewhere."""
        table = self._table
        passed_there = np.isin(self._visits(), self._visits()[self._successes])
        moved = self._failures & np.isin(table.jobs, table.jobs[self._successes]) & ~passed_there
        for host, failed, total in self._outliers(moved):
            yield BlamedHost(table.host.label(host), failed, total - failed)

    def blamed_files(self) -> list[BlamedWork]:
        file = self._table.file
        if not self._table.job.values:
            return []  # among thousands of unrelated jobs, some two that share a file will fail by chance
        return self._blamed(file, ~np.isin(file.codes, file.codes[~self._table.failed]))

    def blamed_jobs(self, files: list[BlamedWork]) -> list[BlamedWork]:
        """Finds the jobs that fail everywhere, unless a blamed file accounts for them."""
        table, names = self._table, {work.name for work in files}
        suspects = np.unique(table.file.codes[self._failures & ~self._recovered]) if files else ()
        codes = [code for code in suspects if code and table.file.label(code) in names]
        return self._blamed(table.job, ~np.isin(table.jobs, table.jobs[np.isin(table.file.codes, codes)]))

    def _blamed(self, work: Column, rows: Mask) -> list[BlamedWork]:
        """Finds the work that failed on several working hosts. Failing where nothing succeeds is no fault of it."""
        table = self._table
        rows = rows & table.failed & ~self._recovered & self._on_working_hosts() & (work.codes > 0)
        hosts: dict[int, set[int]] = defaultdict(set)
        for code, host in zip(work.codes[rows].tolist(), table.hosts[rows].tolist(), strict=True):
            hosts[code].add(host)
        blamed = sorted((code for code in hosts if len(hosts[code]) > 1), key=lambda code: (-len(hosts[code]), code))
        labels = {host: table.host.label(host) for host in {host for code in blamed for host in hosts[code]}}
        return [BlamedWork(work.label(code), tuple(labels[host] for host in sorted(hosts[code]))) for code in blamed]

    def _on_working_hosts(self) -> Mask:
        """Marks the rows on hosts that have successes, and that are not far worse than the rest."""
        working = self._tally(self._successes) > 0
        for host, failed, total in self._outliers(self._failures):
            working[host] &= failed < total / 2
        return working[self._table.hosts]

    def _outliers(self, failures: Mask) -> list[tuple[int, int, int]]:
        """Lists the hosts with more of these failures than chance allows, worst first, with failures and jobs."""
        failed = self._tally(failures)
        total = failed + self._tally(self._successes)
        overall, bar = (int(failed.sum()), int(total.sum())), log(HOST_RISK / max(1, int(np.count_nonzero(total))))
        found = [(int(host), int(failed[host]), int(total[host])) for host in np.flatnonzero(failed > 1)]
        return sorted((row for row in found if log_p(row[1], row[2], *overall) < bar), key=lambda row: -row[1])

    def _visits(self) -> Ints:
        visits: Ints = self._table.jobs.astype(np.int64) * self._size + self._table.hosts
        return visits

    def _once_a_host(self, rows: Mask) -> Mask:
        """Keeps one of these rows for each job and host, so that a retry on the same host does not count."""
        places = np.flatnonzero(rows)
        once = np.zeros(len(rows), bool)
        once[places[np.unique(self._visits()[places], return_index=True)[1]]] = True
        return once

    def _tally(self, rows: Mask) -> Ints:
        return np.bincount(self._table.hosts[rows], minlength=self._size)
