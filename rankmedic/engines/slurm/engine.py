"""Submits ranks as arrays, within the stage's `workers`, at a pace that a controller can bear."""

import logging
import os
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import chain
from pathlib import Path

from rankmedic.engines.base import Submission
from rankmedic.engines.jobs import memory_option_of
from rankmedic.engines.slurm.base import BaseSlurmEngine, World
from rankmedic.engines.slurm.commands import Answer, Commands, Partition, Refusal, job_id
from rankmedic.engines.slurm.options import JobOptions
from rankmedic.engines.slurm.spool import Manifest, Spool
from rankmedic.engines.slurm.tracker import DOUBT_SECONDS, Batch, Tracker
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failed_on
from rankmedic.journal.store import Journal
from rankmedic.model.engines import JobRequest, SlurmConfig
from rankmedic.model.events import Spooled
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Job, Start, State
from rankmedic.model.policy import Policy
from rankmedic.text.redact import redact
from rankmedic.text.words import duration

PARTITION_SECONDS = 60
"""For how long an answer of `sinfo` is used again."""
_STRAY_SECONDS = 15
"""How long `close` waits for stray jobs to leave the queue."""

log = logging.getLogger(__name__)


class SlurmEngine(BaseSlurmEngine):
    def __init__(
        self, config: SlurmConfig, job: Job, journal: Journal, policy: Policy, world: World | None = None
    ) -> None:
        self._config = config
        self._ledger = journal.ledger
        self._options = JobOptions(config)
        self.ranks_per_job = config.ranks_per_job
        self.capacity = config.workers * config.ranks_per_job
        self.request = self._request = JobRequest(
            cpus=self._options.cpus,
            memory_gb=self._options.asked.memory_gb,
            memory_option=memory_option_of(job),
            minutes=self._options.asked.minutes,
            ranks_in_a_row=config.ranks_per_job,
        )
        environment = config.environment or os.environ
        super().__init__(
            journal,
            policy,
            world or World(Commands(config.environment, config.working_folder)),
            clusters=self._options.given.get("clusters") or environment.get("SBATCH_CLUSTERS"),
            partition=self._options.given.get("partition"),
        )
        self._tracker = Tracker(self._slurm)
        self._max_array_size = config.array_size
        self._next_array_size = config.array_size
        """It halves when Slurm refuses an array, and doubles when Slurm takes one."""
        self._last_batch_number = 0
        self._excluded: set[str] = set()
        self._cancelled_arrays: set[str] = set()
        self._silent_since: float | None = None
        self._no_room_since: float | None = None
        self._known_partition: Partition | None = None
        self._partition_asked_at = 0.0
        self._spool = Spool(Path(config.logs, f"rankmedic-{journal.invocation}"))
        self._spool.create(replace(job, requeue_signals=config.requeue_signals))
        journal.record(Spooled(folder=str(self._spool.path)))
        folders = map(Path, self._ledger.spools)
        self._tracker.spools = [Spool(folder) for folder in folders if (folder / "job.pickle").exists()]

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._backlog.submissions += submissions

    def poll(self, timeout: float) -> list[Exit]:
        self._submit_if_due()
        for spool in self._tracker.spools:
            if spool.take_ended():
                self._looking.hurry()
        self._look_if_due()
        if not self._exits:
            self._world.sleep(timeout)
        return self._take_exits()

    def withdraw(self) -> list[Exit]:
        return self._backlog.withdraw() + self._tracker.withdraw(self._tracker.batches)

    def cancel(self) -> list[Exit]:
        self._cancelled_arrays.clear()
        exits = super().cancel()
        if self._tracker.jobs:
            log.error("Slurm did not confirm the end of %d jobs. Check `squeue`.", self._tracker.jobs)
        return exits

    def _cancel_arrays(self) -> None:
        arrays = {batch.array for batch in self._tracker.batches if batch.array} - self._cancelled_arrays
        if arrays and self._slurm.cancel(sorted(arrays)).ok:
            self._cancelled_arrays |= arrays

    def _look_after_cancelling(self) -> None:
        """A job that we have cancelled counts as stopped. A controller that does not answer raises nothing here."""
        found = self._tracker.look(self._world.now())
        if isinstance(found, Answer):
            return
        for ended in found:
            self._exits.append(replace(ended, state=State.STOPPED) if ended.state == State.CANCELLED else ended)

    def close(self) -> None:
        tracker = self._tracker
        if tracker.jobs:
            self._log_left_running(tracker.jobs)
            return
        deadline = self._world.now() + _STRAY_SECONDS
        while tracker.strays and self._world.now() < deadline:
            tracker.look(self._world.now())
            if tracker.strays:
                self._world.sleep(1)
        for spool in tracker.spools:
            if not any(script.startswith(f"{spool.path}/") for script, _ in tracker.spared):
                spool.remove()

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted = {(attempt.started.rank, attempt.started.attempt) for attempt in attempts}
        others = {(each.rank, each.attempt) for each in self._ledger.attempts.unended()} - wanted
        adopted: set[int] = set()
        if not (wanted or others):
            return adopted
        # A withdrawn attempt is submitted again under its number, so the latest batch counts.
        for spool in reversed(self._tracker.spools):
            for number, manifest, array in reversed(list(spool.batches())):
                for index in _jobs_with(others, manifest):
                    self._tracker.spared.add((spool.script(number), index))
                jobs = _jobs_with(wanted, manifest)
                if jobs:
                    self._follow(spool, number, manifest.output, jobs, array)
                for start in chain.from_iterable(jobs.values()):
                    wanted.discard((start.rank, start.attempt))
                    adopted.add(start.rank)
        if adopted:
            self._log_adopted(self._tracker.jobs)
        return adopted

    def heartbeats(self) -> list[Heartbeat]:
        return self._tracker.heartbeats()

    def _first_request(self) -> JobRequest:
        return self._request

    def _nothing_to_raise(self, need: Need) -> str:
        return f"The job asks for no amount of {need}, so there is none to raise. Ask for one."

    def can_avoid(self, host: str) -> bool:
        left = self._partition().nodes - self._excluded - {host}
        return "nodelist" not in self._options.given and len(left) >= self._config.nodes_per_rank

    def exclude(self, host: str) -> None:
        self._excluded.add(host)
        self._exits += self._tracker.withdraw(self._tracker.batches)  # or those that wait could still land there

    def _partition(self) -> Partition:
        now = self._world.now()
        if self._known_partition is None or now - self._partition_asked_at >= PARTITION_SECONDS:
            self._known_partition = super()._partition()
            self._partition_asked_at = now
        return self._known_partition

    def _follows_arrays(self) -> bool:
        return bool(self._tracker.batches)

    def _follow(
        self, spool: Spool, number: int, output: str, jobs: dict[int, Sequence[Start]], array: str | None
    ) -> None:
        self._tracker.batches.append(Batch(spool, number, output, jobs=jobs, array=array, since=self._world.now()))

    def _look(self) -> None:
        now = self._world.now()
        found = self._tracker.look(now)
        if isinstance(found, Answer):
            self._note_silence(found, now)
            return
        self._exits += found
        self._silent_since = None
        self._holds.note(self._tracker.held, self._tracker.jobs, now)
        self._hurry_after_look(any_ended=bool(found), is_unsettled=self._tracker.unsettled)

    def _note_silence(self, failure: Answer, now: float) -> None:
        if self._silent_since is None:
            self._silent_since = now
            patience = duration(self._policy.scheduler_patience)
            log.warning("Slurm does not answer (%s). Trying again for up to %s.", redact(failure.text), patience)
        self._raise_if_out_of_patience(now - self._silent_since, failure)

    def _room(self) -> int:
        """Return how many jobs the next array may have."""
        return min(self._config.workers - self._tracker.jobs, self._next_array_size)

    def _may_submit(self) -> bool:
        return self._room() > 0 and self._silent_since is None

    def _submit_next(self) -> None:
        jobs = self._backlog.take(self._room(), lambda submission: bool(self._failed_on(submission)))
        self._last_batch_number += 1
        number = self._last_batch_number
        starts = tuple(_starts_of(job) for job in jobs)
        self._spool.add(number, Manifest(starts, self._options.output), self._options.script())
        avoid = self._hosts_to_avoid(jobs)
        answer = self._sbatch(number, jobs, avoid)
        if avoid and not answer.ok and answer.refusal is Refusal.REJECTED:
            answer = self._sbatch(number, jobs, set())  # a constraint may leave no other node
        never_fits = self._never_fits(answer, len(jobs))
        if answer.may_have_submitted:
            self._note_submitted(number, starts, answer)
            return
        self._spool.forget(number)
        if answer.refusal is Refusal.REJECTED or never_fits:
            self._reject(chain.from_iterable(starts), answer)
            if never_fits and answer.is_own_quota:  # the jobs behind it would each be refused in turn
                rest, self._backlog.submissions = self._backlog.submissions, []
                self._reject(_starts_of(rest), answer)
            self._submitting.hurry()
        else:
            self._put_back_for_smaller_array(jobs, answer.refusal)

    def _note_submitted(self, number: int, starts: Sequence[Sequence[Start]], answer: Answer) -> None:
        array = None
        if answer.ok and answer.text.strip():
            array = job_id(answer.text, self._config.job_id_reader)
        self._follow(self._spool, number, self._options.output, dict(enumerate(starts)), array)
        if array:
            self._spool.note_id(number, array)
        self._next_array_size = min(self._max_array_size, 2 * self._next_array_size)
        self._looking.hurry()
        is_full = len(starts) == self._max_array_size
        self._submitting.hurry(self._config.seconds_between_arrays if is_full else 0)

    def _put_back_for_smaller_array(self, jobs: list[list[Submission]], refusal: Refusal) -> None:
        """An array that is larger than the whole quota would wait for ever, so the next one is half as large."""
        self._backlog.put_back(jobs)
        if refusal is Refusal.QUOTA and self._next_array_size == self._max_array_size:
            log.info("Slurm's submit quota is full. Waiting for room.")
        self._next_array_size = max(1, len(jobs) // 2)
        if refusal is Refusal.ARRAY_TOO_LARGE:
            self._max_array_size = self._next_array_size
        if len(jobs) > 1:
            self._submitting.hurry()

    def _never_fits(self, answer: Answer, jobs: int) -> bool:
        """Say whether a single job is over a limit that no other job's end would lift."""
        if answer.ok or not answer.is_own_quota or self._tracker.jobs or self._slurm.has_jobs():
            self._no_room_since = None
            return jobs == 1 and not answer.ok and answer.refusal is Refusal.ARRAY_TOO_LARGE
        now = self._world.now()
        if self._no_room_since is None:
            self._no_room_since = now
        return jobs == 1 and now - self._no_room_since >= DOUBT_SECONDS

    def _sbatch(self, number: int, jobs: list[list[Submission]], avoid: set[str]) -> Answer:
        # Once a job has run, the parent is done, and Slurm may have forgotten its id.
        held = not (self._tracker.any_began or self._ledger.hosts)
        options = self._options.sbatch(len(jobs), jobs[0][0].resources, avoid, held_by_parent=held)
        arguments = self._options.script_arguments(str(self._spool.path / "runner.zip"), str(self._spool.path), number)
        return self._slurm.submit([*options, self._spool.script(number), *arguments])

    def _failed_on(self, submission: Submission) -> list[str]:
        return failed_on(self._ledger.attempts.get(submission.start.rank, ()))

    def _hosts_to_avoid(self, jobs: list[list[Submission]]) -> set[str]:
        """A retry goes to another node, which is what tells a bad node from a bad rank. Half the nodes stay open."""
        failures: Counter[str] = Counter()
        for submission in chain.from_iterable(jobs):
            failures.update(self._failed_on(submission))
        if not (failures or self._excluded) or "nodelist" in self._options.given:
            return set()
        nodes = self._partition().nodes
        left = nodes - self._excluded
        if nodes and not left:
            return set()
        worst_first = [host for host, _ in failures.most_common() if host in left]
        return self._excluded | set(worst_first[: len(left) // 2])


def _starts_of(submissions: Sequence[Submission]) -> tuple[Start, ...]:
    return tuple(submission.start for submission in submissions)


def _jobs_with(attempts: Set[tuple[int, int]], manifest: Manifest) -> dict[int, Sequence[Start]]:
    """Return the starts of these attempts, each given as a rank and a number, by the index of their job."""
    jobs: dict[int, Sequence[Start]] = {}
    for index, starts in enumerate(manifest.jobs):
        matching = [start for start in starts if (start.rank, start.attempt) in attempts]
        if matching:
            jobs[index] = matching
    return jobs
