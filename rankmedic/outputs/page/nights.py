"""The page of a pipeline over many nights."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rankmedic.model.report import Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.page.overview import Tone, verdict
from rankmedic.outputs.page.templates import fill
from rankmedic.text.words import count, duration, some

PLOTTED_CAUSES = 5
_OTHER, _RECOVERED = "Other causes", ", recovered"
_TONES: dict[str, str] = {"Complete": Tone.GOOD, "Needs a look": Tone.DOUBTFUL, "Bad": Tone.BAD}


@dataclass(frozen=True, slots=True)
class Row:
    began: float
    name: str
    report: Report | None
    link: str | None
    seconds: float | None
    reports: Sequence[Report]
    """Those of all the night's runs."""
    unusual: Sequence[str] = ()
    """How its document counts differ from those of the nights before."""

    @property
    def verdict(self) -> tuple[Tone, str]:
        found = verdict(self.report) if self.report else (Tone.BAD, "No report")
        return (Tone.DOUBTFUL, "Complete, unusual") if self.unusual and found[0] is Tone.GOOD else found

    @property
    def reasons(self) -> list[str]:
        """Say why the night was bad or unusual, and what it took."""
        if (report := self.report) is None:
            return ["It is still running, or its supervisor died."]
        groups = [group for stage in report.stages for group in stage.groups]
        found = [f"{count(len(g.ranks), 'rank')} failed with {g.phrase}: {g.line:.120}" for g in groups[:3]]
        found += [f"{count(len(groups) - 3, 'more cause')}."] * (len(groups) > 3)
        found += filter(None, [report.script_error, report.stopped_because and f"Stopped {report.stopped_because}."])
        found += dict.fromkeys([*(alert.text for alert in report.alerts), *self.unusual])
        found += [line for stage in report.unverified if (line := phrasing.unverified_line(stage))][:1]
        if not (found or report.ok):
            found = [*report.warnings, *(line for stage in report.stages for line in phrasing.state_lines(stage, 5))]
        if len(self.reports) > 1 and not all(each.ok for each in self.reports[:-1]):
            earlier = (g.phrase for each in self.reports[:-1] for stage in each.stages for g in stage.groups)
            causes = f", after {names}" if (names := some(dict.fromkeys(earlier), 3)) else ""
            found.append(f"It {'needed' if report.ok else 'has had'} {len(self.reports)} runs{causes}.")
        return found

    @property
    def documents(self) -> int | None:
        """Return what the last stage that counts documents wrote, or else read."""
        counts = (stage.documents for stage in reversed(self.report.stages if self.report else ()))
        return next((n for each in counts for n in (each.written, each.read) if n is not None), None)

    @property
    def failed(self) -> Counter[str]:
        """Count the ranks that a run of the night gave up, by their last cause."""
        return Counter(self._given_up().values())

    @property
    def recovered(self) -> Counter[str]:
        """Count the ranks that failed, and completed without anybody's help."""
        stages, given_up = (stage for report in self.reports for stage in report.stages), self._given_up()
        found = {(each.phrase, s.logging_dir, rank) for s in stages for each in s.recoveries for rank in each.ranks}
        return Counter(sorted(phrase for phrase, folder, rank in found if (folder, rank) not in given_up))

    def _given_up(self) -> dict[tuple[str, int], str]:
        stages = (stage for report in self.reports for stage in report.stages)
        return {(s.logging_dir, rank): group.phrase for s in stages for group in s.groups for rank in group.ranks}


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
    totals = sum((row.failed + row.recovered for row in rows), Counter[str]())
    causes = [phrase for phrase, _ in totals.most_common(PLOTTED_CAUSES)] + [_OTHER] * (len(totals) > PLOTTED_CAUSES)
    styles = {phrase: f"cause{number}" for number, phrase in enumerate(causes)}
    styles |= {phrase + _RECOVERED: f"{style} faint" for phrase, style in styles.items()}

    def by_cause(row: Row) -> dict[str, float]:
        found = Counter[str]()
        for ending, counted in (("", row.failed), (_RECOVERED, row.recovered)):
            for phrase, ranks in counted.items():
                found[(phrase if phrase in causes else _OTHER) + ending] += ranks
        return {label: found[label] for label in styles}

    plots = [
        _plot("Documents", rows, lambda row: {"": row.documents or 0}, "{:,.0f}".format),
        _plot("Duration", rows, lambda row: {"": row.seconds or 0}, duration),
        _plot("Ranks that failed", rows, by_cause, "{:,.0f}".format, styles),
    ]
    shown = [plot for plot in plots if plot.bars]
    tone = rows[-1].verdict[0] if rows else Tone.GOOD
    tone = Tone.DOUBTFUL if tone is Tone.GOOD and any(row.verdict[0] is Tone.BAD for row in rows) else tone
    return fill("nights.html.j2", name=name, tone=tone, rows=rows, missing=missing, plots=shown, summary=summary(rows))


def summary(rows: Sequence[Row]) -> str:
    bad = [row for row in rows if row.verdict[0] is Tone.BAD]
    doubtful = sum(row.verdict[0] is Tone.DOUBTFUL for row in rows)
    said = f"{len(bad):,} of {count(len(rows), 'night')} {'was' if len(bad) == 1 else 'were'} bad"
    said += f", most recently {bad[-1].name}." if bad else "."
    said += f" {doubtful:,} more {'needs' if doubtful == 1 else 'need'} a look." * bool(doubtful)
    return f"{said} These are the results as each night ended, and rankmedic verify checks the output as it is now."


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
    used = {bar.style for bar in bars}
    return Plot(title, spell(top), bars, {label: style for label, style in (styles or _TONES).items() if style in used})
