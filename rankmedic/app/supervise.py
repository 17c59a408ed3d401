"""Carries out an order in this process, which is given over to it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from rankmedic.analysis.explain.journal import insights
from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.record import History
from rankmedic.app.backfill import backfill
from rankmedic.app.engines import engine_for
from rankmedic.app.notices import Begun, Diagnosed, Ending, Failure, Notice, Progressed, RanksEnded, Recovered, Reported
from rankmedic.app.order import Order, refusal_posted
from rankmedic.app.ranks import parse_choice
from rankmedic.app.request import Request
from rankmedic.app.waiting import wait_for_input
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import PipelineError, RankmedicError, StorageError, describe
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Ended, Event, Judged, Result
from rankmedic.model.pins import Rewritten
from rankmedic.model.receipts import Leftovers
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.storage.folder import Folder
from rankmedic.storage.renewal import forget_clients, s3_credentials
from rankmedic.supervision.messages import RunMessages
from rankmedic.supervision.narration import Listener
from rankmedic.supervision.preview import Preview, preview
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.state import RunState, StageState
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.supervision.supervisor import TICK_SECONDS, Supervisor
from rankmedic.text.redact import redact
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.launches import Launch, PlannedWork, ScriptEnd
from rankmedic.workloads.loading.process import Launches, Waiting

Credentials = Callable[[], Mapping[str, str | None]]

log = logging.getLogger(__name__)


@contextmanager
def supervised(
    order: Order, launches: Launches, stop: StopRequest, tell: Callable[[Notice], object]
) -> Iterator[Ending]:
    """Yield the run's ending. The run is closed only after that, so a kill until then leaves it to resume."""
    if order.request.last_date:
        launches.close()
        yield backfill(order, lambda night, tell: supervised(night, Launches(), stop, tell), stop, tell)
        return
    request, link = order.request, order.orchestration.link
    with ExitStack() as stack:
        supervisor, report = None, None
        try:
            with refusal_posted(request, lambda: _slack_before_launch(order, stop), link):
                credentials = stack.enter_context(
                    storage_access(order, lambda: bool(supervisor and supervisor.leaves_jobs))
                )
                stack.enter_context(closing(launches))
                supervisor, first = _after_first_launch(order, launches, stop, credentials)
                stack.callback(lambda: supervisor.close(report))
                done_in = supervisor.admission.was_completed(first.launch) if request.skips_if_complete else None
                if done_in is None:
                    supervisor.open()
        except RankmedicError as error:
            yield Ending(None, error, stop.reason)
            return
        if done_in:
            tell(Begun(supervisor.run.settings.name, redact(done_in), ""))
            yield Ending(None)
            return
        run, home = supervisor.run, supervisor.graph.home
        tell(Begun(run.settings.name, redact(home.url), home.run))
        messages = RunMessages(run, supervisor.graph, order.slack) if order.slack else None
        supervisor.listeners += filter(None, [notices := _Notices(run, tell), messages])
        try:
            supervisor.supervise()
            notices.on_tick()
            tell(RanksEnded())
            concluded = supervisor.conclude()
        except Exception as error:
            if order.slack:
                problem = str(RankmedicError(describe(error)))
                Notifier(order.slack).send_one_line(
                    run.settings.name, "lost its supervisor to an error", link, problem, request.dates
                )
            raise
        if order.orchestration.is_deployed and not concluded.ok:
            concluded = replace(concluded, retry_link=link)
        tell(Reported(concluded))
        unsent = messages.summarise(concluded) if messages else None
        report = replace(concluded, warnings=(*concluded.warnings, unsent)) if unsent else concluded
        yield Ending(report, run.error, run.stop)


def previewed(order: Order) -> Preview:
    first_night = replace(order.request, last_date=None)
    impatient = replace(order, request=first_night, policy=order.policy.model_copy(update={"storage_patience": 0}))
    with storage_access(order) as credentials, closing(Launches()) as launches:
        return preview(*_after_first_launch(impatient, launches, StopRequest(), credentials))


@contextmanager
def storage_access(order: Order, jobs_go_on: Callable[[], bool] = bool) -> Iterator[Credentials]:
    """Put the storage block's credentials in force, and yield a function that gives them as variables."""
    if order.fetch_access is None:
        yield dict
        return
    with s3_credentials(str(order.request.storage_block), order.fetch_access, jobs_go_on) as credentials:
        forget_clients()
        yield credentials


