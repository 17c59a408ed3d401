"""The attempts of a stage's ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rankmedic.model.events import Configured, Ended, Judged, Result, Started
from rankmedic.model.ranks import RankSet
from rankmedic.model.usage import Allocation, EngineKind, Usage
from rankmedic.storage.spill import SpillMap


@dataclass(frozen=True, slots=True)
class Attempt:
    run: str
    invocation: str
    started: Started
    ended: Ended | None = None
    judged: Judged | None = None
    machine: Mapping[str, str | int] | None = None
    """The properties of its host when it ended."""
    configured: Configured | None = None
    reopenings: int = 0
    """How often ranks of the stage had been reopened when it started."""
    started_in: str = ""
    """The invocation that started it. `invocation` is the last that recorded anything of it."""

    @property
    def host(self) -> str | None:
        return self.ended.progress.host if self.ended and self.ended.progress else None

    @property
    def made_progress(self) -> bool:
        """Say whether it failed after it had extended its rank's checkpoint."""
        return bool(self.ended and self.ended.checkpoint and self.ended.checkpoint.is_progress)

    @property
    def result(self) -> Result | None:
        return self.ended.result if self.ended else None

    @property
    def allocation(self) -> Allocation:
        return (self.configured and self.configured.allocation) or Allocation(EngineKind.LOCAL)

    @property
    def usage(self) -> Usage:
        """Time that was replayed from a checkpoint counts as negative loss, and so offsets an earlier attempt's."""
        if self.ended is None or (progress := self.ended.progress) is None:
            return Usage()
        given, seconds = self.allocation, progress.seconds
        queued = 0 if given.engine is EngineKind.LOCAL else max(0, progress.started - self.started.at)
        if self.result is Result.SUCCEEDED:
            lost = -sum(each.seconds for each in progress.replayed)
        else:
            lost = seconds
        return Usage(seconds * given.cpus, seconds * given.gpus, queued, lost)


class AttemptsByRank(Mapping[int, Sequence[Attempt]]):
    """Nearly all ranks succeed at their only attempt. Those are packed away, and only their totals stay at hand."""

    def __init__(self) -> None:
        self.eventful: dict[int, Sequence[Attempt]] = {}
        """The ranks that are under way, have failed, or ran more than once."""
        self.clean = RankSet()
        """The others."""
        self.clean_by_run: Counter[str] = Counter()
        self.clean_usage_by_run: dict[str, Usage] = defaultdict(Usage)
        self._packed: SpillMap[int, tuple[int, Started, Ended | None]] = SpillMap()
        self._contexts: list[tuple[Any, ...]] = []
        self._places: dict[tuple[object, ...], int] = {}
        self._step_totals: dict[tuple[int, int], tuple[int, float]] = defaultdict(lambda: (0, 0.0))

    def __getitem__(self, rank: int) -> Sequence[Attempt]:
        if rank not in self.clean:
            return self.eventful[rank]
        place, started, ended = self._packed[rank]
        run, invocation, *rest = self._contexts[place]
        return [Attempt(run, invocation, started, ended, None, *rest)]

    def __contains__(self, rank: object) -> bool:
        return rank in self.eventful or rank in self.clean

    def __iter__(self) -> Iterator[int]:
        return iter(RankSet(chain(self.clean, self.eventful)))

    def __len__(self) -> int:
        return len(self.eventful) + len(self.clean)

    def unended(self) -> Iterator[Started]:
        """Yield the start of each rank's last attempt, if it has not ended."""
        return (own[-1].started for own in self.eventful.values() if own[-1].ended is None)

    def put(self, rank: int, attempts: Sequence[Attempt]) -> None:
        """Replace all attempts of a rank."""
        if rank in self.clean:
            self._add_up(self[rank][0], -1)
            self.clean.discard(rank)
        self.eventful.pop(rank, None)
        if len(attempts) == 1 and (only := attempts[0]).result is Result.SUCCEEDED:
            key = only.run, only.invocation, id(only.machine), id(only.configured), only.reopenings, only.started_in
            if key not in self._places:
                self._places[key] = len(self._contexts)
                self._contexts.append((only.run, only.invocation, only.machine, only.configured, *key[4:]))
            self._packed[rank] = self._places[key], only.started, only.ended
            self.clean.add(rank)
            self._add_up(only, 1)
        elif attempts:
            self.eventful[rank] = attempts

    def clean_step_totals(self, steps: int) -> list[tuple[int, float]]:
        """Return the documents and seconds of each step, over the clean ranks whose pipeline had so many steps."""
        return [self._step_totals[steps, place] for place in range(steps)]

    def _add_up(self, attempt: Attempt, sign: int) -> None:
        self.clean_by_run[attempt.run] += sign
        self.clean_usage_by_run[attempt.run] += attempt.usage if sign > 0 else -attempt.usage
        steps = attempt.ended.progress.steps if attempt.ended and attempt.ended.progress else ()
        for place, step in enumerate(steps):
            documents, seconds = self._step_totals[len(steps), place]
            self._step_totals[len(steps), place] = documents + sign * step.yielded, seconds + sign * step.seconds
