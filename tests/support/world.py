"""The state machine in a world without processes or clocks, where a test chooses the order of all events."""

from collections import defaultdict

from rankmedic.audit.check import Findings
from rankmedic.journal.ledger import Ledger
from rankmedic.model.culprits import Span, Suspect
from rankmedic.model.engines import LocalConfig
from rankmedic.model.events import Opened, Setup
from rankmedic.model.messages import Exit, Job, Progress, State
from rankmedic.model.policy import Policy
from rankmedic.model.ranks import RankTimes
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.supervision.machine import actions as do
from rankmedic.supervision.machine import events as on
from rankmedic.supervision.machine.handle import handle
from rankmedic.supervision.machine.plan import Plan, StagePlan
from rankmedic.supervision.machine.state import Moment, OpenLaunch, RunState, StageState
from rankmedic.supervision.settings import Settings
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.base import Workload
from rankmedic.workloads.launches import Launch, ScriptEnd

SPEC = load_spec()
VERDICTS = {
    name: classify(Evidence(log=f"Traceback (most recent call last):\n{line}\n", exit_code=1), SPEC)
    for name, line in {
        "reset": "ConnectionResetError: [Errno 104] Connection reset by peer",
        "bug": "KeyError: 'a'",
        "odd": "acme.Oops: the flux is not ready",
    }.items()
}


def midway_at(time):
    suspect = Suspect(step=1, spans=(Span("in", "key", int(time), int(time)),), taken=100)
    return Progress(host="here", pid=1, started=0, seconds=1, suspects=(suspect,))


class World:
    """Storage and the engine, for a chain of stages. They outlive each supervisor that `boot` starts."""

    def __init__(self, sizes, *, workers=2, in_order=False, outlives=False, share=None, **policy):
        self.sizes, self.workers, self.in_order, self.outlives, self.share = sizes, workers, in_order, outlives, share
        self.policy = Policy(**{"backoff": 10} | policy)
        self.time = 1000.0
        self.journals, self.markers = defaultdict(list), defaultdict(dict)
        self.running = {}
        """The number of each live attempt, by stage and rank."""
        self.faults, self.findings = {}, defaultdict(lambda: Findings(is_complete=True))
        self.started, self.done = [], []
        self.boot()

    def boot(self):
        """Start a supervisor, as after a kill. What the last one had not put into storage is lost."""
        self.running = self.running if self.outlives else {}
        self.due, self.unstored, self.stages = [], defaultdict(list), []
        self.run = RunState(Settings(name="test", engine_for=None, policy=self.policy, spec=SPEC), self.time, True)
        for number, size in enumerate(self.sizes, 1):
            self.stages.append(stage := self._stage(number, size))
            self.survey(stage)
        self.tell(on.Launched(OpenLaunch(Launch(name="test", stages=()), self.stages), self.stages))

    def survey(self, stage):
        ledger, markers = Ledger(), RankTimes()
        ledger.apply("run", "i", Opened(pipeline="", host="", engine="", world_size=stage.world_size, first=0, last=0))
        for record in (*self.journals[stage.number], *self.unstored[stage.number]):
            ledger.apply("run", "i", record)
        for rank, at in self.markers[stage.number].items():
            markers[rank] = at
        self.tell(on.Surveyed(stage, ledger, markers))

    def tell(self, event):
        for action in handle(self.run, event, Moment(self.time, self.time)):
            if isinstance(action, do.Store):
                self.unstored[action.stage.number].append(action.record)
            else:
                self.due.append(action)

    def step(self):
        """Carry out one action, or else ask for more. Return whether there was anything to do."""
        if not self.due:
            self.tell(on.Tick())
            return bool(self.due)
        self.done.append(action := self.due.pop(0))
        self._carry_out(action)
        return True

    def settle(self, seconds=0):
        """Let time pass, and return the actions that follow."""
        self.time, before = self.time + seconds, len(self.done)
        while self.step() or self.step():
            pass
        return self.done[before:]

    def end(self, stage, rank, how="success", inputs=(), **more):
        attempt = self.running.pop((stage, rank))
        if how == "success":
            self.markers[stage][rank] = self.time
        self.faults[stage, rank] = VERDICTS.get(how) if isinstance(how, str) else how
        state = State.STOPPED if how == "stopped" else None
        ended = Exit(rank=rank, attempt=attempt, succeeded=how == "success", state=state, **more)
        self.tell(on.Exited(self.stages[stage - 1], ended, rank in self.markers[stage], failed_inputs=inputs))

    def play(self, fate):
        """Run a stage to its end. `fate(rank, start)` gives an attempt's length, its end, and if it was midway."""
        ends = {}
        while not self.run.is_over:
            self.settle()
            for _, rank in self.running:
                if rank not in ends:
                    seconds, how, *midway = fate(rank, self.time)
                    ends[rank] = self.time + seconds, (how, any(midway))
            self.time = min([self.time + 5, *(at for at, _ in ends.values())])
            for rank in [rank for rank, (at, _) in ends.items() if at <= self.time]:
                how, is_midway = ends.pop(rank)[1]
                self.end(1, rank, how, inputs=(f"in{rank}",), progress=midway_at(self.time) if is_midway else None)
        return self.stages[0]

    def _stage(self, number, size):
        ranks = self.share if self.share and number == 1 else range(size)
        given = {"config": LocalConfig(1), "job": Job(entry=""), "setup": Setup(), "description": b""}
        work = Workload(kind="test", folder=Folder.open(f"/logs{number}"), world_size=size, ranks=ranks, **given)
        return StageState(workload=work, number=number, selected=ranks, parents=self.stages[-1:], run="run")

    def _carry_out(self, action):
        stage = getattr(action, "stage", None)
        match action:
            case do.MakePlan():
                self.tell(on.Planned(action.stages, Plan(stages=[StagePlan()], is_arrival=False)))
            case do.Revise():
                self.tell(on.Revised(stage, action.plan))
            case do.Prepare() if stage.to_do and not stage.blocked:
                self._prepare(stage)
            case do.Submit():
                self._flush(stage)
                for each in action.attempts:
                    assert (stage.number, each.rank) not in self.running, "two attempts of one rank at once"
                    assert each.rank not in self.markers[stage.number], "a complete rank was started"
                    assert each in self.journals[stage.number], "an attempt started before the journal had it"
                    self.running[stage.number, each.rank] = each.attempt
                    self.started.append((stage.number, each.rank))
            case do.Classify():
                for rank in action.ranks:
                    self.tell(on.Classified(stage=stage, rank=rank, verdict=self.faults[stage.number, rank]))
                self._flush(stage)
            case do.Cancel():
                for number, rank in [key for key in self.running if key[0] == stage.number]:
                    self.end(number, rank, "stopped")
            case do.LookAtParent():
                self.survey(action.parent)
            case do.Close():
                self._flush(stage)
            case do.Audit():
                self.tell(on.Audited(stage, self.findings[stage.number]))
            case do.Reply():
                self.tell(on.ScriptEnded(ScriptEnd()))

    def _prepare(self, stage):
        adopted = {rank for number, rank in self.running if number == stage.number}
        for rank in stage.left_open - adopted:
            ended = Exit(rank=rank, attempt=stage.ledger.last(rank).started.attempt, state=State.STOPPED)
            self.tell(on.Exited(stage, ended, rank in self.markers[stage.number]))
        traits = {"capacity": self.workers, "keeps_order": self.in_order, "outlives_supervisor": self.outlives}
        self.tell(on.Prepared(stage=stage, adopted=adopted, **traits))

    def _flush(self, stage):
        self.journals[stage.number] += self.unstored.pop(stage.number, [])
