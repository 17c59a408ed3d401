"""Carries out an order in this process, which is given over to it.

Most of the supervisor is imported only once the user's script is starting, so that both happen side by side.
"""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from rankmedic.app.engines import engine_for
from rankmedic.app.notices import (
    Begun,
    Ending,
    Listening,
    Notice,
)
from rankmedic.app.order import Order, refusal_reported
from rankmedic.app.ranks import parse_choice
from rankmedic.app.request import Request
from rankmedic.app.waiting import wait_for_input
from rankmedic.errors import PipelineError, RankmedicError, StorageError
from rankmedic.journal.nights import Nights
from rankmedic.model.pins import Rewritten
from rankmedic.model.receipts import Leftovers
from rankmedic.model.targets import REQUESTER
from rankmedic.outputs.notify.recipients import Recipients
from rankmedic.storage.access import environment
from rankmedic.storage.folder import Folder
from rankmedic.storage.renewal import forget_clients, s3_credentials
from rankmedic.supervision.settings import EarlierNights, Settings
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.launches import Launch, PlannedWork, ScriptEnd
from rankmedic.workloads.loading.process import Launches, Waiting
from rankmedic.workloads.shared_files import included

if TYPE_CHECKING:
    from rankmedic.supervision.preview import Preview

Credentials = Callable[[], Mapping[str, str | None]]

MAX_REPEATS = 10
"""Each repeat means that another night has finished meanwhile, so only that many at once can use them up."""

_NEEDED_LATER = ("rankmedic.app.overseeing", "rankmedic.analysis.explain.journal", "rankmedic.outputs.page")

log = logging.getLogger(__name__)


@contextmanager
def supervised(order: Order, stop: StopRequest, tell: Callable[[Notice], object]) -> Iterator[Ending]:
    """Yield the run's ending. The run is closed only after that, so a kill until then leaves it to resume."""
    if order.request.last_date or order.request.catch_up:
        yield _series(order, stop, tell)
        return
    requester = order.orchestration.flow_run or os.environ.get(REQUESTER) or secrets.token_hex(8)
    invocation = _Invocation(order, stop, tell, digest(requester))
    for repeats_left in reversed(range(MAX_REPEATS + 1)):
        variables = dict(os.environ)  # a script's own changes to them reach this process
        with invocation.execute(may_repeat=repeats_left > 0) as ending:
            if ending:
                yield ending
                return
        os.environ.clear()
        os.environ.update(variables)
        log.warning("Another night has changed the index meanwhile, so the stages that read it run again.")


def previewed(order: Order) -> "Preview":
    from rankmedic.supervision.preview import preview
    from rankmedic.supervision.supervisor import Supervisor

    first_night = replace(order.request, last_date=None, is_backfill=order.request.last_date is not None)
    impatient = replace(order, request=first_night, policy=order.policy.model_copy(update={"storage_patience": 0}))
    with variables_set(order) as credentials, closing(Launches()) as launches:
        first, settings = _after_first_launch(impatient, launches, StopRequest(), credentials)
        return preview(Supervisor(launches, first, settings, StopRequest()), launches, first)


def _series(order: Order, stop: StopRequest, tell: Callable[[Notice], object]) -> Ending:
    from rankmedic.app.series import Series

    def read_log() -> Nights:
        from rankmedic.journal.claims import Claims

        with variables_set(order):
            folder = Folder.open(str(order.request.only_new))
            return Claims(replace(folder, patience=order.policy.storage_patience, give_up=lambda: stop.reason)).nights

    series = Series(order, lambda night, tell: supervised(night, stop, tell), stop, tell)
    try:
        with refusal_reported(order.request, lambda: order.recipients, order.orchestration.link):
            if order.request.catch_up and not order.request.only_new:
                raise RankmedicError("--catch-up needs --only-new, whose folder says which nights are out of date")
            return series.run(read_log)
    except RankmedicError as error:
        return Ending(None, error, stop.reason)


class _Invocation:
    """One night under one command. Its pipeline is executed again if another night changes the index meanwhile."""

    def __init__(self, order: Order, stop: StopRequest, tell: Callable[[Notice], object], requester: str) -> None:
        self._order, self._stop, self._tell, self._requester = order, stop, tell, requester
        self._began: float | None = None

    @contextmanager
    def execute(self, *, may_repeat: bool) -> Iterator[Ending | None]:
        """Yield None if the pipeline must be executed again."""
        order, stop, tell = self._order, self._stop, self._tell
        request, link = order.request, order.orchestration.link
        with ExitStack() as stack:
            supervisor, report = None, None
            try:
                with refusal_reported(request, lambda: _recipients_before_launch(order, stop), link):
                    credentials = stack.enter_context(
                        variables_set(order, lambda: bool(supervisor and supervisor.leaves_jobs))
                    )
                    launches = stack.enter_context(closing(Launches()))
                    if request.is_given:
                        tell(Listening(launches.address, launches.key))
                    first, settings = _after_first_launch(order, launches, stop, credentials)
                    from rankmedic.app.overseeing import supervise_and_report
                    from rankmedic.supervision.supervisor import Supervisor

                    supervisor = Supervisor(launches, first, replace(settings, requester=self._requester), stop)
                    supervisor.run.began = self._began = self._began or supervisor.run.began
                    stack.callback(lambda: supervisor.close(report))
                    done_in = supervisor.admission.was_completed(first.launch) if request.skips_if_complete else None
                    if done_in is None:
                        supervisor.open()
            except RankmedicError as error:
                yield Ending(None, error, stop.reason)
                return
            if done_in:
                tell(Begun(settings.name, redact(done_in), ""))
                yield Ending(None)
                return
            report = supervise_and_report(supervisor, order, tell, may_repeat=may_repeat)
            yield Ending(report, supervisor.run.error, supervisor.run.stop) if report else None


