"""What earlier nights say of the budget for a failure of unknown cause. Pure."""

from dataclasses import dataclass

from rankmedic.model.policy import LearnedBudget
from rankmedic.text.words import count

TRUST_FROM = 3
"""Recoveries, with the interval's low end at `TRUST_LOW` or more."""
TRUST_LOW = 0.15
GIVE_UP_FROM = 12
"""Retried ranks without one recovery, over `GIVE_UP_NIGHTS` or more: a single bad night proves nothing."""
GIVE_UP_NIGHTS = 3
PROBE_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Record:
    phrase: str
    variant: str
    line: str
    nights: int
    """On which it was retried."""
    failed: int
    retried: int
    recovered: int
    low: float
    high: float
    """The 95% interval of the chance that retries recover a rank."""
    mean_retries: float | None
    mean_seconds: float | None

    @property
    def always_fatal(self) -> bool:
        return self.recovered == 0

    def describe(self) -> str:
        if not self.retried:
            return f"was seen {count(self.failed, 'time')} before"
        return f"recovered {self.recovered:,} of {count(self.retried, 'time')} before"


def learned_budget(record: Record | None, usual: int, larger: int, chance: float) -> LearnedBudget | None:
    """`chance`, from 0 to 1, picks the ranks that probe a kind which was given up on."""
    if record is None:
        return None
    learned = f"Learned from history: it {record.describe()}"
    if record.recovered >= TRUST_FROM and record.low >= TRUST_LOW and larger > usual:
        return LearnedBudget(larger, f"{learned}, so it has the larger budget.")
    if record.recovered or record.retried < GIVE_UP_FROM or record.nights < GIVE_UP_NIGHTS:
        return None
    if chance < PROBE_SHARE:
        return LearnedBudget(usual, f"{learned}, but this rank is retried to check that this still holds.")
    return LearnedBudget(0, f"{learned}.")
