"""Submits a user's own array script, as a person would, and follows it from outside.

Nothing of ours runs in its jobs. So the supervisor reads each task's log, and writes its receipt and its marker.
"""

import logging
import math
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rankmedic.engines.base import Submission
from rankmedic.engines.jobs import exits_for
from rankmedic.engines.slurm.base import BaseSlurmEngine, World
from rankmedic.engines.slurm.commands import UNSTARTED, Answer, Commands, Listed, Refusal, job_id
from rankmedic.engines.slurm.options import allowance_in, flags, memory_in_megabytes
from rankmedic.engines.slurm.task_logs import TaskLogs
from rankmedic.engines.slurm.tracker import DOUBT_SECONDS, HOPELESS, why_hopeless
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.store import Journal
from rankmedic.model.engines import ArrayConfig, JobRequest
from rankmedic.model.events import Submitted
from rankmedic.model.kinds import Need
from rankmedic.model.messages import Exit, Heartbeat, Progress, Start, State
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Reading, Receipt
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.storage.layout import log_name, marker_name
from rankmedic.text.ranges import format_ranks
from rankmedic.text.unnoticed import unnoticed_failure
from rankmedic.text.words import duration

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Cancellation:
    """How a task counts once Slurm has cancelled it at our request."""

    state: State
    log: str = ""


@dataclass
class _Array:
    submitted: Submitted
    tasks: dict[int, Start]
    """The tasks that have not ended, by their ids."""
    since: float = field(default_factory=time.monotonic)
    running: dict[int, tuple[str, float]] = field(default_factory=dict)
    """The node of each task that has been seen to run, and since when."""
    hopeless_since: dict[int, float] = field(default_factory=dict)
    forgotten_since: dict[int, float] = field(default_factory=dict)
    """Since when `squeue` has not listed a task, while `sacct` has not said how it ended."""
    ended_by_us: dict[int, _Cancellation] = field(default_factory=dict)

    def was_cancelled_as(self, task: int, state: State) -> bool:
        return task in self.ended_by_us and self.ended_by_us[task].state is state


