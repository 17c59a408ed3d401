"""The page of a pipeline over many nights."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from rankmedic.model.history import NightRecord, Standing
from rankmedic.model.receipts import Documents
from rankmedic.model.report import Report
from rankmedic.model.usage import Usage
from rankmedic.outputs import phrasing
from rankmedic.outputs.page.overview import Tone, verdict
from rankmedic.outputs.page.templates import fill
from rankmedic.text.words import count, duration, some

PLOTTED_CAUSES = 5
_OTHER, _RECOVERED = "Other causes", ", recovered"
_TONES: dict[str, str] = {"Complete": Tone.GOOD, "Needs a look": Tone.DOUBTFUL, "Bad": Tone.BAD}


_VERDICTS = {
    Standing.RUNNING: (Tone.IDLE, "Running"),
    Standing.NO_REPORT: (Tone.BAD, "No report"),
    Standing.REFUSED: (Tone.BAD, "Did not start"),
    Standing.MISSING: (Tone.DOUBTFUL, "No run"),
}


@dataclass(frozen=True, slots=True)
class Row:
    night: NightRecord
    name: str
    link: str | None = None
    unusual: Sequence[str] = ()
    """How its counts differ from those of the nights before, if its own report could not say so."""

    @property
    def report(self) -> Report | None:
        return self.night.report

    @property
    def is_missing(self) -> bool:
        return self.night.standing is Standing.MISSING

    @property
    def verdict(self) -> tuple[Tone, str]:
        if self.report is None:
            return _VERDICTS[self.night.standing]
        tone, words = verdict(self.report)
        if tone is Tone.GOOD and any(stage.dropped_inputs for stage in self.report.stages):
            return Tone.DOUBTFUL, "Complete, input dropped"
        if tone is Tone.GOOD and self.unusual:
            return Tone.DOUBTFUL, "Complete, unusual"
        return tone, words

    @property
    def reasons(self) -> list[str]:
        """Say why the night was bad or unusual, and what it took."""
        if self.night.standing is Standing.REFUSED:
            return list(self.night.reports[-1].warnings)
        if self.night.standing is Standing.NO_REPORT:
            return ["Its supervisor died. The same command resumes it."]
        if self.report is None:
            return []
        reasons = _reasons(self.report, self.unusual)
        *earlier, _ = self.night.reports
        if not all(each.ok for each in earlier):
            phrases = dict.fromkeys(group.phrase for each in earlier for stage in each.stages for group in stage.groups)
            causes = f", after {some(phrases, 3)}" if phrases else ""
            reasons.append(f"It {'needed' if self.report.ok else 'has had'} {len(earlier) + 1} runs{causes}.")
        return reasons

    @property
    def documents(self) -> int | None:
        return _last_count(stage.documents for stage in self.report.stages) if self.report else None

    @property
    def files(self) -> int | None:
        return _last_count(stage.files for stage in self.report.stages) if self.report else None

    @property
    def usage(self) -> Usage:
        return self.report.usage if self.report else Usage()

    @property
    def failed(self) -> Counter[str]:
        """Count the ranks that a run of the night gave up, by their last cause."""
        return Counter(self._given_up().values())

    @property
    def recovered(self) -> Counter[str]:
        """Count the ranks that failed, and completed without anybody's help."""
        stages, given_up = (stage for report in self.night.reports for stage in report.stages), self._given_up()
        found = {(each.phrase, s.logging_dir, rank) for s in stages for each in s.recoveries for rank in each.ranks}
        return Counter(sorted(phrase for phrase, folder, rank in found if (folder, rank) not in given_up))

    def _given_up(self) -> dict[tuple[str, int], str]:
        stages = (stage for report in self.night.reports for stage in report.stages)
        return {(s.logging_dir, rank): group.phrase for s in stages for group in s.groups for rank in group.ranks}


def _reasons(report: Report, unusual: Sequence[str]) -> list[str]:
    groups = [group for stage in report.stages for group in stage.groups]
    reasons = [f"{count(len(each.ranks), 'rank')} failed with {each.phrase}: {each.line:.120}" for each in groups[:3]]
    if len(groups) > 3:
        reasons.append(f"{count(len(groups) - 3, 'more cause')}.")
    if report.script_error:
        reasons.append(report.script_error)
    if report.stopped_because:
        reasons.append(f"Stopped {report.stopped_because}.")
    reasons += dict.fromkeys([*(alert.text for alert in (*report.alerts, *report.known_alerts)), *unusual])
    if dropped := dict.fromkeys(each.file for stage in report.stages for each in stage.dropped_inputs):
        reasons.append(f"Left out with --drop-input: {some(dropped, 5)}.")
    reasons += [line for stage in report.unverified if (line := phrasing.unverified_line(stage))][:1]
    if reasons or report.ok:
        return reasons
    return [*report.warnings, *(line for stage in report.stages for line in phrasing.state_lines(stage, 5))]


def _last_count(stages: Iterable[Documents]) -> int | None:
    """Return what the last stage that has counts wrote, or else read."""
    for counts in reversed(list(stages)):
        for number in (counts.written, counts.read):
            if number is not None:
                return number
    return None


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


def render(name: str, rows: Sequence[Row]) -> str:
    totals = sum((row.failed + row.recovered for row in rows), Counter[str]())
    causes = [phrase for phrase, _ in totals.most_common(PLOTTED_CAUSES)]
    if len(totals) > PLOTTED_CAUSES:
        causes.append(_OTHER)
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
        _plot("Files", rows, lambda row: {"": row.files or 0}, "{:,.0f}".format),
        _plot("Duration", rows, lambda row: {"": row.night.seconds or 0}, duration),
        _plot("Core time", rows, lambda row: {"": row.usage.core_seconds}, duration),
        _plot("GPU time", rows, lambda row: {"": row.usage.gpu_seconds}, duration),
        _plot("Time in queues", rows, lambda row: {"": row.usage.queue_seconds}, duration),
        _plot("Work lost", rows, lambda row: {"": row.usage.lost_seconds}, duration),
        _plot("Ranks that failed", rows, by_cause, "{:,.0f}".format, styles),
    ]
    shown = [plot for plot in plots if plot.bars]
    tone = next((row.verdict[0] for row in reversed(rows) if not row.is_missing), Tone.GOOD)
    if tone is Tone.GOOD and any(row.verdict[0] is Tone.BAD or row.is_missing for row in rows):
        tone = Tone.DOUBTFUL
    return fill("nights.html.j2", name=name, tone=tone, rows=rows, plots=shown, summary=summary(rows))


def summary(rows: Sequence[Row]) -> str:
    nights = [row for row in rows if not row.is_missing]
    bad = [row for row in nights if row.verdict[0] is Tone.BAD]
    said = f"{len(bad):,} of {count(len(nights), 'night')} {'was' if len(bad) == 1 else 'were'} bad"
    said += f", most recently {bad[-1].name}." if bad else "."
    if doubtful := sum(row.verdict[0] is Tone.DOUBTFUL for row in nights):
        said += f" {doubtful:,} more {'needs' if doubtful == 1 else 'need'} a look."
    if nights and rows[-1].is_missing and nights[-1].night.standing is not Standing.RUNNING:
        said += f" Nothing has run since {nights[-1].night.date}."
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
