"""Adds up what is known of each rank into a stage's report. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from rankmedic.diagnosis.advice import StageProgress, with_advice
from rankmedic.diagnosis.state import Failure, RankStatus
from rankmedic.diagnosis.steps import steps_in_journal
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger, failures, has_recovered
from rankmedic.journal.skips import as_culprits, skips_in
from rankmedic.model.culprits import Culprit
from rankmedic.model.events import SetAside, StepName
from rankmedic.model.layout import FAILED_INPUTS, SET_ASIDE
from rankmedic.model.messages import Heartbeat, StepStatus
from rankmedic.model.report import Group, RankDecision, RankState, Recovery, StageReport, StepRow
from rankmedic.text.ranges import Numbering
from rankmedic.text.words import count, describe_resources

_LIVE = (RankState.RUNNING, RankState.WAITING, RankState.LEFT_WITH_SCHEDULER)


def build_stage(
    logging_dir: str,
    world_size: int,
    completed: Set[int],
    statuses: Iterable[tuple[int, RankStatus]],
    ledger: Ledger,
    runs: Set[str],
    heartbeats: Mapping[int, Heartbeat],
) -> StageReport:
    """`runs` are those whose recoveries, decisions and warnings belong in the report."""
    states: dict[RankState, list[int]] = defaultdict(list)
    groups = _Groups()
    for rank, status in statuses:
        if isinstance(status, Failure):
            groups.add(rank, status, as_culprits(ledger, rank, status.suspects))
        else:
            states[status].append(rank)
    eventful = sorted(ledger.attempts.eventful.items())
    history = {rank: own for rank, attempts in eventful if (own := [a for a in attempts if a.run in runs])}
    recovered = {rank: attempts for rank, attempts in history.items() if rank in completed and has_recovered(attempts)}
    logs = [log for run, log in ledger.runs.items() if run in runs]
    decisions = [text for log in logs for text in log.decisions]
    moves = [each for log in logs for each in log.set_aside]
    skips, numbering = skips_in(ledger, completed, runs), ledger.numbering
    steps = steps_in_journal(ledger, world_size, completed, heartbeats, live=not states.keys().isdisjoint(_LIVE))
    advised = []
    for group in groups.largest_first(numbering):
        progress = _progress(group, groups.first_failure(group), steps, len(completed))
        advised.append(with_advice(group, ledger, progress))
    stage = StageReport(
        logging_dir=logging_dir,
        world_size=world_size,
        completed=len(completed),
        task_ids=numbering.task_ids,
        groups=tuple(advised),
        skipped=tuple(each for rank in sorted(skips) for each in as_culprits(ledger, rank, skips[rank])),
        recovered=tuple(recovered),
        recoveries=_recoveries(recovered, numbering),
        warnings=tuple(dict.fromkeys(text for log in logs for text in log.warnings)),
        waiting_for=next((log.waiting.reason for log in logs if log.waiting and states.get(RankState.WAITING)), None),
        decisions=tuple(dict.fromkeys((*_moves(moves, logging_dir, numbering), *decisions))),
        failed_inputs=f"{logging_dir}/{FAILED_INPUTS}" if _lists_failed_inputs(history, completed) else None,
        moved=sum(each.files for each in moves),
        advice=next((log.advice for log in logs if log.advice), None),
        findings=tuple(text for log in logs for text in log.findings),
        steps=steps,
        rank_decisions=tuple(
            RankDecision(rank, judged.attempt, judged.verdict.phrase, judged.decision.retry, judged.decision.reason)
            for rank, attempts in history.items()
            for judged in failures(attempts)
        ),
    )
    return replace(stage, **{state.value: tuple(sorted(ranks)) for state, ranks in states.items()})  # type: ignore[arg-type]


def _progress(group: Group, failure: Failure, steps: Sequence[StepRow], completed: int) -> StageProgress:
    raised = [place for place, row in enumerate(steps) if row.status is StepStatus.ERROR]
    place = failure.suspects[0].step if failure.suspects else raised[0] if len(raised) == 1 else None
    if place is None or place >= len(steps):
        return StageProgress(completed, has_passed_the_step=False, step=None)
    row = steps[place]
    held = sum(culprit.window for culprit in group.culprits)
    has_passed = bool(row.sent) or (row.received or 0) > held
    return StageProgress(completed, has_passed, f"step {place + 1} ({StepName(row.node, row.cls or '').label})")


def _lists_failed_inputs(history: Mapping[int, Sequence[Attempt]], completed: Set[int]) -> bool:
    failed = (own for rank, own in history.items() if not (rank in completed and has_recovered(own)))
    return any(each.judged and each.ended and each.ended.failed_inputs for own in failed for each in own)


def _moves(events: Sequence[SetAside], logging_dir: str, numbering: Numbering) -> tuple[str, ...]:
    if not events:
        return ()
    number, names = sum(each.files for each in events), [name for each in events for name in each.names][:3]
    left = f"{count(number, 'file')} that earlier attempts of {numbering.name(each.rank for each in events)} left"
    more = " and more" if number > len(names) else ""
    listed = f": {', '.join(names)}{more}" if names else ""
    return (f"Moved {left} to {logging_dir}/{SET_ASIDE}/{listed}.",)


class _Groups:
    """Keeps one verdict for each group, so that memory does not grow with the size of the ranks' excerpts."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, Failure]] = {}
        self._ranks: dict[str, list[int]] = defaultdict(list)
        self._files: dict[str, dict[str, None]] = defaultdict(dict)
        self._culprits: dict[str, list[Culprit]] = defaultdict(list)
        self._attempts: dict[str, int] = defaultdict(int)

    def add(self, rank: int, failure: Failure, culprits: Iterable[Culprit]) -> None:
        key = failure.verdict.signature
        self._culprits[key] += culprits
        if key not in self._first or rank < self._first[key][0]:
            self._first[key] = rank, failure
        self._ranks[key].append(rank)
        self._attempts[key] = max(self._attempts[key], failure.attempts or 0)
        self._files[key] |= dict.fromkeys(failure.inputs or filter(None, [failure.input_file]))

    def first_failure(self, group: Group) -> Failure:
        return self._first[group.signature][1]

    def largest_first(self, numbering: Numbering) -> tuple[Group, ...]:
        groups = (
            Group.of(
                failure.verdict,
                ranks=tuple(sorted(self._ranks[key])),
                task_ids=numbering.ids_of(sorted(self._ranks[key])),
                attempts=self._attempts[key] or None,
                decision=failure.decision,
                input_files=tuple(self._files[key]),
                is_of_command=bool(failure.inputs),
                culprits=tuple(sorted(self._culprits[key], key=lambda culprit: culprit.rank)),
            )
            for key, (_, failure) in self._first.items()
        )
        return tuple(sorted(groups, key=lambda group: (-len(group.ranks), group.ranks[0])))


