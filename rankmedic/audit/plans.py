"""Links the records of stages by the plan that their folders hold."""

from collections.abc import Iterable, Mapping

from rankmedic.audit.records import StageRecords
from rankmedic.journal.plan import StoredPlan


def link(plan: StoredPlan, members: Mapping[int, StageRecords], places: Iterable[int]) -> None:
    """Tell the stages at these places what they read and build on. `members` are those that were found, by place."""
    every = list(members.values())
    for place in places:
        own, planned = members[place], plan.stages[place]
        own.sources = frozenset(planned.sources)
        own.number = place + 1 if len(plan.stages) > 1 or plan.script else None
        own.find_ancestors = _LazyAncestors(plan, members, place)
        own.run_stages = every
        own.depends = [members[each] for each in planned.depends if each in members]


class _LazyAncestors:
    """Finds a stage's ancestors when they are first needed. Finding them for every stage of a chain is quadratic."""

    def __init__(self, plan: StoredPlan, members: Mapping[int, StageRecords], place: int) -> None:
        self._plan, self._members, self._place = plan, members, place
        self._found: list[StageRecords] | None = None

    def __call__(self) -> list[StageRecords]:
        if self._found is None:
            places = sorted(self._plan.ancestors(self._place))
            self._found = [self._members[each] for each in places if each in self._members]
        return self._found
