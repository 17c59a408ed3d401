"""Adds up what is known of each rank into a stage's report. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from rankmedic.diagnosis.advice import with_advice
from rankmedic.diagnosis.state import Failure, RankStatus
from rankmedic.diagnosis.steps import steps_in_journal
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger, failures, has_recovered
from rankmedic.journal.skips import as_culprits, skips_in
from rankmedic.model.culprits import Culprit
from rankmedic.model.events import SetAside
from rankmedic.model.layout import FAILED_INPUTS, SET_ASIDE
from rankmedic.model.messages import Heartbeat
from rankmedic.model.report import Group, RankDecision, RankState, Recovery, StageReport
from rankmedic.text.ranges import name_ranks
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
    skips = skips_in(ledger, completed, runs)
    stage = StageReport(
        logging_dir=logging_dir,
        world_size=world_size,
        completed=len(completed),
        groups=tuple(with_advice(group, len(completed), ledger) for group in groups.largest_first()),
        skipped=tuple(each for rank in sorted(skips) for each in as_culprits(ledger, rank, skips[rank])),
        recovered=tuple(recovered),
        recoveries=_recoveries(recovered),
        warnings=tuple(dict.fromkeys(text for log in logs for text in log.warnings)),
        waiting_for=next((log.waiting.reason for log in logs if log.waiting and states.get(RankState.WAITING)), None),
        decisions=tuple(dict.fromkeys((*_moves(moves, logging_dir), *decisions))),
        failed_inputs=f"{logging_dir}/{FAILED_INPUTS}" if _lists_failed_inputs(history, completed) else None,
        moved=sum(each.files for each in moves),
        advice=next((log.advice for log in logs if log.advice), None),
        findings=tuple(text for log in logs for text in log.findings),
        steps=steps_in_journal(ledger, world_size, completed, heartbeats, live=not states.keys().isdisjoint(_LIVE)),
        rank_decisions=tuple(
            RankDecision(rank, judged.attempt, judged.verdict.phrase, judged.decision.retry, judged.decision.reason)
            for rank, attempts in history.items()
            for judged in failures(attempts)
        ),
    )
    return replace(stage, **{state.value: tuple(sorted(ranks)) for state, ranks in states.items()})  # type: ignore[arg-type]


def _lists_failed_inputs(history: Mapping[int, Sequence[Attempt]], completed: Set[int]) -> bool:
    failed = (own for rank, own in history.items() if not (rank in completed and has_recovered(own)))
    return any(each.judged and each.ended and each.ended.failed_inputs for own in failed for each in own)


def _moves(events: Sequence[SetAside], logging_dir: str) -> tuple[str, ...]:
    if not events:
        return ()
    number, names = sum(each.files for each in events), [name for each in events for name in each.names][:3]
    left = f"{count(number, 'file')} that earlier attempts of {name_ranks(each.rank for each in events)} left"
    listed = f": {', '.join(names)}{' and more' * (number > len(names))}" if names else ""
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

    def largest_first(self) -> tuple[Group, ...]:
        groups = (
            Group.of(
                failure.verdict,
                ranks=tuple(sorted(self._ranks[key])),
                attempts=self._attempts[key] or None,
                decision=failure.decision,
                input_files=tuple(self._files[key]),
                is_of_command=bool(failure.inputs),
                culprits=tuple(sorted(self._culprits[key], key=lambda culprit: culprit.rank)),
            )
            for key, (_, failure) in self._first.items()
        )
        return tuple(sorted(groups, key=lambda group: (-len(group.ranks), group.ranks[0])))


def _recoveries(recovered: Mapping[int, Sequence[Attempt]]) -> tuple[Recovery, ...]:
    kinds: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempts in recovered.values():
        for attempt in attempts:
            if attempt.judged:
                verdict = attempt.judged.verdict
                setting = describe_resources(attempts[-1].started.resources) if verdict.needs else ""
                kinds[verdict.phrase, setting].append(attempt)
    found = (
        Recovery(
            phrase,
            ranks=tuple(sorted({attempt.started.rank for attempt in attempts})),
            retries=len(attempts),
            seconds_lost=round(sum(a.ended.progress.seconds for a in attempts if a.ended and a.ended.progress), 1),
            setting=setting or None,
        )
        for (phrase, setting), attempts in kinds.items()
    )
    return tuple(sorted(found, key=lambda recovery: -len(recovery.ranks)))
