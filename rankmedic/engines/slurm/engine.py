"""Submits ranks as arrays, within the stage's `workers`, at a pace that a controller can bear."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rankmedic.engines.base import Engine, JobRequest, Submission
from rankmedic.engines.jobs import Allowance, Backlog, exits_for, memory_option_of, more_of
from rankmedic.engines.slurm.commands import Answer, Commands, Partition, Refusal, Slurm, job_id, run_command
from rankmedic.engines.slurm.options import JobOptions
from rankmedic.engines.slurm.pace import Pace
from rankmedic.engines.slurm.spool import Manifest, Spool
from rankmedic.engines.slurm.tracker import DOUBT_SECONDS, Batch, Tracker
from rankmedic.errors import RankmedicError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failed_on
from rankmedic.journal.store import Journal
from rankmedic.model.engines import SlurmConfig
from rankmedic.model.events import Resources, Spooled
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, State
from rankmedic.model.policy import Policy
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact
from rankmedic.text.words import duration

CANCEL_SECONDS = 90
"""Slurm's KillWait is 30 s by default."""
PARTITION_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class World:
    """What a simulation replaces."""

    run: Callable[[Sequence[str]], Answer] = run_command
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


class SlurmEngine(Engine):
    name = "Slurm"
    outlives_supervisor = True

    def __init__(
        self, config: SlurmConfig, job: Job, journal: Journal, policy: Policy, world: World | None = None
    ) -> None:
        self._config, self._ledger, self._policy = config, journal.ledger, policy
        self._world = world or World(Commands(config.environment, config.working_folder))
        self._options, self._memory_option = JobOptions(config), memory_option_of(job)
        clusters = self._options.given.get("clusters") or (config.environment or os.environ).get("SBATCH_CLUSTERS")
        self._slurm = Slurm(self._world.run, clusters)
        self._array_size = self._batch_size = config.array_size
        self._workers = config.workers
        self.capacity, self.ranks_per_job = self._workers * config.ranks_per_job, config.ranks_per_job
        cpus, asked = self._options.cpus, self._options.asked
        self.request = JobRequest(cpus, asked.memory_gb, self._memory_option, asked.minutes, config.ranks_per_job)
        self._backlog, self._tracker = Backlog(config.ranks_per_job), Tracker(self._slurm)
        self._submitting, self._looking = Pace(self._world.now), Pace(self._world.now)
        self._exits: list[Exit] = []
        self._excluded: set[str] = set()
        self._batches = 0
        self._silent_since: float | None = None
        self._no_room_since: float | None = None
        self._known: tuple[float, Partition] | None = None
        self._spool = Spool(Path(config.logs, f"rankmedic-{journal.invocation}"))
        self._spool.create(replace(job, requeue_signals=config.requeue_signals))
        journal.record(Spooled(folder=str(self._spool.path)))
        self._tracker.spools = [
            Spool(path) for path in map(Path, self._ledger.spools) if (path / "job.pickle").exists()
        ]

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._backlog.submissions += submissions

    def poll(self, timeout: float) -> list[Exit]:
        self._submit_next()
        if any([spool.take_ended() for spool in self._tracker.spools]):  # noqa: C419 - each must be taken
            self._looking.hurry()
        if self._tracker.batches and self._looking.allows():
            self._look()
        if not self._exits:
            self._world.sleep(timeout)
        exits, self._exits = self._exits, []
        return exits

    def withdraw(self) -> list[Exit]:
        return self._backlog.withdraw() + self._tracker.withdraw(self._tracker.batches)

    def cancel(self) -> list[Exit]:
        self._exits += self.withdraw()
        deadline, earlier = self._world.now() + CANCEL_SECONDS, len(self._exits)
        cancelled: set[str] = set()
        while self._tracker.batches and self._world.now() < deadline:
            if arrays := {batch.array for batch in self._tracker.batches if batch.array} - cancelled:
                cancelled |= arrays if self._slurm.cancel(sorted(arrays)).ok else set()
            self._world.sleep(1)
            if isinstance(found := self._tracker.look(self._world.now()), list):
                self._exits += found
        if self._tracker.jobs:
            log.error("Slurm did not confirm the end of %d jobs. Check `squeue`.", self._tracker.jobs)
        exits, self._exits = self._exits, []
        ours = (
            replace(each, state=State.STOPPED) if each.state == State.CANCELLED else each for each in exits[earlier:]
        )
        return [*exits[:earlier], *ours]

    def close(self) -> None:
        tracker, deadline = self._tracker, self._world.now() + 15
        if tracker.jobs:
            log.warning("%d Slurm jobs are still running. The same command adopts them.", tracker.jobs)
            return
        while tracker.strays and self._world.now() < deadline:
            tracker.look(self._world.now())
            self._world.sleep(1 if tracker.strays else 0)
        for spool in tracker.spools:
            if not any(script.startswith(f"{spool.path}/") for script, _ in tracker.spared):
                spool.remove()

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted = {(attempt.started.rank, attempt.started.attempt) for attempt in attempts}
        others = {(each.rank, each.attempt) for each in self._ledger.attempts.unended()} - wanted
        adopted = set()
        for spool in reversed(self._tracker.spools if wanted or others else ()):
            # A withdrawn attempt is submitted again under its number, so the latest batch counts.
            for number, manifest, array in reversed(list(spool.batches())):
                for index, starts in enumerate(manifest.jobs):
                    if any((start.rank, start.attempt) in others for start in starts):
                        self._tracker.spared.add((spool.script(number), index))
                jobs = {
                    i: [s for s in starts if (s.rank, s.attempt) in wanted] for i, starts in enumerate(manifest.jobs)
                }
                if found := {(start.rank, start.attempt) for starts in jobs.values() for start in starts}:
                    open_jobs = {index: starts for index, starts in jobs.items() if starts}
                    self._tracker.batches.append(
                        Batch(spool, number, manifest.output, {**open_jobs}, array, self._world.now())
                    )
                    wanted -= found
                    adopted |= {rank for rank, _ in found}
        if adopted:
            log.info("Adopted %d Slurm jobs.", self._tracker.jobs)
        return adopted

    def heartbeats(self) -> list[Heartbeat]:
        return self._tracker.heartbeats()

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        partition = self._partition()
        most = Allowance(partition.memory_mb and partition.memory_mb / 1024 / self._options.cpus, partition.minutes)
        more = more_of(need, attempts, self._options.asked, most, self._policy, self._memory_option, last_try=last_try)
        if more is None and need in (Need.MEMORY, Need.TIME):
            return f"The job asks for no amount of {need}, so there is none to raise. Ask for one."
        return more or super().remedy(need, attempts, last_try=last_try)

    def can_avoid(self, host: str) -> bool:
        left = self._partition().nodes - self._excluded - {host}
        return "nodelist" not in self._options.given and len(left) >= self._config.nodes_per_rank

    def exclude(self, host: str) -> None:
        self._excluded.add(host)
        self._exits += self._tracker.withdraw(self._tracker.batches)  # or those that wait could still land there

    def _partition(self) -> Partition:
        if self._known is None or self._world.now() - self._known[0] >= PARTITION_SECONDS:
            self._known = self._world.now(), self._slurm.partition(self._options.given.get("partition"))
        return self._known[1]

    def _look(self) -> None:
        now = self._world.now()
        found = self._tracker.look(now)
        if isinstance(found, list):
            self._exits += found
            self._silent_since = None
            if found:
                self._submitting.hurry()  # there may be room in the quota now
            if found or self._tracker.unsettled:
                self._looking.hurry()
            return
        if self._silent_since is None:
            self._silent_since, patience = now, duration(self._policy.scheduler_patience)
            log.warning("Slurm does not answer (%s). Trying again for up to %s.", redact(found.text), patience)
        if now - self._silent_since > self._policy.scheduler_patience:
            raise RankmedicError(f"Slurm has not answered for {duration(now - self._silent_since)}: {found.text}")

    def _submit_next(self) -> None:
        free = min(self._workers - self._tracker.jobs, self._batch_size)
        if (
            free <= 0
            or not self._backlog.submissions
            or self._silent_since is not None
            or not self._submitting.allows()
        ):
            return
        jobs = self._backlog.take(free, lambda submission: bool(self._failed_on(submission)))
        self._batches += 1
        spool, number, starts = (
            self._spool,
            self._batches,
            tuple(tuple(submission.start for submission in job) for job in jobs),
        )
        spool.add(number, Manifest(starts, self._options.output), self._options.script())
        avoid = self._to_avoid([submission for job in jobs for submission in job])
        answer = self._sbatch(number, jobs, avoid)
        if avoid and not answer.ok and answer.refusal is Refusal.REJECTED:
            answer = self._sbatch(number, jobs, set())  # a constraint may leave no other node
        never_fits = self._never_fits(answer, len(jobs))
        if answer.ok or answer.refusal is Refusal.UNCERTAIN:
            array = job_id(answer.text, self._config.job_id_reader) if answer.ok and answer.text.strip() else None
            batch = Batch(spool, number, self._options.output, dict(enumerate(starts)), array, self._world.now())
            self._tracker.batches.append(batch)
            if array:
                spool.note_id(number, array)
            self._batch_size = min(self._array_size, 2 * self._batch_size)
            self._looking.hurry()
            self._submitting.hurry(self._config.seconds_between_arrays if len(jobs) == self._array_size else 0)
            return
        spool.forget(number)
        if answer.refusal is Refusal.REJECTED or never_fits:
            self._exits += exits_for((s for job in starts for s in job), State.REJECTED, redact(clean(answer.text)))
            if never_fits and answer.is_own_quota:  # the jobs behind it would each be refused in turn
                rest, self._backlog.submissions = self._backlog.submissions, []
                self._exits += exits_for((each.start for each in rest), State.REJECTED, redact(clean(answer.text)))
            self._submitting.hurry()
            return
        # An array that is larger than the whole quota would wait for ever.
        self._backlog.put_back(jobs)
        if answer.refusal is Refusal.QUOTA and self._batch_size == self._array_size:
            log.info("Slurm's submit quota is full. Waiting for room.")
        self._batch_size = max(1, len(jobs) // 2)
        if answer.refusal is Refusal.ARRAY_TOO_LARGE:
            self._array_size = self._batch_size
        if len(jobs) > 1:
            self._submitting.hurry()

    def _never_fits(self, answer: Answer, jobs: int) -> bool:
        """Say whether a single job is over a limit that no other job's end would lift."""
        if answer.ok or not answer.is_own_quota or self._tracker.jobs or self._slurm.has_jobs():
            self._no_room_since = None
            return jobs == 1 and not answer.ok and answer.refusal is Refusal.ARRAY_TOO_LARGE
        now = self._world.now()
        self._no_room_since = now if self._no_room_since is None else self._no_room_since
        return jobs == 1 and now - self._no_room_since >= DOUBT_SECONDS

    def _sbatch(self, number: int, jobs: list[list[Submission]], avoid: set[str]) -> Answer:
        # Once a job has run, the parent is done, and Slurm may have forgotten its id.
        held = not (self._tracker.any_began or self._ledger.hosts)
        options = self._options.sbatch(len(jobs), jobs[0][0].resources, avoid, held_by_parent=held)
        arguments = self._options.script_arguments(str(self._spool.path / "runner.zip"), str(self._spool.path), number)
        return self._slurm.submit([*options, self._spool.script(number), *arguments])

    def _failed_on(self, submission: Submission) -> list[str]:
        return failed_on(self._ledger.attempts.get(submission.start.rank, ()))

    def _to_avoid(self, submissions: list[Submission]) -> set[str]:
        """A retry goes to another node, which is what tells a bad node from a bad rank. Half the nodes stay open."""
        suspects = Counter(host for submission in submissions for host in self._failed_on(submission))
        if not (suspects or self._excluded) or "nodelist" in self._options.given:
            return set()
        nodes = self._partition().nodes
        left = nodes - self._excluded
        if nodes and not left:
            return set()
        return self._excluded | set([host for host, _ in suspects.most_common() if host in left][: len(left) // 2])
