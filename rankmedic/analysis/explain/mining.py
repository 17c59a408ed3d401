"""Takes the best rule, sets its jobs aside, and looks again. What only restates a finding has then nothing left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp

import numpy as np

from rankmedic.analysis.explain.coincidence import BadHosts
from rankmedic.analysis.explain.columns import Column, Mask, Term
from rankmedic.analysis.explain.conditions import BINS, MIN_JOBS, condition_sets
from rankmedic.analysis.explain.records import Counts, Finding, Op
from rankmedic.analysis.explain.search import Rule, Search
from rankmedic.analysis.explain.table import TypedTable

_FINALISTS = 8
_ALIKE = 0.95  # the share of their jobs that two rules must have in common


def findings(table: TypedTable) -> Iterator[Finding]:
    """Yields the findings, best first. Each costs one more pass over the table."""
    sets = list(condition_sets(table.properties, table.counted))
    rows = table.counted.copy()
    slopes: set[tuple[Column, Op]] = set()
    while sets and MIN_JOBS <= np.count_nonzero(rows & table.failed) < np.count_nonzero(rows):
        rules = _finalists(Search(sets, table.failed, rows), table.host)
        best = _best(rules, table, rows)
        if best is None:
            return
        # Where failure grows with size, a lower threshold on the same property is no news.
        if not all((term.column, term.op) in slopes for term in best.terms):
            yield _finding(best, rules, table, rows)
        if len(best.terms) == 1 and best.terms[0].op is not Op.EQUAL:
            slopes.add((best.terms[0].column, best.terms[0].op))
        rows &= ~best.rows()


def _finalists(search: Search, host: Column) -> list[Rule]:
    singles, pairs = _ranked(list(search.singles())), _ranked(list(search.pairs()))
    chosen = [rule for place, rule in enumerate(singles) if place < _FINALISTS or rule.terms[0].column is host]
    return _ranked([sharp for rule in chosen + pairs[:_FINALISTS] if (sharp := search.sharpened(rule))])


def _ranked(rules: list[Rule]) -> list[Rule]:
    # Names settle ties, so that the order of the columns does not.
    return sorted(rules, key=lambda rule: (-round(rule.merit, 6), [term.column.name for term in rule.terms]))


def _best(rules: Sequence[Rule], table: TypedTable, rows: Mask) -> Rule | None:
    if table.host not in table.properties:
        return rules[0] if rules else None
    bad_hosts = BadHosts(table.hosts, table.failed, rows)
    for rule in rules:
        terms = tuple(_as_host(term.rows() & rows, table, rows) or term for term in rule.terms)
        if host := _as_host(rule.rows() & rows, table, rows):
            terms = (host,)
        if any(term.column is table.host for term in terms) or not bad_hosts.account_for(rule):
            return replace(rule, terms=terms)
    return None


def _as_host(inside: Mask, table: TypedTable, rows: Mask) -> Term | None:
    """Names the host if these rows are exactly its rows, as one machine is no evidence for any property of it."""
    host = Term(table.host, Op.EQUAL, int(table.hosts[inside].max()))
    return host if host.code and np.array_equal(host.rows() & rows, inside) else None


def _alike(best: Rule, rules: Sequence[Rule], rows: Mask) -> list[Term]:
    inside = best.rows() & rows
    found: dict[Column, Term] = {}
    for (term,) in (rule.terms for rule in rules if len(rule.terms) == 1):
        own, column = term.rows() & rows, term.column
        # Every machine has its own exact benchmark score, which tells nobody anything.
        is_fingerprint = term.op is Op.EQUAL and column.is_ordered and len(column.values) > BINS
        is_new = all(column is not used.column for used in best.terms) and not is_fingerprint
        if is_new and np.count_nonzero(own & inside) >= _ALIKE * np.count_nonzero(own | inside):
            found.setdefault(column, term)
    return list(found.values())


def _finding(best: Rule, rules: Sequence[Rule], table: TypedTable, rows: Mask) -> Finding:
    inside = best.rows() & table.counted
    endings = table.ending.tally(inside & table.failed)
    commonest = [int(code) for code in np.argsort(-endings, kind="stable") if code and endings[code]]
    return Finding(
        conditions=tuple(term.condition() for term in best.terms),
        counts=_counts(inside, table.counted, table.failed),
        unexplained=_counts(inside, rows, table.failed),
        p_value=float(f"{exp(best.log_p):.2g}"),
        hosts=int(np.count_nonzero(table.host.tally(inside)[1:])),
        alike=tuple(term.condition() for term in _alike(best, rules, table.counted)),
        kinds={table.ending.label(code): int(endings[code]) for code in commonest[:10]},
    )


def _counts(inside: Mask, rows: Mask, failed: Mask) -> Counts:
    parts = (inside & rows & failed, inside & rows, ~inside & rows & failed, ~inside & rows)
    return Counts(*(int(np.count_nonzero(part)) for part in parts))
