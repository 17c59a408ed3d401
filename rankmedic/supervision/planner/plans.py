"""`make_plan`, which says what runs again and what a night takes, or refuses.

It is asked when stages are launched. A stage that has parents is planned once more when they are done, since only then
is it known what they have changed.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.journal.nights import Act
from rankmedic.model.events import Alerted, Claiming, Compared, Decided, Event, InputDropped, InputRestored, Warned
from rankmedic.model.layout import SET_ASIDE
from rankmedic.model.locations import Redacted
from rankmedic.model.pins import IndexView, Pin
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.machine.choices import no_such_stage
from rankmedic.supervision.machine.plan import NewEntry, Plan, Reopening, StagePlan, Wishes
from rankmedic.supervision.machine.state import StageState
from rankmedic.supervision.planner import drops, index, new_files, redo
from rankmedic.supervision.planner.facts import Facts, InputFacts, LogFacts, PinFacts, StageFacts
from rankmedic.supervision.planner.outdated import Outdated, missing_files, outdated
from rankmedic.supervision.planner.pins import choose_pins
from rankmedic.text.redact import redact
from rankmedic.text.sealing import seal
from rankmedic.text.words import some

STALE, CHANGED = "stale", "changed input"
"""The requests of the reopenings that nobody asked for."""
_OWN_DUPLICATES = (
    "only_dedup_in_index is True, which is datatrove's default. Now that there is an index, duplicates within one "
    "night are kept. To drop them too, set only_dedup_in_index=False."
)


@dataclass
class _Draft:
    """The plan of one stage, while it is being made."""

    facts: StageFacts
    claimed: Mapping[str, Pin]
    has_nothing_new: bool
    choices: Sequence[new_files.Choice] = ()
    reopenings: list[Reopening] = field(default_factory=list)
    records: list[Event] = field(default_factory=list)
    views: dict[str, IndexView] = field(default_factory=dict)
    obstacle: str | None = None

    @property
    def state(self) -> StageState:
        return self.facts.state

    @property
    def reopened(self) -> RankSet:
        return RankSet(rank for each in self.reopenings for rank in each.ranks)

    @property
    def starts_over(self) -> bool:
        return self.state.ledger.must_pin_anew or any(each.is_whole for each in self.reopenings)

    @property
    def will_run(self) -> bool:
        return not self.has_nothing_new and bool(self.state.to_do or any(each.ranks for each in self.reopenings))


def make_plan(facts: Facts) -> Plan:
    """Raises a `RankmedicError` that says why, if the request cannot be carried out safely."""
    drafts = {each.state: _Draft(each, each.state.claimed, each.state.has_nothing_new) for each in facts.stages}
    wishes = facts.wishes
    if facts.log:
        _refuse_released(facts, facts.log)
    if facts.is_arrival:
        wishes = _follow_redos(facts, drafts, wishes)
        wishes = _follow_drops(facts, drafts, wishes)
        if facts.log:
            wishes = _take_new_files(facts, facts.log, drafts, wishes)
        if not facts.is_scripted:
            refuse_unused(wishes, facts.run_stages, takes_only_new=facts.log is not None)
    for draft in drafts.values():
        if draft.facts.is_due and draft.state.selected and not draft.has_nothing_new:
            dropped_by_user = {key for key, drop in _dropped(facts, drafts).items() if not drop.is_withdrawn_output}
            _reopen_outdated(draft, facts, dropped_by_user | draft.state.ledger.drops.keys())
    dropped = _dropped(facts, drafts)
    for draft in drafts.values():
        _refuse_unsafe(draft, replace(facts, wishes=wishes), dropped.keys())
        if draft.facts.is_due and draft.will_run and not draft.obstacle:
            _choose_views(draft, facts)
        if facts.is_arrival:
            for find in (drops.removed_rows, drops.renamed_files):
                alerts = find(draft.facts, dropped.keys(), facts.settings.command)
                draft.records += [Alerted(alert=alert) for alert in alerts]
    claim = _claim(facts, facts.log, drafts, dropped) if facts.log else None
    return Plan(
        stages=[_finished(draft, facts, has_drops=bool(dropped)) for draft in drafts.values()],
        is_arrival=facts.is_arrival,
        wishes=wishes,
        night=facts.log.night_id if facts.log else None,
        claim=claim,
    )


def refuse_unused(wishes: Wishes, stages: Sequence[StageState], *, takes_only_new: bool) -> None:
    """Refuse the options that have met no stage, once all stages are known."""
    for each in wishes.redos:
        if not redo.is_everything(each):
            raise no_such_stage("--redo", each, stages)
    if wishes.drops:
        raise RankmedicError(f"--drop-input {wishes.drops[0]}: no reader of the stage to run has such a file")
    if takes_only_new and not wishes.has_found_new_input:
        raise PipelineError(
            "--only-new found no reader of files that come from outside the pipeline, apart from any in an --include"
        )


def _refuse_released(facts: Facts, log: LogFacts) -> None:
    if log.night and log.night.state is Act.RELEASE:
        raise PipelineError(
            f"the night in {facts.home.url} has given its files back, and later nights take them. "
            "It cannot be resumed: use a new logging folder."
        )


def _follow_redos(facts: Facts, drafts: Mapping[StageState, _Draft], wishes: Wishes) -> Wishes:
    left = []
    for asked in wishes.redos:
        reopenings = redo.requested(asked, facts)
        if reopenings is None or redo.is_everything(asked):
            left.append(asked)
        for stage, reopening in (reopenings or {}).items():
            drafts[stage].reopenings.append(reopening)
            if redo.is_everything(asked):
                drafts[stage].records += drops.restorations(drafts[stage].facts)
    for draft in drafts.values():
        if not draft.reopenings and (owed := redo.owed_redo(draft.facts, facts)):
            draft.reopenings.append(owed)
        if not any(each.is_whole for each in draft.reopenings) and redo.has_lost_its_markers(draft.state):
            draft.reopenings.append(Reopening(RankSet(range(draft.state.world_size)), None, is_whole=True))
    # A script's later code takes the output for that of the folders which it has just named.
    if facts.is_scripted or any(each.will_run or each.state.workload.refuses_other_folders for each in drafts.values()):
        for draft in drafts.values():
            if draft.state.completed - draft.reopened:
                redo.refuse_other_folders(draft.facts)
    return replace(wishes, redos=tuple(left))


def _follow_drops(facts: Facts, drafts: Mapping[StageState, _Draft], wishes: Wishes) -> Wishes:
    logged = facts.log.night.dropped if facts.log and facts.log.night else {}
    recorded = {key for stage in facts.run_stages for key in stage.ledger.drops}
    for draft in drafts.values():
        # The log hears of a drop first, and is alone in knowing it after a kill or the loss of the logging folder.
        for record in drops.logged(draft.facts, logged.keys() - recorded):
            draft.records.append(record)
            recorded.add(record.key)
    redone = {stage: draft.reopened for stage, draft in drafts.items()}
    left = []
    for typed in wishes.drops:
        if found := drops.resolve(typed, facts, recorded, redone):
            stage, record = found
            drafts[stage].records.append(record)
        else:
            left.append(typed)
    return replace(wishes, drops=tuple(left))


def _take_new_files(facts: Facts, log: LogFacts, drafts: Mapping[StageState, _Draft], wishes: Wishes) -> Wishes:
    empty = {stage for stage in facts.run_stages if stage.has_nothing_new and stage not in drafts}
    for draft in drafts.values():
        draft.choices = new_files.choose(draft.facts, log, facts.settings)
        draft.claimed, draft.has_nothing_new = new_files.assign(draft.facts, draft.choices, facts, empty)
        draft.records.append(Claiming(state=seal(log.url), night=log.night_id))
        first_read = [each for each in draft.choices if not _is_read_earlier(each.source.key, draft.state, facts)]
        draft.records += new_files.notes(draft.facts, first_read, log, facts.settings)
        if draft.has_nothing_new:
            empty.add(draft.state)
            continue
        if draft.will_run:
            new_files.refuse_overwriting(draft.facts, draft.choices, log)
        if draft.will_run and first_read:
            draft.records += [Alerted(alert=each) for each in new_files.skipped_references(draft.facts, empty, log)]
        index.refuse_overwriting_index(draft.facts, log)
    has_found = wishes.has_found_new_input or any(draft.choices for draft in drafts.values())
    return replace(wishes, has_found_new_input=has_found)


def _is_read_earlier(key: str, stage: StageState, facts: Facts) -> bool:
    earlier = (each for each in facts.run_stages if each.number < stage.number)
    return any(source.key == key for each in earlier for source in each.workload.inputs)


def _reopen_outdated(draft: _Draft, facts: Facts, dropped: Set[str]) -> None:
    stage, state, log = draft.facts, draft.state, facts.log
    by_index = index.outdated_ranks(state, log) if log else RankSet()
    found = None if draft.starts_over else outdated(stage, dropped)
    has_work = draft.will_run or bool(by_index) or bool(found and (found.ranks or found.is_whole))
    if log and has_work:
        writer = index.unfinished_writer(state, log)
        if writer:
            draft.obstacle = f"{writer.name} is halfway through writing its index anew."
            return
    if found is None or found.is_whole:  # its new pin holds whatever the earlier stages write now
        for drop in state.ledger.drops.values():
            if drop.is_withdrawn_output:
                draft.records.append(InputRestored(url=drop.url, key=drop.key))
    if found is None:
        return
    draft.records += found.changes
    by_input = found.ranks | RankSet(drops.readers_of(stage, dropped))
    if found.is_whole:
        draft.reopenings.append(Reopening(RankSet(range(state.world_size)), STALE, is_whole=True))
    elif ranks := RankSet((by_input | by_index) - draft.reopened):
        draft.reopenings.append(Reopening(ranks, STALE if by_index else CHANGED))
    if stage.rewrites:
        draft.records.append(Compared(ancestors=dict(stage.ancestor_versions)))
    if reason := _why_it_runs_again(state, found, has_index_changed=bool(by_index)):
        draft.records.append(Decided(text=reason))


def _why_it_runs_again(stage: StageState, found: Outdated, *, has_index_changed: bool) -> str | None:
    if found.cause and stage.completed and (found.is_whole or found.ranks):
        if found.is_whole:
            which = "All ranks run"
        else:
            which = f"{stage.ledger.numbering.name(found.ranks).capitalize()} will run"
        return redact(f"{which} again, because {found.cause} has written their input again.")
    if has_index_changed:
        return "The stage runs again, because the index of the nights before this one has changed since it ran."
    return None


def _dropped(facts: Facts, drafts: Mapping[StageState, _Draft]) -> dict[str, InputDropped]:
    """Return the files that are left out once the plan is carried out, by key."""
    dropped = {key: drop for stage in facts.run_stages for key, drop in stage.ledger.drops.items()}
    for draft in drafts.values():
        for record in draft.records:
            if isinstance(record, InputDropped):
                dropped[record.key] = record
            elif isinstance(record, InputRestored):
                dropped.pop(record.key, None)
    return dropped


def _refuse_unsafe(draft: _Draft, facts: Facts, dropped: Set[str]) -> None:
    """Refuse to run ranks again whose input from outside is gone, or has been taken by another night."""
    _refuse_retaken_input(draft, facts, dropped)
    ranks = _ranks_that_need_all_input(draft)
    _refuse_missing_named_files(draft, ranks, dropped)
    _refuse_vanished_input(draft, facts, ranks, dropped)
    if ranks:
        _refuse_for_later_stages(draft, facts, dropped)


def _is_redone_whole(facts: Facts) -> bool:
    return any(map(redo.is_everything, facts.settings.redo))


def _refuse_retaken_input(draft: _Draft, facts: Facts, dropped: Set[str]) -> None:
    state = draft.state
    for pin in draft.facts.pins.values():
        is_claimed = pin.is_stored and pin.pin.only_new
        if is_claimed and facts.log and draft.will_run:
            share_of = pin.pin.shares(state.world_size)
            to_read = (name for rank in state.to_do | draft.reopened for name in share_of(rank))
            new_files.refuse_retaken(pin, to_read, dropped, facts.log, is_redone_whole=_is_redone_whole(facts))


def _ranks_that_need_all_input(draft: _Draft) -> RankSet:
    """Return the reopened ranks for which a missing file refuses the whole plan."""
    # A batch with one changed file fails by itself if another is gone, and so does not hold up the other ranks.
    is_merge = draft.state.workload.is_merge
    reopenings = [each for each in draft.reopenings if is_merge or each.request not in (None, CHANGED)]
    return RankSet(rank for each in reopenings for rank in each.ranks)


def _refuse_missing_named_files(draft: _Draft, ranks: RankSet, dropped: Set[str]) -> None:
    state = draft.state
    missing = {rank: urls for rank, urls in missing_files(draft.facts, dropped).items() if rank in ranks}
    if missing:
        files = some((url for urls in missing.values() for url in urls), 3)
        raise PipelineError(
            f"{state.ledger.numbering.name(missing)} of {state.url} must run again, and would lack {files}. "
            "Restore what is missing, or redo only the other ranks."
        )


def _refuse_vanished_input(draft: _Draft, facts: Facts, ranks: RankSet, dropped: Set[str]) -> None:
    for given in draft.facts.inputs:
        if not given.source.is_ready:
            continue
        pin = draft.facts.pins.get(given.source.key)
        if pin is None or pin.is_built or pin.pin.growing:
            continue
        if _starts_over_by_request(draft) or (not pin.is_stored and draft.will_run):
            gone = _gone_from_whole_pin(pin, given, dropped)
        else:
            share_of = pin.pin.shares(draft.state.world_size)
            gone = drops.gone_from(pin, [name for rank in ranks for name in share_of(rank)], dropped)
        drops.refuse_vanished(pin, list(dict.fromkeys(gone)), facts, is_redone_whole=_is_redone_whole(facts))


def _starts_over_by_request(draft: _Draft) -> bool:
    """Say whether this plan starts the stage over with a request, or an earlier one did and has not pinned anew yet."""
    if any(each.is_whole and each.request for each in draft.reopenings):
        return True
    ledger = draft.state.ledger
    return bool(ledger.must_pin_anew and ledger.reopenings and ledger.reopenings[-1].request)


def _gone_from_whole_pin(pin: PinFacts, given: InputFacts, dropped: Set[str]) -> list[str]:
    gone = drops.gone_from(pin, pin.pin.files, dropped)
    # A stage that starts over takes a reader's list of paths as it is then.
    if given.listing and pin.pin.sealed_list:
        gone += drops.gone_from(replace(pin, stamps=given.listing.files), pin.pin.files, dropped)
    return gone


def _refuse_for_later_stages(draft: _Draft, facts: Facts, dropped: Set[str]) -> None:
    """Check the outside input of the stages that will have to run again after this one."""
    is_redone_whole = _is_redone_whole(facts)
    for pin in facts.later_pins:
        if draft.state.url in pin.built_on or (is_redone_whole and facts.is_scripted):
            gone = drops.gone_from(pin, pin.pin.files, dropped)
            drops.refuse_vanished(pin, gone, facts, is_redone_whole=is_redone_whole)
            if facts.log:
                new_files.refuse_retaken(pin, pin.pin.files, dropped, facts.log, is_redone_whole=is_redone_whole)


def _choose_views(draft: _Draft, facts: Facts) -> None:
    keeps_ranks = bool(draft.state.completed - draft.reopened)
    for each in draft.facts.indexes:
        draft.views[each.url] = index.view_of(draft.facts, each, facts, keeps_ranks=keeps_ranks)
        draft.records += [Alerted(alert=alert) for alert in index.missing_index_alerts(draft.facts, each, facts.log)]


def _claim(
    facts: Facts, log: LogFacts, drafts: Mapping[StageState, _Draft], dropped: Mapping[str, InputDropped]
) -> NewEntry | None:
    keeps_duplicates = False
    for draft in drafts.values():
        has_index = any(view.files for view in draft.views.values())
        if has_index and draft.state.workload.index.keeps_own_duplicates and not log.nights.has_told_of_duplicates:
            draft.records.append(Warned(text=_OWN_DUPLICATES))
            keeps_duplicates = True
    with_input = [draft for draft in drafts.values() if not draft.has_nothing_new]
    return new_files.claim(
        facts,
        log,
        choices=[choice for draft in drafts.values() for choice in draft.choices],
        stages=[draft.facts for draft in with_input],
        running=[draft.facts for draft in with_input if draft.will_run and not draft.obstacle],
        dropped=_drops_to_log(log, drafts, dropped),
        keeps_duplicates=keeps_duplicates,
    )


def _drops_to_log(
    log: LogFacts, drafts: Mapping[StageState, _Draft], dropped: Mapping[str, InputDropped]
) -> dict[str, Redacted]:
    """Return the URL of each file that the user has dropped from this night, by key."""
    by_user = {key: drop.url for key, drop in dropped.items() if not drop.is_withdrawn_output}
    if log.night is None:
        return by_user
    restored: set[str] = set()
    for draft in drafts.values():
        restored.update(each.key for each in draft.records if isinstance(each, InputRestored))
    # A stage that the script has yet to launch may hold other drops.
    still_logged = {key: url for key, url in log.night.dropped.items() if key not in restored}
    return still_logged | by_user


def _finished(draft: _Draft, facts: Facts, *, has_drops: bool) -> StagePlan:
    stage = draft.facts
    records = [*stage.carried_drops, *draft.records]
    if has_drops and facts.settings.options.drop_inputs and draft.reopenings and stage.has_run:
        text = f"Output that this run moves to {stage.state.url}/{SET_ASIDE}/ may hold copies of the dropped documents."
        records.append(Decided(text=redact(text)))
    plan = StagePlan(
        reopenings=draft.reopenings,
        records=records,
        claimed=draft.claimed,
        has_nothing_new=draft.has_nothing_new,
        is_final=stage.is_due,
    )
    if not stage.is_due:
        return plan
    pins, revised = choose_pins(stage, draft.claimed, starts_over=draft.starts_over, has_drops=has_drops)
    length = facts.log.nights.length if facts.log else 0
    logged = stage.logged_output if not draft.obstacle else ()
    return replace(
        plan,
        withdrawals=[file for file in logged if (file.rank or 0) in draft.state.selected],
        pins=pins,
        revised_pins=revised,
        views=draft.views,
        log_length=length,
        obstacle=draft.obstacle,
    )
