"""Tells a property that explains bad hosts from one that they merely happen to have.

A thousand jobs on two broken machines are a thousand rows but only two machines, and among many properties some
will single out any two.
"""

from math import log

import numpy as np

from rankmedic.analysis.explain.columns import Ints, Mask
from rankmedic.analysis.explain.search import Rule
from rankmedic.analysis.explain.significance import gain, log_p

_BAD_HOST_RISK = 0.05
_COINCIDENCE_RISK = 0.1
_DEVIATIONS = 3.1  # a chance of one in a thousand


class BadHosts:
    def __init__(self, hosts: Ints, failed: Mask, rows: Mask) -> None:
        self._hosts, self._failed, self._rows = hosts, failed, rows
        failures, jobs = self._tally(rows & failed), self._tally(rows)
        self._known = int(np.count_nonzero(jobs[1:]))
        self._bad = np.zeros(len(jobs), bool)
        overall, cost = (int(failures.sum()), int(jobs.sum())), log(max(1, self._known) / _BAD_HOST_RISK)
        for host in np.flatnonzero(gain(failures, jobs, *overall) > cost / 2):
            self._bad[host] = host > 0 and log_p(int(failures[host]), int(jobs[host]), *overall) < -cost

    def account_for(self, rule: Rule) -> bool:
        """Tells whether naming the bad hosts says all that the rule says, and more safely."""
        inside = rule.rows() & self._rows
        touched = self._tally(inside) > 0
        touched[0] = False
        hosts, bad, all_bad = int(touched.sum()), int((touched & self._bad).sum()), int(self._bad.sum())
        if not bad or self._holds_within_hosts(inside):
            return False
        if bad == hosts > len(rule.terms) and (len(rule.terms) == 1 or bad == all_bad):
            return False
        return log_p(bad, hosts, all_bad, self._known) + sum(rule.costs) >= log(_COINCIDENCE_RISK)

    def _holds_within_hosts(self, inside: Mask) -> bool:
        """Runs the Mantel-Haenszel test, with each bad host as one stratum and all other hosts as another."""
        strata = np.cumsum(self._bad) * self._bad
        both, group, failures, jobs = (
            np.bincount(strata, self._tally(rows))
            for rows in (inside & self._failed, inside, self._rows & self._failed, self._rows)
        )
        jobs = np.maximum(jobs, 1)
        variance = (group * (jobs - group) * failures * (jobs - failures) / jobs**2 / np.maximum(jobs - 1, 1)).sum()
        return bool((both - group * failures / jobs).sum() - 0.5 > _DEVIATIONS * variance**0.5)

    def _tally(self, rows: Mask) -> Ints:
        return np.bincount(self._hosts[rows], minlength=int(self._hosts.max()) + 1)
