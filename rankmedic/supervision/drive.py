"""Drives a run through its steps. Prefect makes a task of each step; without Prefect they are plain calls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from rankmedic.errors import RankmedicError, describe
from rankmedic.model.report import Report
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.supervision import launching
from rankmedic.supervision.following import ScriptFollower
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.narration import Narrator
from rankmedic.supervision.notify import RunMessages
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop, signals_noted
from rankmedic.text.ranges import format_ranks, parse_formatted
from rankmedic.text.redact import redact

T = TypeVar("T")


class StepRunner(Protocol):
    def __call__(self, kind: str, title: str, step: Callable[..., T], *arguments: Any) -> T: ...


@dataclass(frozen=True, slots=True)
class Ranks:
    """Ranks of one stage, written as ranges so that the record stays small."""

    logging_dir: str
    ranks: str


@dataclass(frozen=True, slots=True)
class Verdicts:
    """The ranks of one round, by the phrase of their verdict."""

    logging_dir: str
    to_retry: dict[str, str]
    given_up: dict[str, str]


def call_directly(kind: str, title: str, step: Callable[..., T], *arguments: Any) -> T:
    return step(*arguments)


def drive(run: Run, slack: SlackSettings | None, as_step: StepRunner = call_directly) -> Report:
    """Supervise an entered run to its end and report it, however it ends. `run.error` says if we ourselves failed."""
    Narrator(run)
    messages = RunMessages(run, slack)
    script, supervise = run.plan.script, partial(_supervise, run, as_step)
    with signals_noted(run.stop, script.interrupt if script else None), run.turns.taken():
        try:
            run.begin()
            if script:
                ScriptFollower(run, script, supervise).follow()
            else:
                for stage in run.graph:
                    supervise(stage)
        except RankmedicError as error:
            run.fail(error)
        except BaseException as error:
            _report_crash(run, messages, error)
            raise
        try:
            report = as_step("audit", "diagnose and audit the run", run.conclude)
        except BaseException as error:
            _report_crash(run, messages, error)
            raise
        if problem := as_step("notify", "notify", lambda: messages.summarise(report)):
            report = replace(report, warnings=(*report.warnings, problem))
    run.reported = report
    return report


def _report_crash(run: Run, messages: RunMessages, error: BaseException) -> None:
    """After a fault of ours, or an orchestrator's way of ending us, whoever is on call must still hear of it."""
    run.fail(RankmedicError(describe(error)))
    messages.summarise(run.report())


class _StageSteps:
    def __init__(self, run: Run, stage: Stage) -> None:
        self._run, self._stage = run, stage

    @property
    def loop(self) -> StageLoop:
        loop = self._run.executions[self._stage].loop
        assert loop
        return loop

    def launch(self, logging_dir: str) -> Ranks | None:
        loop = launching.launch(self._run, self._stage)
        return Ranks(logging_dir, format_ranks(self._stage.to_do)) if loop else None

    def wait(self, started: Ranks) -> Ranks | None:
        failed = self.loop.wait()
        return Ranks(started.logging_dir, format_ranks(failed)) if failed else None

    def diagnose(self, failed: Ranks) -> Verdicts:
        ranks: dict[bool, dict[str, list[int]]] = {True: {}, False: {}}
        for judged in self.loop.diagnose(parse_formatted(failed.ranks)):
            ranks[judged.decision.retry].setdefault(judged.verdict.phrase, []).append(judged.rank)
        to_retry, given_up = ({phrase: format_ranks(own) for phrase, own in each.items()} for each in ranks.values())
        return Verdicts(failed.logging_dir, to_retry, given_up)

    def resubmit(self, verdicts: Verdicts) -> Ranks:
        ranks = [rank for text in verdicts.to_retry.values() for rank in parse_formatted(text)]
        self.loop.resubmit(ranks)
        return Ranks(verdicts.logging_dir, format_ranks(ranks))


def _supervise(run: Run, as_step: StepRunner, stage: Stage) -> None:
    if run.stop.reason and not stage.left_open:  # stopped or not, open attempts must be accounted for
        return
    steps, url = _StageSteps(run, stage), redact(stage.folder.url)
    try:
        started = as_step("launch", f"launch {url.rpartition('/')[2]}", steps.launch, url)
        while started and (
            failed := as_step("wait", f"wait for ranks, round {steps.loop.rounds + 1}", steps.wait, started)
        ):
            verdicts = as_step("diagnose", f"diagnose ranks {failed.ranks:.40}", steps.diagnose, failed)
            if verdicts.to_retry:
                title = f"resubmit ranks {', '.join(verdicts.to_retry.values()):.40}"
                started = as_step("resubmit", title, steps.resubmit, verdicts)
    except RankmedicError as error:
        run.fail(error)
    except BaseException as error:
        run.stop.ask(Stop.INTERRUPT if isinstance(error, KeyboardInterrupt) else Stop.ERROR)
        raise
    finally:
        launching.finish(run, stage)
