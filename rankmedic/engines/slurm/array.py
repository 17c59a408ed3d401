"""Submits a user's own array script, as a person would, and follows it from outside.

Nothing of ours runs in its jobs. So the supervisor reads each task's log, and writes its receipt and its marker.
"""

import logging
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rankmedic.engines.base import Engine, Submission
from rankmedic.engines.jobs import Allowance, Backlog, exits_for, more_of
from rankmedic.engines.slurm.commands import UNSTARTED, Answer, Commands, Listed, Refusal, Slurm, job_id
from rankmedic.engines.slurm.engine import CANCEL_SECONDS
from rankmedic.engines.slurm.options import allowance_in, flags
from rankmedic.engines.slurm.pace import Pace
from rankmedic.engines.slurm.task_logs import TaskLogs
from rankmedic.engines.slurm.tracker import DOUBT_SECONDS, HOPELESS
from rankmedic.errors import RankmedicError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.store import Journal
from rankmedic.model.engines import ArrayConfig
from rankmedic.model.events import Resources, Submitted
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Progress, Start, State
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Reading, Receipt
from rankmedic.runner.receipts import ReceiptWriter
from rankmedic.storage.layout import log_name, marker_name
from rankmedic.text.clean import clean
from rankmedic.text.ranges import format_ranks
from rankmedic.text.redact import redact
from rankmedic.text.unnoticed import unnoticed_death
from rankmedic.text.words import duration

log = logging.getLogger(__name__)


@dataclass
class _Array:
    submitted: Submitted
    tasks: dict[int, Start]
    """Those that have not ended, by their ids."""
    since: float = field(default_factory=time.monotonic)
    running: dict[int, tuple[str, float]] = field(default_factory=dict)
    """The node of each task that has been seen to run, and since when."""
    hopeless_since: dict[int, float] = field(default_factory=dict)
    ended_by_us: dict[int, tuple[State, str]] = field(default_factory=dict)