@contextmanager
def variables_set(order: Order, jobs_go_on: Callable[[], bool] = bool) -> Iterator[Credentials]:
    """Set the variables of `--env` and of the storage block, and yield a function that gives the block's."""
    request = order.request
    with environment(request.env_values):
        for name in request.env_names:
            if name not in os.environ:
                raise RankmedicError(f"--env {name}: that variable is not set here. Set it, or give --env {name}=VALUE")
        if order.fetch_access is None:
            yield dict
            return
        with s3_credentials(str(request.storage_block), order.fetch_access, jobs_go_on) as credentials:
            forget_clients()
            yield credentials


def _recipients_before_launch(order: Order, stop: StopRequest) -> Recipients | None:
    is_told_otherwise = stop.reason is Stop.INTERRUPT or (stop.reason and order.orchestration.has_hooks)
    return None if is_told_otherwise else order.recipients


def _after_first_launch(
    order: Order, launches: Launches, stop: StopRequest, credentials: Credentials
) -> tuple[Waiting, Settings]:
    request, orchestration = order.request, order.orchestration
    request.remember_secrets()
    if request.stateless and not order.policy.checkpoint_every:
        raise RankmedicError("--stateless needs --checkpoint-every, since it says which steps a checkpoint may log")
    settings = Settings(
        name=request.name or "",
        engine_for=partial(
            engine_for, launches=launches, policy=order.policy, credentials=credentials, request=request
        ),
        options=request,
        policy=order.policy,
        spec=load_spec(request.spec),
        ranks=None if request.ranks is None else parse_choice(request.ranks),
        redo=tuple(map(parse_choice, request.redo)),
        output_dirs=tuple(Folder.open(url).url for url in request.filled(request.output_dirs)),
        includes=tuple(map(included, request.filled(request.include))),
        variables=request.env_names,
        leftovers=request.choice("leftovers", Leftovers),
        only_new=request.only_new and Folder.open(request.only_new).url,
        rewritten=request.choice("rewritten", Rewritten) or Rewritten.ALERT,
        is_backfill=request.is_backfill,
        judges_other_nights=request.is_last_night,
        is_retry=orchestration.is_retry,
        flow_run=orchestration.flow_run,
        link=orchestration.link,
    )
    if not request.is_dry_run:
        wait_for_input(order, stop)
    first = _first_launch(request, launches, stop)
    from rankmedic.analysis.explain.journal import insights

    exact = replace(request, params=first.launch.params)
    is_piped = request.each and request.each.piped_text is not None  # the pipe is no part of the command
    has_command = not (request.is_given or orchestration.is_deployed or is_piped)
    settings = replace(
        settings,
        name=request.name or first.launch.name,
        night=str(exact.params.get("scheduled_date", request.day)),
        arguments=None if request.is_given else exact.arguments(),
        command=exact.command() if has_command else None,
        replay_command=exact.replay_command() if has_command else None,
        find_patterns=insights,
        history=_history(request.history),
    )
    return first, settings


def _first_launch(request: Request, launches: Launches, stop: StopRequest) -> Waiting:
    if request.each:
        launches.submit(Launch(name=request.pipeline, stages=(PlannedWork("each", request.filled_command()),)))
    elif not request.is_given:
        launches.start_script(request.script())
        for module in _NEEDED_LATER:
            import_module(module)
    if (message := launches.wait(lambda: stop.reason)) is None:
        assert stop.reason
        raise RankmedicError(f"the run was stopped {stop.reason.value} before it ran a stage")
    if isinstance(message, ScriptEnd):
        advice = "ended without calling an executor's run(). To name an executor, write FILE.py:NAME"
        raise PipelineError(f"{request.pipeline}{f': {message.problem}' if message.problem else f' {advice}'}")
    return message


def _history(root: str | None) -> EarlierNights | None:
    """Load the earlier nights. The first night has none, and no night is lost for want of them."""
    from rankmedic.analysis.history.load import load_history
    from rankmedic.analysis.history.root import open_history

    if root is None:
        return None
    try:
        found = open_history(root)
        return load_history(found.stages, refusals=found.refusals)
    except StorageError as error:
        log.warning("Going on without a history: %s", error)
        return None
