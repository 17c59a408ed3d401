"""What an attempt left behind, and the verdict on it."""

import signal
from dataclasses import dataclass

from rankmedic.model.kinds import Behavior, ExitType, Need, Reaction


@dataclass(frozen=True, slots=True)
class Raised:
    """What the runner read off an exception, and a log does not show."""

    name: str
    bases: tuple[str, ...] = ()
    errno: int | None = None
    status: int | None = None
    request: str | None = None
    """The method and the redacted URL of the request that got that status."""
    library: str | None = None
    """The name and version of the installed library whose code raised it."""


@dataclass(frozen=True, slots=True)
class Evidence:
    log: str = ""
    """The end of the attempt's log."""
    exit_code: int | None = None
    """As a shell gives it (137 for SIGKILL) or as Python does (-9)."""
    state: str | None = None
    """How the scheduler, or the supervisor, says that the attempt ended."""
    input_file: str | None = None
    seconds: float | None = None
    raised: tuple[Raised, ...] = ()

    @property
    def signal(self) -> int | None:
        code = self.exit_code or 0
        return -code if -64 <= code < 0 else code - 128 if 128 < code <= 192 else None

    def describe_exit(self) -> str | None:
        parts = [f"state {self.state}"] if self.state else []
        if self.signal:
            known = self.signal in list(signal.Signals)
            parts.append(f"ended by {signal.Signals(self.signal).name if known else f'signal {self.signal}'}")
        elif self.exit_code is not None:
            parts.append(f"exit code {self.exit_code}")
        return ", ".join(parts) or None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """All its text is redacted."""

    code: int
    phrase: str
    type: ExitType
    behavior: Behavior
    reaction: Reaction
    needs: Need | None
    causer: str
    reason: str
    solution: str
    excerpt: str
    line: str
    """The line that decided it, or how the process ended where no line did."""
    signature: str
    """The same for attempts that failed alike."""
    library: str | None = None
    """The installed library that raised the error, with its version if that is known."""
    http_status: int | None = None
    request: str | None = None
    spec_entry: str | None = None
    """For an unknown failure, a spec file that would match it."""
