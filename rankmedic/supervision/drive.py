"""The one supervision loop. Prefect passes its steps as tasks; without Prefect they are the plain functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rankmedic.errors import RankmedicError, describe
from rankmedic.model.report import Report
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.notify import Notifier
from rankmedic.supervision.run import Run
from rankmedic.supervision.site import Site
from rankmedic.supervision.stop import Stop, signals_noted


@dataclass(frozen=True)
class Steps:
    launch: Callable[[Run, Site], StageLoop | None] = Run.launch
    wait: Callable[[StageLoop], bool] = StageLoop.wait
    diagnose: Callable[[StageLoop], None] = StageLoop.diagnose
    resubmit: Callable[[StageLoop], None] = StageLoop.resubmit
    notify: Callable[[Notifier, Report], str | None] = Notifier.summarise


def drive(run: Run, slack: SlackSettings | None, steps: Steps | None = None) -> Report:
    """Supervise an entered run to its end and report it, however it ends. `run.error` says if we ourselves failed."""
    steps = steps or Steps()
    notifier = Notifier(run, slack)
    with signals_noted(run.stop):
        try:
            run.begin()
            for site in run.sites:
                if run.stop.reason is None or site.left_open:  # stopped or not, those must be accounted for
                    _supervise(run, site, steps)
        except RankmedicError as error:
            run.fail(error)
        except BaseException as error:
            # A fault of ours, or an orchestrator's way of ending us: whoever is on call must still hear of it.
            run.fail(RankmedicError(describe(error)))
            notifier.summarise(run.report())
            raise
        report = run.conclude()
        if problem := steps.notify(notifier, report):
            report = replace(report, warnings=(*report.warnings, problem))
    run.reported = report
    return report


def _supervise(run: Run, site: Site, steps: Steps) -> None:
    try:
        loop = steps.launch(run, site)
        while loop and steps.wait(loop):
            steps.diagnose(loop)
            steps.resubmit(loop)
    except RankmedicError as error:
        run.fail(error)
    except BaseException as error:
        run.stop.ask(Stop.INTERRUPT if isinstance(error, KeyboardInterrupt) else Stop.ERROR)
        raise
    finally:
        run.finish(site)
