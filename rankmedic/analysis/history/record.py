"""Many nights' tallies, added up. Pure."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from itertools import takewhile

from rankmedic.analysis.history.learning import Record, learned_budget
from rankmedic.analysis.history.volume import WINDOW, Night, check_night, usual_documents
from rankmedic.analysis.intervals import wilson
from rankmedic.diagnosis.view import StageView
from rankmedic.journal.outcomes import Outcomes, Tally, variant_of
from rankmedic.model.alerts import Alert
from rankmedic.model.policy import LearnedBudget
from rankmedic.model.receipts import Documents
from rankmedic.model.report import Group, Outcome, Report
from rankmedic.model.verdict import Verdict

Runs = Mapping[str, Outcomes]
"""Those of one logging folder, by their ids, which sort by time."""


class History:
    def __init__(
        self,
        nights: Iterable[Outcomes],
        volumes: Iterable[Night] = (),
        folders: Iterable[Runs] = (),
        refusals: Iterable[str] = (),
    ) -> None:
        """`refusals` are the run ids of the nights that could not start."""
        self._refusals = list(refusals)
        self._folders = sorted(filter(None, folders), key=min)
        self.volumes = sorted(volumes, key=lambda night: night.run)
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

    def budget_for(self, verdict: Verdict, usual: int, larger: int, chance: float) -> LearnedBudget | None:
        return learned_budget(self.of(verdict), usual, larger, chance)

    def annotate(self, report: Report, views: Sequence[StageView]) -> Report:
        """Add what became of each cause before, the usual document counts, and alerts on counts far from them."""

        def said(record: Record | None) -> str | None:
            return record.describe() if record else None

        stages, alerts, kept = [], list[Alert](), _share_of_input_kept(report, views)
        for stage, view in zip(report.stages, views, strict=True):
            earlier, is_command = self._nights_before(view), view.ledger.is_command
            if stage.completed == stage.world_size:
                known = {(alert.kind, alert.logging_dir) for alert in report.alerts}
                counts = stage.files if is_command else stage.documents
                found = list(check_night(counts, earlier, stage.logging_dir, is_command=is_command))
                if kept < 1:  # a fall that the dropped files explain is what the user has asked for
                    whole = Documents(*(number and round(number / kept) for number in astuple(counts)))
                    still_odd = {alert.kind for alert in check_night(whole, earlier, stage.logging_dir)}
                    found = [alert for alert in found if alert.kind in still_odd]
                alerts += (alert for alert in found if (alert.kind, alert.logging_dir) not in known)
            groups = tuple(self._with_record(group, view) for group in stage.groups)
            recoveries = tuple(replace(each, history=said(self.kinds.get(each.phrase))) for each in stage.recoveries)
            usual = usual_documents(earlier)
            stage = replace(stage, usual_files=usual) if is_command else replace(stage, usual_documents=usual)
            stages.append(replace(stage, groups=groups, recoveries=recoveries))
        bad = self._bad_run_before(views) if report.ok else None
        is_own = any(bad in view.ledger.runs for view in views)
        follows_a_bad_night = (bool(bad) and not is_own) or (report.ok and self._follows_a_refusal(views))
        report = replace(report, follows_a_bad_night=follows_a_bad_night, follows_a_bad_run=is_own)
        report = replace(report, usual_seconds=self._usual_seconds(views))
        return replace(report, stages=tuple(stages)).with_alerts(alerts)

    def _with_record(self, group: Group, view: StageView) -> Group:
        """Match a failure by its error and its place, and not only by its kind."""

        def alike(runs: Runs) -> list[Tally]:
            tallies = (tally for outcomes in runs.values() for tally in outcomes.tallies)
            # A tally of a release that kept no signature has at least the line.
            return [t for t in tallies if (t.signature == group.signature if t.signature else t.line == group.line)]

        began = min(view.ledger.runs, default="~")
        earlier = [runs for runs in self._folders if min(runs) < began and runs.keys().isdisjoint(view.ledger.runs)]
        met = list(filter(None, map(alike, earlier)))
        series = view.ledger.configured.series if view.ledger.configured else ""
        own = (runs for runs in reversed(earlier) if any(each.series in ("", series) for each in runs.values()))
        streak = sum(1 for _ in takewhile(alike, own))
        history = _add_up(met).describe() if met else None
        return replace(group, history=history, is_new=bool(earlier) and not met, nights_in_a_row=streak + 1)

    def _bad_run_before(self, views: Sequence[StageView]) -> str | None:
        """Return the latest other run of the same pipeline, if it did not complete."""
        series = {view.ledger.configured.series for view in views if view.ledger.configured}
        own = {run for view in views for run in view.runs}
        runs = (pair for each in self._folders for pair in each.items() if pair[0] < min(own, default="~"))
        ended = {run: each.outcome for run, each in runs if each.outcome and each.series in series | {""}}
        return max(ended) if views and ended and ended[max(ended)] != Outcome.COMPLETE else None

    def _follows_a_refusal(self, views: Sequence[StageView]) -> bool:
        """Say whether a night could not start since the last run before this one."""
        began = min((run for view in views for run in view.runs), default="")
        last = max((run for runs in self._folders for run in runs if run < began), default="")
        return any(last < refusal < began for refusal in self._refusals)

    def _usual_seconds(self, views: Sequence[StageView]) -> float | None:
        """Return the median duration of the latest complete nights of the same pipeline."""
        series = {view.ledger.configured.series for view in views if view.ledger.configured}
        own = {run for view in views for run in view.ledger.runs}
        durations = []
        for runs in self._folders:
            last = runs[max(runs)]
            if own.isdisjoint(runs) and last.series in series and last.outcome == Outcome.COMPLETE and last.seconds:
                durations.append(last.seconds)
        return round(statistics.median(durations[-WINDOW:]), 1) if len(durations) >= 2 else None

    def with_usual_documents(self) -> Iterator[tuple[Night, Documents]]:
        """Yield each night with what was usual before it."""
        earlier: dict[str, list[Documents]] = defaultdict(list)
        for night in self.volumes:
            yield night, usual_documents(earlier[night.series])
            earlier[night.series].append(night.documents)

    def unusual_nights(self) -> dict[str, list[str]]:
        """Say how each logging folder's counts differ from those before it, whether or not its run was told."""
        found, earlier = dict[str, list[str]](), defaultdict[str, list[Documents]](list)
        for night in self.volumes:
            alerts = check_night(night.documents, earlier[night.series], night.logging_dir, is_command=night.is_command)
            found[night.logging_dir] = [alert.text for alert in alerts]
            earlier[night.series].append(night.documents)
        return found

    def _nights_before(self, view: StageView) -> list[Documents]:
        if (configured := view.ledger.configured) is None:
            return []
        own = view.ledger.runs
        same = (night for night in self.volumes if night.series == configured.series)
        return [night.documents for night in same if night.run not in own and night.run < min(own)]


def _share_of_input_kept(report: Report, views: Sequence[StageView]) -> float:
    shares = [1.0]
    for stage, view in zip(report.stages, views, strict=True):
        if 0 < len(stage.dropped_inputs) < (files := sum(view.ledger.files.values())):
            shares.append(1 - len(stage.dropped_inputs) / files)
    return min(shares)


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
