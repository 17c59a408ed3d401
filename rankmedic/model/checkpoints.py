"""The steps whose calls a checkpoint can log, and the names of the log's files."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from rankmedic.model.layout import SUFFIX

_SEGMENT = re.compile(rf"(\d+)\.(\w+)\.(\d+)-(\d+)\.(\d+)\.(\w+){re.escape(SUFFIX)}")


class Logging(Enum):
    STOCK = auto()
    """One of datatrove's steps that is known to be stateless."""
    IF_DECLARED = auto()
    NEVER = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class StepLogging:
    names: tuple[str, ...]
    """Those by which `--stateless` may call it. Messages use the first."""
    logging: Logging
    reason: str | None = None
    """The state that it is known to keep, or why else it is not logged."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """A file of the log, which holds consecutive calls of one step and is never written again."""

    step: int
    fingerprint: str
    """Of the step's code and settings."""
    first: int
    last: int
    """The numbers of those calls in their attempt."""
    attempt: int
    nonce: str

    @property
    def name(self) -> str:
        return f"{self.step}.{self.fingerprint}.{self.first}-{self.last}.{self.attempt}.{self.nonce}{SUFFIX}"

    @classmethod
    def named(cls, name: str) -> Self | None:
        if (found := _SEGMENT.fullmatch(name)) is None:
            return None
        step, first, last, attempt = map(int, found.group(1, 3, 4, 5))
        return cls(step=step, fingerprint=found[2], first=first, last=last, attempt=attempt, nonce=found[6])


@dataclass(frozen=True, slots=True)
class Replayed:
    """The calls of one step that an attempt answered from the log."""

    step: int
    calls: int
    seconds: float
    """What they took when they were made."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointState:
    """What a rank's checkpoint held when one of its attempts had ended."""

    reach: tuple[tuple[int, int], ...] = ()
    """Each step for which that attempt stored calls, with the number of the last."""
    version: str = ""
    """For a command, a digest of the files."""
    is_progress: bool = False
