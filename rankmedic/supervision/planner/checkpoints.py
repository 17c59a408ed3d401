"""Chooses the steps whose calls a checkpoint logs, and says what a report should know of that."""

import math
from collections.abc import Iterator, Sequence

from rankmedic.errors import RankmedicError
from rankmedic.model.checkpoints import Logging, StepLogging
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.settings import Settings
from rankmedic.text.words import duration, some

_MIN_LOST_SECONDS = 5
"""Checkpoints are suggested only if one failed attempt lost this much time."""
_MIN_LOST_SHARE = 0.05
"""All failed attempts together must also have lost this share of the stage's time."""
_USUAL_INTERVAL = 300


def logged_steps(steps: Sequence[StepLogging], settings: Settings) -> tuple[int, ...]:
    if not settings.policy.checkpoint_every:
        return ()
    return tuple(
        place for place, step in enumerate(steps) if step.logging is Logging.STOCK or _is_declared(step, settings)
    )


def refuse_impossible(stage: StageState, settings: Settings) -> None:
    for number, step in enumerate(stage.workload.step_logging, 1):
        if step.logging is Logging.NEVER and _is_declared(step, settings):
            raise RankmedicError(f"--stateless {step.names[0]}: step {number} cannot be logged, because {step.reason}")


def unmatched_names(stages: Sequence[StageState], settings: Settings) -> list[str]:
    known = {name for stage in stages for step in stage.workload.step_logging for name in step.names}
    return [name for name in settings.options.stateless if name not in known]


def refuse_unmatched(names: Sequence[str], stages: Sequence[StageState]) -> None:
    if names:
        steps = (step for stage in stages for step in stage.workload.step_logging)
        choices = some(dict.fromkeys(step.names[0] for step in steps if step.logging is Logging.IF_DECLARED))
        hint = f"You could declare {choices}" if choices else "None of them needs it"
        raise RankmedicError(f"--stateless {names[0]}: no step has a class or a function of that name. {hint}")


def notes_on(steps: Sequence[StepLogging], settings: Settings) -> Iterator[str]:
    if not (settings.policy.checkpoint_every and steps):
        return
    logged = logged_steps(steps, settings)
    for place, step in enumerate(steps):
        name = f"Step {place + 1} ({step.names[0]})"
        if step.logging is Logging.IF_DECLARED and step.reason and place in logged:
            yield f"{name} is declared stateless, although {step.reason}. Its output may then differ."
        elif step.logging is Logging.IF_DECLARED and step.reason:
            yield (
                f"{name} is left out of the checkpoints, because {step.reason}. Turn that off, or accept the "
                f"difference with --stateless {step.names[0]}."
            )
    if not logged:
        yield "No step is known to be stateless, so --checkpoint-every stores nothing. Declare one with --stateless."


def checkpoint_advice(stage: StageState) -> str | None:
    """Suggest checkpoints if failed attempts lost much time in steps that those would cover."""
    assert stage.queue
    times = _seconds_lost(stage)
    if max(times, default=0) < _MIN_LOST_SECONDS or sum(times) < _MIN_LOST_SHARE * stage.queue.usage.seconds:
        return None
    interval = min(_USUAL_INTERVAL, math.ceil(max(times) / 10))
    return (
        f"Failed attempts lost {duration(sum(times))} in steps that a checkpoint covers. With --checkpoint-every "
        f"{interval}, a retry would resume there."
    )


def _seconds_lost(stage: StageState) -> list[float]:
    """Return how long each failed attempt of this run spent in the steps that a checkpoint would cover."""
    steps = stage.workload.step_logging
    covered = [place for place, step in enumerate(steps) if step.logging is Logging.STOCK]
    times = []
    for attempts in stage.ledger.attempts.eventful.values():
        for attempt in attempts:
            if attempt.run != stage.run or not (attempt.judged and attempt.ended):
                continue
            progress = attempt.ended.progress
            if progress and len(progress.steps) == len(steps):
                times.append(sum(progress.steps[place].seconds for place in covered))
    return times


def _is_declared(step: StepLogging, settings: Settings) -> bool:
    return not set(step.names).isdisjoint(settings.options.stateless)