class ArrayEngine(BaseSlurmEngine):
    def __init__(self, config: ArrayConfig, journal: Journal, policy: Policy) -> None:
        script = config.script
        super().__init__(
            journal,
            policy,
            World(Commands(config.environment, script.submitted_from)),
            clusters=script.options.get("clusters"),
            partition=script.options.get("partition"),
        )
        self._config = config
        self._script = script
        self.capacity = len(script.ids)
        self._next_array_size = self.capacity
        self._logs = TaskLogs(script, self._slurm)
        self._arrays: list[_Array] = []
        self._answered_at = time.monotonic()

    def submit(self, submissions: Sequence[Submission]) -> None:
        for each in submissions:
            if each.start.items:
                self._backlog.submissions.append(each)
            else:  # its task was dropped, or may stay failed
                self._exits.append(self._complete(each.start, Exit(rank=each.start.rank, attempt=each.start.attempt)))

    def poll(self, timeout: float) -> list[Exit]:
        self._submit_if_due()
        self._look_if_due()
        return self._take_exits()

    def withdraw(self) -> list[Exit]:
        for array in self._arrays:
            if not array.submitted.array:
                continue
            self._slurm.cancel(["--state=PENDING", array.submitted.array])
            waiting = array.tasks.keys() - array.running.keys()
            array.ended_by_us |= dict.fromkeys(waiting, _Cancellation(State.WITHDRAWN))
        self._looking.hurry()
        return self._backlog.withdraw()

    def _cancel_arrays(self) -> None:
        stopped = _Cancellation(State.STOPPED)
        for array in self._arrays:
            for task in array.tasks:
                array.ended_by_us.setdefault(task, stopped)
        ids = [array.submitted.array for array in self._arrays if array.submitted.array]
        if ids:
            self._slurm.cancel(ids)

    def close(self) -> None:
        if left := sum(len(array.tasks) for array in self._arrays):
            self._log_left_running(left)

    def adopt(self, attempts: Sequence[Attempt]) -> set[int]:
        wanted = {attempt.started.rank: attempt.started for attempt in attempts}
        adopted: set[int] = set()
        for submitted in reversed(self._journal.ledger.submissions.values()):
            tasks = {}
            for task, rank in submitted.tasks.items():
                if rank in wanted and wanted[rank].at <= submitted.at:
                    started = wanted.pop(rank)
                    tasks[task] = Start(rank, started.attempt, tag="", items=((str(task), str(task)),))
                    adopted.add(rank)
            if tasks:
                self._arrays.append(_Array(submitted, tasks))
        if adopted:
            self._log_adopted(len(adopted))
        return adopted

    def heartbeats(self) -> list[Heartbeat]:
        heartbeats = []
        for array in list(self._arrays):
            for task in list(array.running):
                if start := array.tasks.get(task):
                    heartbeats.append(Heartbeat(start.rank, start.attempt, _progress(array, task, ""), ""))
        return heartbeats

    def _first_request(self) -> JobRequest:
        asked = allowance_in(self._script.options, self._script.cpus)
        return JobRequest(
            cpus=self._script.cpus, memory_gb=asked.memory_gb, memory_option=self._memory_flag, minutes=asked.minutes
        )

    def _nothing_to_raise(self, need: Need) -> str:
        option = "mem" if need is Need.MEMORY else "time"
        return f"The script asks for no amount of {need}. Add `#SBATCH --{option}`."

    def _memory_option(self, per_cpu_gb: float) -> tuple[str, str]:
        """Return the name and the value of the option that asks for so much memory."""
        name, megabytes = memory_in_megabytes(self._script.options, self._script.cpus, per_cpu_gb)
        return name, f"{round(megabytes)}M"

    def _memory_flag(self, per_cpu_gb: float) -> str:
        name, value = self._memory_option(per_cpu_gb)
        return f"--{name}={value}"

    def _room(self) -> int | None:
        """Return how many more tasks may run at once, or None for any number. The script's `%` holds for retries."""
        limit = self._script.limit
        if not limit:
            return None
        return limit - sum(min(len(array.tasks), array.submitted.limit or limit) for array in self._arrays)

    def _may_submit(self) -> bool:
        room = self._room()
        return room is None or room > 0

    def _follows_arrays(self) -> bool:
        return bool(self._arrays)

    def _submit_next(self) -> None:
        jobs = self._backlog.take(self._next_array_size, lambda each: each.start.attempt)
        tasks = {int(each.start.items[0][1]): each.start for (each,) in jobs}
        limit = self._room()
        is_whole = len(tasks) == len(self._script.ids)
        script = self._script.path if is_whole else self._with_whole_array()
        latest = self._latest_array_of(script)
        record = Submitted(
            tasks={task: start.rank for task, start in tasks.items()}, script=script, limit=limit, after=latest
        )
        self._note(record)
        self._logs.note_sizes(tasks)
        ranges = None
        if not is_whole:
            ranges = format_ranks(tasks, separator=",")
            if limit:
                ranges += f"%{limit}"
        answer = self._sbatch(script, ranges, jobs[0][0])
        if answer.may_have_submitted:
            self._note_submitted(record, tasks, answer)
            return
        self._note(replace(record, tasks={}))
        has_waited = not self._arrays and time.monotonic() - self._answered_at > self._policy.scheduler_patience
        if answer.refusal is Refusal.QUOTA and not has_waited:
            self._backlog.put_back(jobs)
            self._next_array_size = max(1, len(jobs) // 2)
        else:
            self._reject(tasks.values(), answer)

    def _latest_array_of(self, script: str) -> int:
        """Return the highest id that the queue lists for this script, or 0."""
        queue = self._slurm.queue()
        if isinstance(queue, Answer):
            return 0
        return max((int(job.array) for job in queue if job.script == script), default=0)

    def _note_submitted(self, record: Submitted, tasks: dict[int, Start], answer: Answer) -> None:
        if answer.ok and answer.text:
            record = replace(record, array=job_id(answer.text, None))
        self._note(record)
        self._arrays.append(_Array(record, tasks))
        self._answered_at = time.monotonic()
        self._looking.hurry()
        self._submitting.hurry()

    def _sbatch(self, script: str, ranges: str | None, first: Submission) -> Answer:
        words = []
        for name, value in self._sbatch_options(ranges, first).items():
            if name == "dependency" and not value:
                words.append("--dependency=")
            else:
                words += flags({name: value})
        environment = {
            **self._config.environment,
            "RANKMEDIC_WORLD_SIZE": str(self.capacity),
            "RANKMEDIC_ATTEMPT": str(first.start.attempt),
            "ATTEMPT": str(first.start.attempt),
        }
        run = Commands(environment, self._script.submitted_from)
        return run(["sbatch", *words, script, *self._config.arguments])

    def _sbatch_options(self, ranges: str | None, first: Submission) -> dict[str, str]:
        options = dict(self._script.given)
        if ranges:
            options["array"] = ranges
        if first.resources.memory_gb:
            name, value = self._memory_option(first.resources.memory_gb)
            options[name] = value
        if first.resources.minutes:
            options["time"] = str(math.ceil(first.resources.minutes))
        earlier = self._journal.ledger.attempts[first.start.rank][:-1]
        if earlier and earlier[-1].host and self._script.options.get("dependency", "singleton") != "singleton":
            options["dependency"] = ""  # it was met when the task first ran, and Slurm may have forgotten that job
        return options

    def _with_whole_array(self) -> str:
        """Return a script that executes the user's, and tells it of the whole array and not of the part submitted.

        One that shares out its work by `SLURM_ARRAY_TASK_COUNT` would otherwise do other work in a retry.
        """
        script = self._script
        folder = Path(self._config.logs, f"rankmedic-{self._journal.invocation}")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy = folder / "script"
        copy.write_bytes(script.text)
        variables = (f"{name}={value}" for name, value in script.whole_array().items())
        line = f'exec env {shlex.join([*variables, *script.interpreter, str(copy)])} "$@"'
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"  # dash drops exported functions, as `module`
        wrapper = folder / "part" / script.name
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_bytes(os.fsencode("\n".join([f"#!{shell}", *script.header, line, ""])))
        return str(wrapper)

    def _note(self, record: Submitted) -> None:
        self._journal.record(record)
        self._journal.flush()

    def _look(self) -> None:
        queue = self._slurm.queue()
        now = time.monotonic()
        if isinstance(queue, Answer):
            self._raise_if_out_of_patience(now - self._answered_at, queue)
            return
        self._answered_at = now
        listed = {(job.array, job.index): job for job in queue}
        for array in self._arrays:
            if array.submitted.array or self._identify(array, queue, now):
                self._follow(array, listed, now)
        self._arrays = [array for array in self._arrays if array.tasks]
        self._note_holds(listed, now)
        self._hurry_after_look(any_ended=bool(self._exits), is_unsettled=bool(self._logs.awaited))

    def _note_holds(self, listed: dict[tuple[str, int], Listed], now: float) -> None:
        held = []
        for array in self._arrays:
            for task in array.tasks:
                job = listed.get((str(array.submitted.array), task))
                if job and job.is_held:
                    held.append(job)
        self._holds.note(held, sum(len(array.tasks) for array in self._arrays), now)

    def _identify(self, array: _Array, queue: Sequence[Listed], now: float) -> bool:
        """Find the job of a submission that got no answer."""
        record = array.submitted
        script = record.script.partition(" ")[0]
        ids = []
        for job in queue:
            if job.script.partition(" ")[0] == script and int(job.array) > record.after and job.index in array.tasks:
                ids.append(int(job.array))
        if ids:
            array.submitted = replace(record, array=str(min(ids)))
            self._note(array.submitted)
        elif now - array.since >= DOUBT_SECONDS:
            self._exits += exits_for(array.tasks.values(), State.WITHDRAWN)
            array.tasks.clear()
        self._looking.hurry()
        return bool(ids)

    def _follow(self, array: _Array, listed: dict[tuple[str, int], Listed], now: float) -> None:
        """Note the exits of the array's tasks that have ended, and watch the others."""
        number = str(array.submitted.array)
        any_forgotten = any((number, task) not in listed for task in array.tasks)
        accounts = self._slurm.accounts([number], latest=True) if any_forgotten else {}
        for task in list(array.tasks):
            job = listed.get((number, task))
            if job and not job.has_ended:
                self._watch(array, job, now)
                continue
            if job is None:
                account = accounts.get((number, task))
                if account and account.has_ended:
                    job = account
                elif task not in array.running:
                    job = listed.get((number, UNSTARTED))
            ended = self._exit_of(array, task, job) if job else self._exit_of_forgotten(array, task, now)
            if ended:
                self._exits.append(ended)
                del array.tasks[task]
                array.running.pop(task, None)

    def _watch(self, array: _Array, job: Listed, now: float) -> None:
        """Slurm requeues a task as it would without us. One that can never start is cancelled."""
        array.forgotten_since.pop(job.index, None)
        if job.is_held:
            array.running.pop(job.index, None)
        elif job.state != "PENDING":
            array.running.setdefault(job.index, (job.node, time.time()))
            if array.was_cancelled_as(job.index, State.WITHDRAWN):
                del array.ended_by_us[job.index]
        elif HOPELESS.fullmatch(job.reason) or job.failed_to_launch:
            self._looking.hurry()
            if now - array.hopeless_since.setdefault(job.index, now) >= DOUBT_SECONDS:
                state = State.NOT_STARTED if "launch" in job.reason else State.REJECTED
                array.ended_by_us[job.index] = _Cancellation(state, why_hopeless(job))
                self._slurm.cancel([f"{job.array}_{job.index}"])

    def _exit_of_forgotten(self, array: _Array, task: int, now: float) -> Exit | None:
        """Return None while the accounting may yet say how the task ended. It may well have succeeded."""
        start = array.tasks[task]
        ended = Exit(rank=start.rank, attempt=start.attempt)
        if array.was_cancelled_as(task, State.STOPPED):
            return replace(ended, state=State.STOPPED)
        if not self._slurm.has_accounting:
            return replace(ended, state=State.LOST, log="Slurm no longer knows this task, so its end is not known.")
        if not array.forgotten_since:
            log.info("Waiting for `sacct` to say how %s_%d ended.", array.submitted.array, task)
        waited = now - array.forgotten_since.setdefault(task, now)
        if waited <= self._policy.scheduler_patience:
            return None
        text = (
            f"Job {array.submitted.array}_{task} has left the queue, and sacct gave no result for {duration(waited)}."
        )
        return replace(ended, state=State.END_UNKNOWN, log=text)

    def _exit_of(self, array: _Array, task: int, job: Listed) -> Exit | None:
        """Return None while a network disk may still be hiding its log."""
        start = array.tasks[task]
        ended = Exit(rank=start.rank, attempt=start.attempt)
        if job.state == "CANCELLED" and task in array.ended_by_us:
            cancellation = array.ended_by_us[task]
            state = cancellation.state
            if state is State.WITHDRAWN and job.node:  # it had begun after all
                state = State.STOPPED
            return replace(ended, state=state, log=cancellation.log)
        text = self._logs.read(job) if job.node else ""
        if text is None:
            return None
        ended = replace(ended, exit_code=job.exit_code, log=text, progress=_progress(array, task, job.node))
        if job.state == "COMPLETED" or (job.state == "FAILED" and job.exit_code in self._config.ok_exits):
            return self._complete(start, ended)
        return replace(ended, exit_code=job.exit_code or None, state=None if job.state == "FAILED" else job.state)

    def _complete(self, start: Start, ended: Exit) -> Exit:
        """Store the log, the receipt and the marker of a task that counts as done."""
        folder = self._journal.folder
        names = [name for name, _ in start.items]
        death = unnoticed_failure(ended.log, self._config.storage_errors)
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
