"""The page of a pipeline over many nights."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rankmedic.model.report import Group, Recovery, Report
from rankmedic.outputs.page.overview import Tone, verdict
from rankmedic.outputs.page.templates import fill
from rankmedic.text.words import duration

PLOTTED_CAUSES = 5
_OTHER = "Other causes"


@dataclass(frozen=True, slots=True)
class Row:
    began: float
    name: str
    report: Report | None
    link: str | None
    seconds: float | None
    reports: Sequence[Report]
    """Those of all the night's runs."""

    @property
    def verdict(self) -> tuple[Tone, str]:
        return verdict(self.report) if self.report else (Tone.BAD, "No report")

    @property
    def documents(self) -> int | None:
        """Return what the last stage that counts documents wrote, or else read."""
        counts = (stage.documents for stage in reversed(self.report.stages if self.report else ()))
        return next((n for each in counts for n in (each.written, each.read) if n is not None), None)

    @property
    def failures(self) -> Counter[str]:
        """Count the ranks that failed by cause, with those that recovered."""
        found: set[tuple[str, str, int]] = set()
        for stage in (stage for report in self.reports for stage in report.stages):
            causes: list[Group | Recovery] = [*stage.groups, *stage.recoveries]
            found |= {(each.phrase, stage.logging_dir, rank) for each in causes for rank in each.ranks}
        return Counter(sorted(phrase for phrase, _, _ in found))


@dataclass(frozen=True, slots=True)
class Bar:
    """One piece of a night's bar. `bottom` and `height` are shares of the tallest bar."""

    place: int
    bottom: float
    height: float
    style: str
    label: str


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    top: str
    bars: list[Bar]
    legend: Mapping[str, str]


def render(name: str, rows: Sequence[Row], missing: Sequence[str] = ()) -> str:
    totals = sum((row.failures for row in rows), Counter[str]())
    causes = [phrase for phrase, _ in totals.most_common(PLOTTED_CAUSES)] + [_OTHER] * (len(totals) > PLOTTED_CAUSES)
    styles = {phrase: f"cause{number}" for number, phrase in enumerate(causes)}

    def by_cause(row: Row) -> dict[str, float]:
        found = Counter[str]()
        for phrase, ranks in row.failures.items():
            found[phrase if phrase in styles else _OTHER] += ranks
        return {phrase: found[phrase] for phrase in causes}

    plots = [
        _plot("Documents", rows, lambda row: {"": row.documents or 0}, "{:,.0f}".format),
        _plot("Duration", rows, lambda row: {"": row.seconds or 0}, duration),
        _plot("Ranks that failed, with those that recovered", rows, by_cause, "{:,.0f}".format, styles),
    ]
    return fill("nights.html.j2", name=name, rows=rows, missing=missing, plots=[plot for plot in plots if plot.bars])


def _plot(
    title: str,
    rows: Sequence[Row],
    measure: Callable[[Row], Mapping[str, float]],
    spell: Callable[[float], str],
    styles: Mapping[str, str] | None = None,
) -> Plot:
    values, bars = list(map(measure, rows)), []
    top = max((sum(each.values()) for each in values), default=0)
    for place, (row, pieces) in enumerate(zip(rows, values, strict=True)):
        bottom = 0.0
        for name, value in (piece for piece in pieces.items() if piece[1]):
            style = styles[name] if styles else row.verdict[0]
            bars.append(Bar(place, bottom / top, value / top, style, f"{row.name}: {spell(value)} {name}".rstrip()))
            bottom += value
    return Plot(title, spell(top), bars, styles or {})
