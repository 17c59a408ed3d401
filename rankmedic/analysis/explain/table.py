"""Turns a table of attempts into arrays, and picks the columns that may be causes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from rankmedic.analysis.explain.column_types import ColumnParser
from rankmedic.analysis.explain.columns import Column, Floats, Ints, Mask
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.records import Reason, shown
from rankmedic.analysis.explain.screening import exclusion_reason
from rankmedic.analysis.explain.sheet import AttemptTable, ColumnType


@dataclass(frozen=True, kw_only=True)
class TypedTable:
    failed: Mask
    counted: Mask  # one attempt of each job, because a retry is no independent trial
    properties: tuple[Column, ...]
    job: Column
    host: Column
    file: Column
    ending: Column  # these four are empty where the source does not have them
    hosts: Ints  # each row's host, or 0 if it had several or none
    jobs: Ints
    seconds: Floats
    left_out: dict[str, Reason]
    notes: tuple[str, ...]


def build_table(source: AttemptTable, options: Options) -> TypedTable:
    sheet, parser = source.sheet, ColumnParser(options.decimal or source.decimal)
    ended = [verdict is not None for verdict in source.failed]
    failed = np.array(list(compress(source.failed, ended)), bool)

    def cells(name: str | None) -> list[str]:
        return sheet.cells(name) if len(failed) == sheet.rows else list(compress(sheet.cells(name), ended))

    def labels(name: str | None) -> Column:
        if name is None:
            return Column("", ColumnType.TEXT, (), np.zeros(len(failed), np.int32), len(failed))
        return parser.column(
            name, cells(name), ColumnType.SET if source.kinds.get(name) is ColumnType.SET else ColumnType.TEXT
        )

    job, host = labels(source.job), labels(source.host)
    jobs = np.where(job.codes > 0, job.codes, len(job.values) + 1 + np.arange(len(failed)))
    order = parser.column(source.attempt, cells(source.attempt)).codes if source.attempt else np.zeros_like(jobs)
    counted = _one_of_each(jobs, failed, order)
    keep = {sheet.named(name, "--keep") for name in options.keep}
    reasons = {name: reason for name, reason in source.left_out.items() if name not in keep}
    reasons |= {sheet.named(name, "--ignore"): Reason.IGNORED for name in options.ignore}

    def properties() -> Iterator[Column]:
        for name in (name for name in sheet.names if name not in reasons):
            column = host if name == source.host else parser.column(name, cells(name), source.kinds.get(name))
            if np.count_nonzero(column.tally(counted)[1:] % max(1, int(counted.sum()))) == 0:
                continue  # empty, or the same for all
            trusted = name in keep or name in source.kinds or name == source.host
            if reason := None if trusted else exclusion_reason(column, failed, counted):
                reasons[name] = reason
            else:
                yield column

    return TypedTable(
        failed=failed,
        counted=counted,
        properties=tuple(properties()),
        job=job,
        host=host,
        file=labels(source.file),
        ending=labels(source.ending),
        hosts=host.sole_codes(),
        jobs=jobs,
        seconds=parser.seconds(source.seconds or "", cells(source.seconds)),
        left_out={shown(name): reason for name, reason in reasons.items() if reason},
        notes=tuple(dict.fromkeys(parser.notes)),
    )


def _one_of_each(jobs: Ints, failed: Mask, attempts: Ints) -> Mask:
    """Marks each job's first failure, or else its success, even in a table that is sorted newest first."""
    order = np.lexsort((attempts, ~failed))
    counted = np.zeros(len(jobs), bool)
    counted[order[np.unique(jobs[order], return_index=True)[1]]] = True
    return counted