def _recoveries(recovered: Mapping[int, Sequence[Attempt]], numbering: Numbering) -> tuple[Recovery, ...]:
    kinds: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    saved: dict[int, float] = {}
    for rank, attempts in recovered.items():
        saved[rank] = _share_saved(attempts)
        for attempt in attempts:
            if attempt.judged:
                verdict = attempt.judged.verdict
                setting = describe_resources(attempts[-1].started.resources) if verdict.needs else ""
                kinds[verdict.phrase, setting].append(attempt)
    found = (
        Recovery(
            phrase,
            ranks=tuple(sorted({attempt.started.rank for attempt in attempts})),
            task_ids=numbering.ids_of(sorted({attempt.started.rank for attempt in attempts})),
            retries=len(attempts),
            seconds_lost=round(sum(_seconds(each) * (1 - saved[each.started.rank]) for each in attempts), 1),
            seconds_saved=round(sum(_seconds(each) * saved[each.started.rank] for each in attempts), 1),
            setting=setting or None,
        )
        for (phrase, setting), attempts in kinds.items()
    )
    return tuple(sorted(found, key=lambda recovery: -len(recovery.ranks)))


def _seconds(attempt: Attempt) -> float:
    return attempt.ended.progress.seconds if attempt.ended and attempt.ended.progress else 0


def _share_saved(attempts: Sequence[Attempt]) -> float:
    """Return the share of the failed attempts' time that the last one did not have to spend again."""
    last, spent = attempts[-1].ended, sum(_seconds(each) for each in attempts if each.judged)
    replayed = sum(each.seconds for each in last.progress.replayed) if last and last.progress else 0
    return min(1, replayed / spent) if spent else 0
