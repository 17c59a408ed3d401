"""Many nights' tallies, added up. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rankmedic.analysis.history.outcomes import Outcomes, Tally, variant_of
from rankmedic.analysis.intervals import wilson
from rankmedic.model.report import Report
from rankmedic.model.verdict import Verdict
from rankmedic.text.words import count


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
            return f"was seen {count(self.failed, 'time')} before, and never retried"
        return f"recovered {self.recovered:,} of {count(self.retried, 'time')} before"


class History:
    def __init__(self, nights: Iterable[Outcomes]) -> None:
        by_phrase: dict[str, list[list[Tally]]] = defaultdict(list)
        by_variant: dict[str, list[list[Tally]]] = defaultdict(list)
        self.nights = 0
        for night in nights:
            self.nights += 1
            alike: dict[str, list[Tally]] = defaultdict(list)
            for tally in night.tallies:
                alike[tally.phrase].append(tally)
                if tally.variant:
                    by_variant[tally.variant].append([tally])
            for phrase, tallies in alike.items():
                by_phrase[phrase].append(tallies)
        self.kinds = {phrase: replace(_add_up(each), variant="") for phrase, each in by_phrase.items()}
        self.variants = {variant: _add_up(each) for variant, each in by_variant.items()}

    def of(self, verdict: Verdict) -> Record | None:
        variant = variant_of(verdict)
        return self.variants.get(variant) if variant else self.kinds.get(verdict.phrase)

    def annotate(self, report: Report) -> Report:
        """The report, with what became of each of its causes before."""

        def said(record: Record | None) -> str | None:
            return record.describe() if record else None

        stages = (
            replace(
                stage,
                groups=tuple(replace(group, history=said(self.of(group))) for group in stage.groups),
                recoveries=tuple(replace(each, history=said(self.kinds.get(each.phrase))) for each in stage.recoveries),
            )
            for stage in report.stages
        )
        return replace(report, stages=tuple(stages))


def _add_up(nights: Sequence[Sequence[Tally]]) -> Record:
    tallies = [tally for night in nights for tally in night]
    counts = [(sum(t.recovered for t in night), sum(t.retried for t in night)) for night in nights]
    counts = [pair for pair in counts if pair[1]]
    recovered, retried = sum(pair[0] for pair in counts), sum(pair[1] for pair in counts)
    low, high = _interval(counts, recovered, retried)
    return Record(
        phrase=tallies[0].phrase,
        variant=tallies[0].variant,
        line=tallies[-1].line,
        nights=len(counts),
        failed=sum(tally.failed for tally in tallies),
        retried=retried,
        recovered=recovered,
        low=round(low, 4),
        high=round(high, 4),
        mean_retries=round(sum(tally.retries for tally in tallies) / recovered, 2) if recovered else None,
        mean_seconds=round(sum(tally.seconds for tally in tallies) / recovered, 1) if recovered else None,
    )


def _interval(nights: Sequence[tuple[int, int]], recovered: int, retried: int) -> tuple[float, float]:
    """Wilson's, on fewer trials where nights differ more than chance allows: one outage is not 500 experiments."""
    if not 0 < recovered < retried or len(nights) < 2:
        return wilson(recovered, retried)
    share, k = recovered / retried, len(nights)
    variance = k / (k - 1) * sum((good - share * tried) ** 2 for good, tried in nights) / retried**2
    trials = max(k, min(retried, share * (1 - share) / variance)) if variance else retried
    return wilson(share * trials, trials)
