"""What a run would do: the planner's plans, applied in memory only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rankmedic.audit.inputs import dropped_warnings
from rankmedic.diagnosis.state import Phase, phase_of
from rankmedic.engines.base import Submission
from rankmedic.engines.kubernetes.spec import PodWriter
from rankmedic.model.engines import EngineConfig, KubernetesConfig
from rankmedic.model.events import Alerted, Decided, Resources, Warned
from rankmedic.model.messages import Start
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.launching.revising import note_plan
from rankmedic.supervision.machine.events import Claimed
from rankmedic.supervision.machine.plan import StagePlan
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.supervisor import Supervisor
from rankmedic.text.redact import redact, redact_values
from rankmedic.text.sealing import digest
from rankmedic.workloads.launches import Answer, LaunchResult
from rankmedic.workloads.loading.process import Launches, Waiting

MAX_COMMANDS = 10_000
_CANNOT_SEE_FURTHER = (
    "The dry run stops at the script's first run(). It cannot see further, because the code after that call needs "
    "the stage's output."
)


@dataclass(frozen=True, slots=True)
class StagePreview:
    logging_dir: str
    executor: str
    world_size: int
    completed: int
    would_run: tuple[int, ...]
    given_up: tuple[int, ...]
    """Ranks that the run being resumed will not try again."""
    input_files: int | None
    """None where the input is yet to be made by an earlier stage."""
    warnings: tuple[str, ...]
    commands: tuple[str, ...] = ()
    """For a stage that is a command: the command lines of the first `MAX_COMMANDS` ranks that would run."""
    reopened: tuple[int, ...] = ()
    """The completed ranks that would run again for certain."""
    claimed_files: int = 0
    """How many input files `--only-new` would give to the stage."""
    is_exact: bool = True
    """If False, the work depends on what earlier stages write, and `would_run` has every rank that may run."""
    task_ids: tuple[int, ...] = ()
    pod: dict[str, Any] | None = None
    """On Kubernetes: the pod of the first rank that would run."""


@dataclass(frozen=True, slots=True)
class Preview:
    stages: tuple[StagePreview, ...]
    warnings: tuple[str, ...]


class _DryRun:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._graph = supervisor.graph
        self.previews: dict[Stage, StagePreview] = {}
        self._outputs: dict[Stage, list[str] | None] = {}
        """What each stage that would run is going to write, or None if that is not known beforehand."""

    def launch(self, waiting: Waiting) -> None:
        admission = self._supervisor.admission
        expected = self._expected_files()
        _, arriving = admission.add(waiting, None, expected)
        admission.survey(waiting.launch, arriving)
        completed = {stage: RankSet(stage.state.completed) for stage in arriving}
        first_plans = self._plan(arriving, is_arrival=True)
        for stage, first in zip(arriving, first_plans, strict=True):
            running = [each for each in self._graph.ancestors(stage) if each in self._outputs]
            is_foreseen = expected is not None and _can_plan_from_expected_files(stage)
            is_exact = not running or (is_foreseen and all(self._outputs[each] is not None for each in running))
            plans = [first]
            if is_exact and not first.is_final:
                plans += self._plan([stage], is_arrival=False)
            self._add_preview(stage, plans, completed[stage], waits=bool(running))

    def _expected_files(self) -> list[str] | None:
        """Return the files that the stages so far are known to write, or None if none of them would run."""
        if not self._outputs:
            return None
        expected: list[str] = []
        for urls in self._outputs.values():
            expected += urls or ()
        return expected

    def _plan(self, stages: Sequence[Stage], *, is_arrival: bool) -> Sequence[StagePlan]:
        plan = self._supervisor.admission.plan(stages, is_arrival=is_arrival)
        self._supervisor.tell(Claimed([stage.state for stage in stages], plan))
        for stage, own in zip(stages, plan.stages, strict=True):
            note_plan(stage, own)
        return plan.stages

    def _add_preview(self, stage: Stage, plans: Sequence[StagePlan], completed: RankSet, *, waits: bool) -> None:
        state, work = stage.state, stage.workload
        plan = plans[-1]
        to_do = state.to_do if plan.is_final or state.has_nothing_new else RankSet(state.selected)
        given_up = {rank for rank in to_do if phase_of(stage.ledger.of_run(rank, state.run)) is Phase.GIVEN_UP}
        ranks = [] if plan.obstacle else [rank for rank in to_do if rank not in given_up]
        files = None
        commands: list[str] = []
        outputs: list[str] | None = None
        warnings = [*work.warnings, *_texts(plans), *dropped_warnings(stage.ledger)]
        if plan.is_final and not state.has_nothing_new:
            dropped = self._graph.dropped_for(stage)
            files = _count_input_files(stage, plan, ranks, dropped)
            if ranks and (plan.pins or not (waits and work.inputs)):
                items_of = work.shares(plan.pins.get, dropped)
                for rank in ranks[:MAX_COMMANDS]:
                    commands += work.commands(rank, items_of(rank))
                if not work.steps and work.output_patterns:
                    outputs = []
                    for rank in ranks:
                        outputs += work.outputs_of(rank, items_of(rank))
            if not waits:
                snapshot = self._graph.snapshot()
                snapshot[stage].pins.update(plan.pins)
                warnings += [alert.text for alert in snapshot.audit.check(snapshot[stage], work.setup).alerts]
        if ranks:
            self._outputs[stage] = outputs
        self.previews[stage] = StagePreview(
            logging_dir=redact(stage.url),
            executor=work.kind,
            world_size=state.world_size,
            completed=len(completed),
            would_run=tuple(ranks),
            given_up=tuple(sorted(given_up)),
            input_files=files,
            warnings=tuple(dict.fromkeys(warnings)),
            commands=tuple(commands),
            reopened=tuple(RankSet(completed - state.completed)),
            claimed_files=sum(len(pin.files) for pin in state.claimed.values()),
            is_exact=plan.is_final or state.has_nothing_new,
            task_ids=work.task_ids,
            pod=_pod(work.config, self._supervisor.run.settings, ranks[0]) if ranks else None,
        )


def _can_plan_from_expected_files(stage: Stage) -> bool:
    """Say whether the names of the files that earlier stages would write are enough to plan this stage."""
    work = stage.workload
    if work.source_folders and stage.ledger.is_command:
        return True
    return not work.steps and not stage.state.completed


def _count_input_files(stage: Stage, plan: StagePlan, ranks: Sequence[int], dropped: frozenset[str]) -> int:
    total = 0
    for source in stage.workload.inputs:
        if source.key not in plan.pins:
            continue
        share_of = plan.pins[source.key].shares(stage.state.world_size)
        for rank in ranks:
            total += sum(digest(f"{source.url}/{name}") not in dropped for name in share_of(rank))
    return total


def _pod(config: EngineConfig, settings: Settings, rank: int) -> dict[str, Any] | None:
    if not isinstance(config, KubernetesConfig):
        return None
    writer = PodWriter(config=config, pipeline=settings.name, night=settings.night, stage="STAGE", secret="SECRET")
    pod = writer.pod(writer.name(rank, "ID"), [Submission(Start(rank, 1, ""), Resources())])
    del pod["metadata"]["ownerReferences"], pod["spec"]["containers"][0]["args"]
    for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
        for variable in container.get("env", ()):
            if "value" in variable:
                variable["value"] = redact_values({variable["name"]: variable["value"]})[variable["name"]]
    return pod


def preview(supervisor: Supervisor, launches: Launches, first: Waiting) -> Preview:
    dry_run = _DryRun(supervisor)
    waiting = first
    dry_run.launch(waiting)
    while waiting.launch.leads_to_another:
        waiting.answer(Answer(LaunchResult.WAS_COMPLETE))
        following = launches.wait()
        if not isinstance(following, Waiting):
            break
        waiting = following
        dry_run.launch(waiting)
    has_later_code = waiting.launch.is_scripted and not waiting.launch.is_named
    return Preview(tuple(dry_run.previews.values()), (_CANNOT_SEE_FURTHER,) if has_later_code else ())


def _texts(plans: Sequence[StagePlan]) -> Iterator[str]:
    for plan in plans:
        for record in plan.records:
            if isinstance(record, Alerted):
                yield record.alert.text
            elif isinstance(record, Decided | Warned):
                yield record.text
        if plan.obstacle:
            yield redact(f"It would not start, because {plan.obstacle}")
