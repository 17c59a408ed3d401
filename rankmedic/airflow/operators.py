"""The operators."""

import inspect
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from airflow.sdk import Asset, BaseHook, BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from rankmedic.airflow.connections import notify_urls, s3_access, slack_variables
from rankmedic.airflow.summary import is_permanent, may_have_left_jobs, summary_of
from rankmedic.model.options import OPTIONS, Section, Shape, words_for
from rankmedic.model.targets import REQUESTER
from rankmedic.storage.renewal import s3_credentials
from rankmedic.storage.roles import with_role_assumed
from rankmedic.text.secrets import NOTIFY_URL

STOP_SECONDS = 180
F = TypeVar("F", bound=Callable[..., None])


class _CommandOperator(BaseOperator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        spec: str | None = None,
        history: str | None = None,
        slack_conn_id: str | None = None,
        slack_channel: str | None = None,
        notify_conn_id: str | None = None,
        aws_conn_id: str | None = None,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec, self.history, self.python, self.env, self.cwd = spec, history, python, env, cwd
        self.slack_conn_id, self.slack_channel, self.aws_conn_id = slack_conn_id, slack_channel, aws_conn_id
        self.notify_conn_id = notify_conn_id
        self._process: subprocess.Popen[str] | None = None

    def on_kill(self) -> None:
        if (process := self._process) and process.poll() is None:
            process.send_signal(signal.SIGUSR1)  # a cancellation, which also ends Slurm's jobs
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()

    def _report(
        self, context: Any, words: Sequence[str], options: Mapping[str, object], args: Sequence[object] = ()
    ) -> dict[str, Any]:
        """Run the command, with its log going to the task's, and push the summary of its report."""
        given = {"spec": self.spec, "history": self.history, **options}
        stated = {name.replace("_", "-"): value for name, value in given.items() if value is not None}
        flags = [f"--{name}" if v is True else f"--{name}={v}" for name, v in stated.items() if v is not False]
        printed = ""
        with ExitStack() as stack:
            if self.aws_conn_id:
                access = s3_access(BaseHook.get_connection(self.aws_conn_id))
                fetch = partial(with_role_assumed, access)
                stack.enter_context(s3_credentials(self.aws_conn_id, fetch, lambda: may_have_left_jobs(printed)))
            variables: dict[str, str | None] = {**os.environ, **(self.env or {})}
            task = context["ti"]
            variables[REQUESTER] = f"airflow {task.dag_id} {task.run_id} {task.task_id} {task.map_index}"
            if self.slack_conn_id:
                variables |= slack_variables(BaseHook.get_connection(self.slack_conn_id), self.slack_channel)
            if self.notify_conn_id:
                variables[NOTIFY_URL] = notify_urls(BaseHook.get_connection(self.notify_conn_id))
            if self.python:
                variables |= {"PYTHONPATH": (self.env or {}).get("PYTHONPATH")}  # Airflow's own is not for it
            output = stack.enter_context(tempfile.TemporaryFile("w+"))
            self._process = process = subprocess.Popen(
                [
                    self.python or sys.executable,
                    "-m",
                    "rankmedic",
                    *words,
                    "--json",
                    *flags,
                    *(["--", *map(str, args)] if args else []),
                ],
                env={name: str(value) for name, value in variables.items() if value is not None},
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # so that it can finish a cancellation that Airflow does not wait for
            )
            stack.callback(self.on_kill)
            last = ""
            for last in process.stderr or ():
                self.log.info("%s", last.rstrip())
            status = process.wait()
            output.seek(0)
            printed = output.read()
        if status not in (0, 1) or not printed:
            raise AirflowException(last.strip() or f"rankmedic ended with status {status}")
        report: dict[str, Any] = json.loads(printed)
        for group in (group for stage in report["stages"] for group in stage["groups"][:30]):
            self.log.error("%s\n%s\n%s", group["phrase"], group["excerpt"], group["solution"])
        for alert in report.get("alerts", ())[:30]:
            (self.log.error if alert["certain"] else self.log.warning)("%s: %s", alert["logging_dir"], alert["text"])
        context["ti"].xcom_push("summary", summary := summary_of(report))
        if summary["verified"] and summary["outcome"] == "complete":
            context["ti"].xcom_push("manifest", summary["manifest"])
            for asset in (each for each in self.outlets if isinstance(each, Asset)):
                context["outlet_events"][asset].extra["manifest"] = summary["manifest"]
        elif self.outlets:
            self.log.warning("The outlets are not updated, because the output is not verified.")
            context["ti"].task.outlets = []  # Airflow reads them once the task has succeeded
        return report


_SHARED = ("spec", "history", "slack_conn_id", "slack_channel", "notify_conn_id", "aws_conn_id", "python", "env", "cwd")


_RENAMED = {"name": "report_name", "env": "pod_env"}
"""Airflow's own `env` has values, and `name` would be taken for the task's."""
_RUN_OPTIONS = {
    _RENAMED.get(name, name): option
    for name, option in OPTIONS.items()
    if option.section is not Section.BLOCKS and name not in ("spec", "history")
}
_POLICY_FIELDS = ("skip_bad_documents", "checkpoint_every", "wait_timeout")


def _with_run_options(init: F) -> F:
    """Airflow reads an operator's signature, to check a mapped task and to apply a DAG's `default_args`."""
    *own, rest = inspect.signature(init).parameters.values()
    names = (*_RUN_OPTIONS, *_POLICY_FIELDS)
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    init.__signature__ = inspect.Signature([*own, *added, rest])  # type: ignore[attr-defined]
    return init


class RunPipelineOperator(_CommandOperator):
    """Supervises a datatrove pipeline. Its summary is the XCom `summary`, and on success also the return value.

    `args` are a script's arguments, `pipeline_params` a factory's, and `policy` takes the fields of the retry policy.
    The options of `rankmedic run` are keywords too, with `report_name` for `--name` and `pod_env` for `--env`.
    """

    template_fields = (
        *("pipeline", "pipeline_params", "args", "scheduled_date", "policy"),
        *(name for name, option in _RUN_OPTIONS.items() if option.shape is not Shape.FLAG),
        *_SHARED,
    )

    @_with_run_options
    def __init__(
        self,
        *,
        pipeline: str,
        pipeline_params: Mapping[str, object] | None = None,
        args: Sequence[object] = (),
        scheduled_date: str | None = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}",
        policy: Mapping[str, object] | None = None,
        pod_resources: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name, None) for name in (*_RUN_OPTIONS, *_POLICY_FIELDS)}
        super().__init__(**kwargs)
        self.pipeline, self.pipeline_params, self.args = pipeline, pipeline_params, args
        self.scheduled_date, self.policy, self.pod_resources = scheduled_date, policy, pod_resources
        for name, value in options.items():
            setattr(self, name, value)

    def execute(self, context: Any) -> dict[str, Any]:
        words = ["run", self.pipeline, "--no-prefect"]
        words += (f"--param={key}={value}" for key, value in (self.pipeline_params or {}).items())
        for name, option in _RUN_OPTIONS.items():
            words += words_for(option, getattr(self, name))
        others = {name: getattr(self, name) for name in ("scheduled_date", *_POLICY_FIELDS)}
        report = self._report(
            context, words, {**others, **(self.policy or {}), **(self.pod_resources or {})}, self.args
        )
        summary = summary_of(report)
        if report["outcome"] != "complete":
            raise (AirflowFailException if is_permanent(report) else AirflowException)(_words(summary))
        return summary


class DiagnoseOperator(_CommandOperator):
    """Diagnoses a logging folder and writes nothing to it. It sends the report if it is given a connection."""

    template_fields = ("logging_dir", *_SHARED)

    def __init__(self, *, logging_dir: str, fail_if_incomplete: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.logging_dir, self.fail_if_incomplete = logging_dir, fail_if_incomplete

    def execute(self, context: Any) -> dict[str, Any]:
        words = ["diagnose", self.logging_dir, *(["--notify"] if self.slack_conn_id or self.notify_conn_id else [])]
        summary = summary_of(self._report(context, words, {}))
        if self.fail_if_incomplete and summary["outcome"] != "complete":
            raise AirflowFailException(_words(summary))
        return summary


def _words(summary: dict[str, Any]) -> str:
    causes = "".join(f"; {cause['phrase']}: {cause['ranks'][:100]}" for cause in summary["causes"][:5])
    alerts = "".join(f"; {alert['text'][:300]}" for alert in summary["alerts"][:3])
    script = f"; {summary['script_error']}" if summary["script_error"] else ""
    return f"{summary['completed']:,} of {summary['world_size']:,} ranks complete{causes}{alerts}{script}"
