"""Decides what `rankmedic release` withdraws, and which files it gives back."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.nights import ClaimedInput, Night
from rankmedic.model.locations import Redacted
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet
from rankmedic.text.names import shown_name
from rankmedic.text.sealing import digest
from rankmedic.text.words import some


@dataclass(frozen=True, kw_only=True)
class ReleasedStage:
    url: str
    world_size: int
    ledger: Ledger
    completed: Set[int]
    pins: Mapping[str, Pin]
    wrong_ranks: Set[int]
    """The completed ranks whose output the audit does not find right."""
    hides_output: bool
    """No receipt and no listing shows all that it writes."""
    is_listed: bool = False
    """Some of its output is known only from a listing, which does not say whose each file is."""


@dataclass(frozen=True, kw_only=True)
class ReleaseFacts:
    night: Night
    stages: Sequence[ReleasedStage]
    may_have_more_stages: bool
    """Its script did not get to its end."""
    claimed: Sequence[tuple[ClaimedInput, str, Mapping[str, str]]]
    """The files that it holds, each group with the real URL of its folder."""
    vanished: Sequence[str] = ()
    """The claimed files that a rank has processed, and that are gone."""
    unaccounted: Sequence[Redacted] = ()
    """The output folders that hold files although their stage's journal is gone."""


@dataclass(frozen=True, kw_only=True)
class ReleasePlan:
    kept: Set[int] = frozenset()
    """The ranks of the night's only stage whose output stays."""
    given_back: Sequence[tuple[ClaimedInput, Mapping[str, str]]] = field(default_factory=list)


def plan_release(facts: ReleaseFacts, *, withdraws_all: bool) -> ReleasePlan:
    for stage in facts.stages:
        if stage.ledger.has_scheduler_jobs and any(stage.ledger.attempts.unended()):
            raise RankmedicError(f"ranks of {stage.url} may still be running. Run the night again to end them")
    kept = RankSet()
    staying: set[tuple[str, str]] = set()
    if not withdraws_all and _can_keep_ranks(facts):
        stage = facts.stages[0]
        kept = RankSet(stage.completed - stage.wrong_ranks)
        for key, pin in stage.pins.items():
            share_of = pin.shares(stage.world_size)
            staying.update((key, name) for rank in kept for name in share_of(rank))
    given_back = []
    for source, url, files in facts.claimed:
        left = {name: stamp for name, stamp in files.items() if (source.pin, name) not in staying}
        # A dropped file stays claimed, or the next night would bring its documents back.
        left = {name: stamp for name, stamp in left.items() if digest(f"{url}/{name}") not in facts.night.dropped}
        given_back.append((ClaimedInput(source.pin, source.folder, len(left)), left))
    if not withdraws_all:
        _refuse_doubts(facts, kept, {name for _, files in given_back for name in files})
    return ReleasePlan(kept=kept, given_back=given_back)


def _can_keep_ranks(facts: ReleaseFacts) -> bool:
    """Completed ranks can stay only in a night of one stage that has receipts for its output, and no index."""
    if len(facts.stages) != 1 or facts.may_have_more_stages or facts.stages[0].is_listed:
        return False
    return not (facts.night.index or facts.night.views or _reads_an_index(facts.stages[0]))


def _reads_an_index(stage: ReleasedStage) -> bool:
    return bool(stage.ledger.configured and stage.ledger.configured.index_views)


def _refuse_doubts(facts: ReleaseFacts, kept: Set[int], given_back: Set[str]) -> None:
    lost = [shown_name(name) for name in facts.vanished if name in given_back]
    if lost:
        raise RankmedicError(
            f"the night has processed {some(lost, 3)}, which no later night can take since it is gone. Restore it, or "
            "finish the night. To withdraw its documents all the same, add --all."
        )
    if facts.unaccounted:
        raise RankmedicError(
            f"there is output in {some(facts.unaccounted, 3)}, and no journal is left to say who wrote it. Finish the "
            "night by running it again, or add --all to set aside all files in the folders that no other night uses."
        )
    for stage in facts.stages:
        if not stage.completed - kept:
            continue
        if stage.hides_output or stage.ledger.taken:
            why = "the pipeline has moved some of it" if stage.ledger.taken else "rankmedic cannot see all of it"
            raise RankmedicError(
                f"the output of {stage.url} cannot be withdrawn, because {why}, so a later night may double it. "
                "Finish the night by running it again. If a repeat is safe, add --all."
            )