def _slack_before_launch(order: Order, stop: StopRequest) -> SlackSettings | None:
    is_told_otherwise = stop.reason is Stop.INTERRUPT or (stop.reason and order.orchestration.has_hooks)
    return None if is_told_otherwise else order.slack


def _after_first_launch(
    order: Order, launches: Launches, stop: StopRequest, credentials: Credentials
) -> tuple[Supervisor, Waiting]:
    request, orchestration = order.request, order.orchestration
    request.remember_secrets()
    settings = Settings(
        name=request.name or "",
        engine_for=partial(engine_for, launches=launches, policy=order.policy, credentials=credentials),
        policy=order.policy,
        spec=load_spec(request.spec),
        ranks=None if request.ranks is None else parse_choice(request.ranks),
        drop_inputs=request.drop_inputs,
        redo=tuple(map(parse_choice, request.redo)),
        strict=request.strict,
        output_dirs=tuple(Folder.open(url).url for url in request.filled(request.output_dirs)),
        leftovers=request.choice("leftovers", Leftovers),
        only_new=request.only_new and Folder.open(request.only_new).url,
        rewritten=request.choice("rewritten", Rewritten) or Rewritten.ALERT,
        success_file=request.success_file,
        find_patterns=insights,
        flow_run=orchestration.flow_run,
        link=orchestration.link,
    )
    if not request.is_dry_run:
        wait_for_input(order, stop)
    first = _first_launch(request, launches, stop)
    exact = replace(request, params=first.launch.params)
    has_command = not (request.is_given or orchestration.is_deployed)
    settings = replace(
        settings,
        name=request.name or first.launch.name,
        night=str(exact.params.get("scheduled_date", request.day)),
        command=exact.command() if has_command else None,
        replay_command=exact.replay_command() if has_command else None,
        history=_history(request.history),
    )
    return Supervisor(launches, first, settings, stop), first


def _first_launch(request: Request, launches: Launches, stop: StopRequest) -> Waiting:
    if request.each:
        launches.submit(Launch(name=request.pipeline, stages=(PlannedWork("each", request.filled_command()),)))
    elif not request.is_given:
        launches.start_script(request.script())
    while (message := launches.take()) is None:
        if stop.reason:
            raise RankmedicError(f"the run was stopped {stop.reason.value} before it ran a stage")
        launches.news.wait(TICK_SECONDS)
        launches.news.clear()
    if isinstance(message, ScriptEnd):
        advice = "ended without calling an executor's run(). To name an executor, write FILE.py:NAME"
        raise PipelineError(f"{request.pipeline}{f': {message.problem}' if message.problem else f' {advice}'}")
    return message


def _history(root: str | None) -> History | None:
    """Load the earlier nights. The first night has none, and no night is lost for want of them."""
    try:
        return load_history(open_stages(root, nested=True)[1]) if root else None
    except StorageError as error:
        log.warning("Going on without a history: %s", error)
        return None


class _Notices(Listener):
    def __init__(self, run: RunState, tell: Callable[[Notice], object]) -> None:
        self._run, self._tell = run, tell
        self._failures: list[Failure] = []
        self._progress: Progressed | None = None

    def on_record(self, stage: StageState, record: Event) -> None:
        if isinstance(record, Judged):
            verdict, decision = record.verdict, record.decision
            what = verdict.phrase, verdict.line, decision.reason, decision.retry
            self._failures.append(Failure(redact(stage.url), record.rank, record.attempt, *what))
        elif isinstance(record, Ended) and record.result is Result.SUCCEEDED:
            failed = failures(stage.ledger.of_run(record.rank, stage.run))
            if failed:
                self._tell(Recovered(redact(stage.url), record.rank, failed[-1].verdict.phrase, len(failed)))

    def on_tick(self) -> None:
        if self._failures:
            self._tell(Diagnosed(tuple(self._failures)))
            self._failures.clear()
        stages = [stage for stage in self._run.stages if stage.is_reported]
        progress = Progressed(sum(len(each.completed) for each in stages), sum(each.world_size for each in stages))
        if progress != self._progress:
            self._progress = progress
            self._tell(progress)
