"""One Ray job: a task on each of its nodes, and when it is over."""

import json
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from rankmedic.journal.files import adapter
from rankmedic.model.messages import Exit, Heartbeat, Start, State
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact

_STATES = {
    "OutOfMemoryError": "OUT_OF_MEMORY",
    "NodeDiedError": "NODE_FAIL",
    "LocalRayletDiedError": "NODE_FAIL",
    "TaskCancelledError": State.CANCELLED,
    "TaskUnschedulableError": State.REJECTED,
    "RuntimeEnvSetupError": State.NOT_STARTED,
}


@dataclass
class NodeTask:
    """A job's task on one node, and what it has said of the ranks."""

    stream: Any
    is_over: bool = False
    state: str | None = None
    """What its end means for a rank that gave no exit of its own."""
    heartbeats: dict[int, Heartbeat] = field(default_factory=dict)
    exits: dict[int, Exit] = field(default_factory=dict)
    other: list[str] = field(default_factory=list)

    def read(self) -> None:
        """Take the next line, which must be ready."""
        try:
            line = ray.get(next(self.stream))
        except StopIteration:
            self.is_over, self.state = True, State.LOST if self.heartbeats else State.NOT_STARTED
            return
        except ray.exceptions.RayError as error:
            self.other += traceback.format_exception_only(error)
            self.is_over, self.state = True, _STATES.get(type(error).__name__)
            return
        try:
            ((kind, fields),) = json.loads(line).items()
            if kind == "Heartbeat":
                self.heartbeats[fields["rank"]] = adapter(Heartbeat).validate_python(fields)
            else:
                self.exits[fields["rank"]] = adapter(Exit).validate_python(fields)
        except (ValueError, AttributeError, LookupError, TypeError):
            self.other = [*self.other[-200:], line]

    @property
    def succeeded(self) -> set[int]:
        return {rank for rank, ended in self.exits.items() if ended.succeeded}

    def exit_of(self, start: Start, state: str | None, why: str = "") -> Exit:
        """Return the rank's own exit. If it gave none, make one with this state and its last heartbeat."""
        if ended := self.exits.get(start.rank):
            return ended
        heartbeat, said = self.heartbeats.get(start.rank), redact(clean("".join([*self.other, why])))
        progress, text = (heartbeat.progress, f"{heartbeat.log}\n{said}") if heartbeat else (None, said)
        return Exit(rank=start.rank, attempt=start.attempt, state=state, progress=progress, log=text)


@dataclass
class RayJob:
    starts: Sequence[Start]
    options: dict[str, Any]
    since: float
    group: Any = None
    """The placement group of a job that spans nodes."""
    tasks: list[NodeTask] = field(default_factory=list)
    """By node."""

    @property
    def heartbeats(self) -> dict[int, Heartbeat]:
        return self.tasks[0].heartbeats if self.tasks else {}

    def finish(self) -> list[Exit] | None:
        """The exits, once the first node is done and the others are done with the ranks that it completed.

        They are not awaited for a rank that it failed, since they may be waiting for it.
        """
        if not self.tasks or not self.tasks[0].is_over:
            return None
        first, *others = self.tasks
        if not all(task.is_over or first.succeeded <= task.exits.keys() for task in others):
            return None
        failed_elsewhere = {
            start.rank: replace(task.exit_of(start, task.state), node_rank=node)
            for node, task in enumerate(others, 1)
            for start in self.starts
            if start.rank in first.succeeded - task.succeeded
        }
        return [failed_elsewhere.get(ended.rank, ended) for ended in self.end(first.state)]

    def end(self, state: str | None, why: str = "") -> list[Exit]:
        """Stop what still runs, and return the exits of the first node."""
        for task in self.tasks:
            with suppress(ray.exceptions.RayError):
                ray.cancel(task.stream, force=True)
        if self.group:
            ray.util.remove_placement_group(self.group)
        first = self.tasks[0] if self.tasks else NodeTask(None)
        return [first.exit_of(start, state, why) for start in self.starts]
