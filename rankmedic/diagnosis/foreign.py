"""Ranks that ran without a supervisor, of which only datatrove's own files can tell."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from rankmedic.diagnosis.slurm_logs import OutFile, locate, out_files
from rankmedic.diagnosis.state import Failure, RankStatus
from rankmedic.model.messages import State
from rankmedic.model.report import RankState
from rankmedic.model.verdict import Verdict
from rankmedic.storage.files import Tail
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import Launch, SlurmLaunch, list_logs, log_name
from rankmedic.storage.threads import concurrently
from rankmedic.text.ranges import name_ranks
from rankmedic.text.redact import redact
from rankmedic.text.words import duration
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import first_tail, read_log

QUIET_SECONDS = 15 * 60
"""A log with no ending that was written to this recently may belong to a rank that is still running."""
_POOL_STOP_SECONDS = 10
_REQUESTS_A_PAGE = 10
"""About what one page of a listing costs, in requests for single files."""


@dataclass(frozen=True, slots=True)
class _Log:
    failure: Failure
    modified: float
    just_stops: bool
    recent: bool


class ForeignRanks:
    def __init__(
        self, folder: Folder, launch: Launch, spec: Spec, slurm_logs: str | None = None, *, remember: bool = False
    ) -> None:
        self._folder, self._launch, self._spec, self._slurm_logs = folder, launch, spec, slurm_logs
        self._outs: dict[int, OutFile] = {}
        self._remember, self._known = remember, dict[int, _Log]()
        self._verdicts: dict[str, Verdict] = {}
        """The first verdict of each group. Only its excerpt is shown, unless each rank is remembered."""
        self.warnings: list[str] = []
        """Complete once `statuses` has been read to its end."""

    def statuses(self, ranks: Sequence[int]) -> Iterator[tuple[int, RankStatus]]:
        folder, launch = self._folder, self._launch
        self.warnings, self._verdicts = [], {}
        logged, self._outs = ranks, self._find_outs(ranks) if ranks else {}
        # Asking for each log finds the missing ones too. Listing pays only if that saves many requests.
        if ranks and (self._remember or len(ranks) > max(2000, _REQUESTS_A_PAGE * launch.world_size // 1000)):
            times = list_logs(folder, launch.world_size)
            logged = sorted(times.keys() & set(ranks) | self._outs.keys())
            self._known = {r: log for r, log in self._known.items() if abs(times.get(r, 0) - log.modified) < 1}
        missing, stopped, stale = set(ranks), {}, []
        first_raise = None
        # Threads only fetch. RE2 lets go of the GIL at each search, so classifying in them takes four times as long.
        for rank, tail in zip(logged, concurrently(self._fetch, logged, folder.width), strict=True):
            if (log := self._known.get(rank) or self._read(rank, tail)) is None:
                continue
            missing.discard(rank)
            if self._remember and not log.just_stops:
                self._known[rank] = log
            if log.modified < launch.at - _POOL_STOP_SECONDS:
                stale.append(rank)
            elif not log.just_stops:
                first_raise = min(log.modified, first_raise or log.modified)
            if log.just_stops:
                stopped[rank] = log
            else:
                if not self._remember:
                    self._verdicts.setdefault(log.failure.verdict.signature, log.failure.verdict)
                yield rank, log.failure

        # A local pool ends every rank under way as soon as one raises, and starts no more.
        pool_stopped = first_raise if launch.is_local_pool else None
        running = []
        for rank, log in stopped.items():
            if pool_stopped and log.modified <= pool_stopped + _POOL_STOP_SECONDS:
                yield rank, RankState.STOPPED_BY_SIBLING
            elif log.recent:
                running.append(rank)
                yield rank, RankState.RUNNING
            else:
                yield rank, log.failure
        yield from self._without_log(sorted(missing), pool_stopped=bool(pool_stopped))
        if running:
            self.warnings.append(
                f"The logs of {name_ranks(running)} have no ending and were written to in the last "
                f"{duration(QUIET_SECONDS)}. The folder cannot tell a running rank from one that was just killed."
            )
        if stale:
            self.warnings.append(
                f"The logs of {name_ranks(stale)} are older than the last launch, so they tell of an earlier attempt. "
                "A later one has not started, is still running, or was killed."
            )

    def _without_log(self, ranks: list[int], *, pool_stopped: bool) -> Iterator[tuple[int, RankStatus]]:
        if not ranks:
            return
        # A disk has the log from the rank's first moment. An object store gets it only when the rank closes it.
        state = RankState.NEVER_STARTED if self._folder.is_local else RankState.NO_LOG
        for rank in ranks:
            yield rank, state
        if pool_stopped and state is RankState.NO_LOG:
            self.warnings.append(
                "datatrove's local executor stops at the first rank that raises, so the ranks with no log were most "
                "likely stopped by that failure or never started. `rankmedic run` keeps ranks apart."
            )

    def _find_outs(self, ranks: Sequence[int]) -> dict[int, OutFile]:
        slurm = self._launch.slurm or (SlurmLaunch("", 1, 0) if self._slurm_logs else None)
        logs = slurm and locate(self._folder, slurm, self._slurm_logs)
        if slurm and not logs:
            self.warnings.append(
                f"Slurm's .out files, which tell of time limits and memory kills, are not in {redact(slurm.logs)}. "
                "Name their folder with --slurm-logs."
            )
        return out_files(self._folder, logs, slurm, set(ranks)) if slurm and logs else {}

    def _tail(self, rank: int, size: int) -> Tail | None:
        log, out = self._folder.tail(log_name(rank), size), self._outs.get(rank)
        is_stale = log and log.modified < self._launch.at - _POOL_STOP_SECONDS
        return out.joined_to(None if is_stale else log, size) if out else log

    def _fetch(self, rank: int) -> Tail | None:
        return None if rank in self._known else first_tail(partial(self._tail, rank))

    def _read(self, rank: int, first: Tail | None) -> _Log | None:
        reading = read_log(partial(self._tail, rank), first=first) if first else None
        if reading is None:
            return None
        ending = reading.ending
        verdict = classify(reading.evidence, self._spec, ending, known=self._verdicts)
        if verdict.phrase == "SUCCEEDED":
            verdict = classify(replace(reading.evidence, state=State.EXITED_EARLY), self._spec, ending)
        # The log's own clock has no time zone, but it does expose a folder that was only copied just now.
        current = ending.last_time is None or abs(datetime.now() - ending.last_time) < timedelta(hours=27)
        return _Log(
            Failure(verdict, ending.input_file and redact(ending.input_file)),
            reading.modified,
            just_stops=verdict.phrase == self._spec.unknown.phrase and not ending.has_error and not ending.finished,
            recent=(self._folder.is_local or rank in self._outs)
            and current
            and time.time() - reading.modified < QUIET_SECONDS,
        )
