"""Turns the runs in HTCondor's logs into a table for `rankmedic explain`."""

from collections.abc import Iterator, Sequence

from rankmedic.analysis.condor.events import is_event_log
from rankmedic.analysis.condor.files import plain
from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.logs import Logs
from rankmedic.analysis.condor.model import Owner, Run, State
from rankmedic.analysis.condor.shadow import is_shadow_log

Row = dict[str, str | int | float | bool | None]

_CUT_SHORT = (Kind.HELD_BY_USER, Kind.HELD_OR_REMOVED, Kind.REMOVED, Kind.VACATED)


def is_condor_log(head: bytes) -> bool:
    """Tells whether the first bytes of a file, decompressed, are those of a ShadowLog or a job event log."""
    text = plain(head.decode("utf-8-sig", errors="replace").replace("\r", "\n"))
    return is_event_log(text) or is_shadow_log(text)


def rows(paths: Sequence[str]) -> Iterator[Row]:
    """Yields a row for each run of a job on a machine. `start` is in seconds since 1970, on the log's own clock.

    A missing value is no evidence: a run that fails early logs less about its slot than one that finishes.
    """
    for job in Logs(paths, resources=True).jobs():
        # What a job asks for is logged only at some endings, but holds for its other runs too.
        asked = {name: value for run in job.runs for name, value in run.resources if name.startswith("request_")}
        for run in filter(_is_judged, job.runs):
            yield {
                **asked,
                **dict(run.resources),
                "job": job.id,
                "failed": run.cause is not None,
                "seconds": max(0, run.end - run.start) if run.has_start else None,
                "host": run.host,
                "slot": run.slot,
                "cluster": job.id.partition(".")[0],
                "start": run.start if run.has_start else None,
            }


def _is_judged(run: Run) -> bool:
    """Tells whether a run failed or succeeded. One that goes on, or that its owner cut short, did neither."""
    if run.ending in (None, State.LEFT_QUEUE) or not (run.host or run.path or run.ending is State.TERMINATED):
        return False
    return not (run.cause and run.cause.kind in _CUT_SHORT and run.cause.owner is Owner.USER)