class ArrayEngine(Engine):
    name = "Slurm"
    outlives_supervisor = True

    def __init__(self, config: ArrayConfig, journal: Journal, policy: Policy) -> None:
        self._config, self._script, self._journal, self._policy = config, config.script, journal, policy
        self.capacity = self._size = len(config.script.ids)
        self._slurm = Slurm(
            Commands(config.environment, self._script.submitted_from), self._script.options.get("clusters")
        )
        self._logs, self._backlog = TaskLogs(self._script, self._slurm), Backlog(1)
        self._submitting, self._looking = Pace(time.monotonic), Pace(time.monotonic)
        self._arrays: list[_Array] = []
        self._exits: list[Exit] = []
        self._answered_at = time.monotonic()

    def submit(self, submissions: Sequence[Submission]) -> None:
        for each in submissions:
            if each.start.items:
                self._backlog.submissions.append(each)
            else:  # its task was dropped, or may stay failed
                self._exits.append(self._complete(each.start, Exit(rank=each.start.rank, attempt=each.start.attempt)))

    def poll(self, timeout: float) -> list[Exit]:
        if self._backlog.submissions and self._room() > 0 and self._submitting.allows():
            self._submit_next()
        if self._arrays and self._looking.allows():
            self._look()
        exits, self._exits = self._exits, []
        return exits

    def withdraw(self) -> list[Exit]:
        for array in (each for each in self._arrays if each.submitted.array):
            self._slurm.cancel(["--state=PENDING", str(array.submitted.array)])
            array.ended_by_us |= dict.fromkeys(array.tasks.keys() - array.running.keys(), (State.WITHDRAWN, ""))
        self._looking.hurry()
        return self._backlog.withdraw()

    def cancel(self) -> list[Exit]:
        self._exits += self.withdraw()
        deadline = time.monotonic() + CANCEL_SECONDS
        while self._arrays and time.monotonic() < deadline:
            for array in self._arrays:
                array.ended_by_us = dict.fromkeys(array.tasks, (State.STOPPED, "")) | array.ended_by_us
            if ids := [each.submitted.array for each in self._arrays if each.submitted.array]:
                self._slurm.cancel(ids)
            time.sleep(1)
            self._look()
        exits, self._exits = self._exits, []
        return exits

    def close(self) -> None:
        if left := sum(len(array.tasks) for array in self._arrays):
            log.warning("%d Slurm jobs are still running. The same command adopts them.", left)

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted, adopted = {each.started.rank: each.started for each in attempts}, set[int]()
        for submitted in reversed(self._journal.ledger.submissions.values()):
            own = {t: wanted.pop(r) for t, r in submitted.tasks.items() if r in wanted and wanted[r].at <= submitted.at}
            if tasks := {
                task: Start(s.rank, s.attempt, "", items=((str(task), str(task)),)) for task, s in own.items()
            }:
                self._arrays.append(_Array(submitted, tasks))
                adopted |= {start.rank for start in tasks.values()}
        if adopted:
            log.info("Adopted %d Slurm jobs.", len(adopted))
        return adopted

    def heartbeats(self) -> list[Heartbeat]:
        running = ((array, task) for array in list(self._arrays) for task in list(array.running))
        starts = ((array, task, array.tasks.get(task)) for array, task in running)
        return [Heartbeat(s.rank, s.attempt, _progress(array, task, ""), "") for array, task, s in starts if s]

    def remedy(self, need: Need, attempts: Sequence[Attempt], *, last_try: bool) -> Resources | str:
        script, partition = self._script, self._slurm.partition(self._script.options.get("partition"))
        most = Allowance(partition.memory_mb and partition.memory_mb / 1024 / script.cpus, partition.minutes)
        asked = allowance_in(script.options, script.cpus)
        more = more_of(need, attempts, asked, most, self._policy, self._memory_option, last_try=last_try)
        if more is None and need in (Need.MEMORY, Need.TIME):
            return (
                f"The script asks for no amount of {need}. Add `#SBATCH --{'mem' if need is Need.MEMORY else 'time'}`."
            )
        return more or super().remedy(need, attempts, last_try=last_try)

    def _memory_option(self, per_cpu_gb: float) -> str:
        name, cpus = ("mem", self._script.cpus) if "mem" in self._script.options else ("mem-per-cpu", 1)
        return f"--{name}={round(per_cpu_gb * cpus * 1024)}M"

    def _room(self) -> int:
        """The script's `%` holds for its retries too."""
        limit = self._script.limit
        return limit - sum(min(len(each.tasks), each.submitted.limit or limit) for each in self._arrays) if limit else 1

    def _submit_next(self) -> None:
        jobs = self._backlog.take(self._size, lambda each: each.start.attempt)
        tasks = {int(each.start.items[0][1]): each.start for (each,) in jobs}
        limit = self._script.limit and self._room()
        is_whole = len(tasks) == len(self._script.ids)
        script = self._script.path if is_whole else self._with_whole_array()
        queue = self._slurm.queue()
        record = Submitted(
            tasks={task: start.rank for task, start in tasks.items()},
            script=script,
            limit=limit,
            after=max((int(job.array) for job in queue if job.script == script), default=0)
            if isinstance(queue, list)
            else 0,
        )
        self._note(record)
        self._logs.note_sizes(tasks)
        ranges = None if is_whole else format_ranks(tasks, separator=",") + (f"%{limit}" if limit else "")
        answer = self._sbatch(script, ranges, jobs[0][0])
        if answer.ok or answer.refusal is Refusal.UNCERTAIN:
            self._note(
                record := replace(record, array=job_id(answer.text, None) if answer.ok and answer.text else None)
            )
            self._arrays.append(_Array(record, tasks))
            self._answered_at = time.monotonic()
            self._looking.hurry()
            self._submitting.hurry()
            return
        self._note(replace(record, tasks={}))
        has_waited = not self._arrays and time.monotonic() - self._answered_at > self._policy.scheduler_patience
        if answer.refusal is Refusal.QUOTA and not has_waited:
            self._backlog.put_back(jobs)
            self._size = max(1, len(jobs) // 2)
        else:
            self._exits += exits_for(tasks.values(), State.REJECTED, redact(clean(answer.text)))

    def _sbatch(self, script: str, ranges: str | None, first: Submission) -> Answer:
        options, resources, start = dict(self._script.given), first.resources, first.start
        options |= {"array": ranges} if ranges else {}
        if resources.memory_gb:
            name, _, size = self._memory_option(resources.memory_gb).removeprefix("--").partition("=")
            options[name] = size
        options |= {"time": str(-int(-resources.minutes))} if resources.minutes else {}
        last = self._journal.ledger.attempts[start.rank][:-1]
        if last and last[-1].host and self._script.options.get("dependency", "singleton") != "singleton":
            options["dependency"] = ""  # it was met when the task first ran, and Slurm may have forgotten that job
        variables = {
            "RANKMEDIC_WORLD_SIZE": self.capacity,
            "RANKMEDIC_ATTEMPT": start.attempt,
            "ATTEMPT": start.attempt,
        }
        environment = {**self._config.environment, **{name: str(value) for name, value in variables.items()}}
        words = [
            f"--{name}=" if name == "dependency" and not value else flags({name: value})[0]
            for name, value in options.items()
        ]
        return Commands(environment, self._script.submitted_from)(["sbatch", *words, script, *self._config.arguments])

    def _with_whole_array(self) -> str:
        """Return a script that executes the user's, and tells it of the whole array and not of the part submitted.

        One that shares out its work by `SLURM_ARRAY_TASK_COUNT` would otherwise do other work in a retry.
        """
        script, folder = self._script, Path(self._config.logs, f"rankmedic-{self._journal.invocation}")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (copy := folder / "script").write_bytes(script.text)
        variables = (f"{name}={value}" for name, value in script.whole_array().items())
        line = f'exec env {shlex.join([*variables, *script.interpreter, str(copy)])} "$@"'
        (wrapper := folder / "part" / script.name).parent.mkdir(exist_ok=True)
        wrapper.write_bytes(os.fsencode("\n".join(["#!/bin/sh", *script.header, line, ""])))
        return str(wrapper)

    def _note(self, record: Submitted) -> None:
        self._journal.record(record)
        self._journal.flush()

    def _look(self) -> None:
        queue, now = self._slurm.queue(), time.monotonic()
        if isinstance(queue, Answer):
            if now - self._answered_at > self._policy.scheduler_patience:
                raise RankmedicError(f"Slurm has not answered for {duration(now - self._answered_at)}: {queue.text}")
            return
        self._answered_at, listed = now, {(job.array, job.index): job for job in queue}
        for array in self._arrays:
            if array.submitted.array or self._identify(array, queue, now):
                self._follow(array, listed, now)
        self._arrays = [array for array in self._arrays if array.tasks]
        if self._exits:
            self._submitting.hurry()
        if self._exits or self._logs.awaited:
            self._looking.hurry()

    def _identify(self, array: _Array, queue: Sequence[Listed], now: float) -> bool:
        """Find the job of a submission that got no answer."""
        record = array.submitted
        own = (job for job in queue if job.script.partition(" ")[0] == record.script.partition(" ")[0])
        if ids := [int(job.array) for job in own if int(job.array) > record.after and job.index in array.tasks]:
            array.submitted = replace(record, array=str(min(ids)))
            self._note(array.submitted)
        elif now - array.since >= DOUBT_SECONDS:
            self._exits += exits_for(array.tasks.values(), State.WITHDRAWN)
            array.tasks.clear()
        self._looking.hurry()
        return bool(ids)

    def _follow(self, array: _Array, listed: dict[tuple[str, int], Listed], now: float) -> None:
        number = str(array.submitted.array)
        is_forgotten = any((number, task) not in listed for task in array.tasks)
        accounts = self._slurm.accounts([number], latest=True) if is_forgotten else {}
        for task in list(array.tasks):
            job = listed.get((number, task))
            unstarted = None if task in array.running else listed.get((number, UNSTARTED))
            if job and not job.has_ended:
                self._watch(array, job, now)
            elif ended := self._exit_of(array, task, job or accounts.get((number, task)) or unstarted):
                self._exits.append(ended)
                del array.tasks[task]
                array.running.pop(task, None)

    def _watch(self, array: _Array, job: Listed, now: float) -> None:
        """Slurm requeues a task as it would without us. One that can never start is cancelled."""
        if job.state != "PENDING":
            array.running.setdefault(job.index, (job.node, time.time()))
            if array.ended_by_us.get(job.index, ("",))[0] is State.WITHDRAWN:
                del array.ended_by_us[job.index]
        elif HOPELESS.fullmatch(job.reason) or ("launch" in job.reason and "held" in job.reason):
            self._looking.hurry()
            if now - array.hopeless_since.setdefault(job.index, now) >= DOUBT_SECONDS:
                why = f"Slurm kept the job waiting for a permanent reason: {job.reason}"
                array.ended_by_us[job.index] = State.NOT_STARTED if "launch" in job.reason else State.REJECTED, why
                self._slurm.cancel([f"{job.array}_{job.index}"])

    def _exit_of(self, array: _Array, task: int, job: Listed | None) -> Exit | None:
        """Return None while a network disk may still be hiding its log."""
        start = array.tasks[task]
        ended = Exit(rank=start.rank, attempt=start.attempt)
        if job is None:
            return replace(ended, state=State.LOST, log="Slurm no longer knows this task, so its end is not known.")
        if job.state == "CANCELLED" and task in array.ended_by_us:
            state, why = array.ended_by_us[task]
            return replace(ended, state=State.STOPPED if state is State.WITHDRAWN and job.node else state, log=why)
        if (text := self._logs.read(job) if job.node else "") is None:
            return None
        ended = replace(ended, exit_code=job.exit_code, log=text, progress=_progress(array, task, job.node))
        if job.state == "COMPLETED" or (job.state == "FAILED" and job.exit_code in self._config.ok_exits):
            return self._complete(start, ended)
        return replace(ended, exit_code=job.exit_code or None, state=None if job.state == "FAILED" else job.state)

    def _complete(self, start: Start, ended: Exit) -> Exit:
        folder, names = self._journal.folder, [name for name, _ in start.items]
        death = unnoticed_death(ended.log)
        receipt = Receipt(
            host=ended.progress.host if ended.progress else "",
            final=True,
            readings=(
                Reading(pin=self._config.pin, files=dict.fromkeys([*names, *start.failed_for_good], ""), strided=True),
            ),
            deaths=dict.fromkeys(names, death) if death else {},
            failed_inputs=start.failed_for_good,
        )
        if ended.log or start.attempt > 1:
            folder.write(log_name(start.rank), f"{ended.log}\n".encode())
        folder.patiently("write a receipt", lambda: ReceiptWriter(folder.fs, folder.root, start).save(receipt))
        folder.write(marker_name(start.rank), b"")
        return replace(ended, succeeded=True, log="")


def _progress(array: _Array, task: int, node: str) -> Progress:
    seen_on, since = array.running.get(task, (node, time.time()))
    host = (node or seen_on).partition(",")[0]
    return Progress(
        host=host, pid=0, started=since, seconds=round(time.time() - since), input_file=f"array task {task}"
    )
