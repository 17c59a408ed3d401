"""Links the records of stages by the plan that their folders hold."""

from collections.abc import Mapping

from rankmedic.audit.records import StageRecords
from rankmedic.journal.plan import StoredPlan


def link(plan: StoredPlan, members: Mapping[int, StageRecords]) -> None:
    """Tell the plan's own stage what it reads and builds on. `members` are the stages that were found, by place."""
    own = members[plan.own]
    own.sources = frozenset(plan.stages[plan.own].sources)
    own.number = plan.own + 1 if len(plan.stages) > 1 or plan.script else None
    own.ancestors = [members[place] for place in sorted(plan.ancestors(plan.own)) if place in members]
    own.run_stages = list(members.values())
    own.depends = [members[place] for place in plan.stages[plan.own].depends if place in members]
