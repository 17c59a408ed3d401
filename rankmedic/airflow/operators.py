"""The operators."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from airflow.sdk import Asset, BaseHook, BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from rankmedic.airflow.connections import s3_access, slack_variables
from rankmedic.airflow.summary import is_permanent, may_have_left_jobs, summary_of
from rankmedic.storage.renewal import s3_credentials
from rankmedic.storage.roles import with_role_assumed

STOP_SECONDS = 180


class _CommandOperator(BaseOperator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        spec: str | None = None,
        history: str | None = None,
        slack_conn_id: str | None = None,
        slack_channel: str | None = None,
        aws_conn_id: str | None = None,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec, self.history, self.python, self.env, self.cwd = spec, history, python, env, cwd
        self.slack_conn_id, self.slack_channel, self.aws_conn_id = slack_conn_id, slack_channel, aws_conn_id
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
        flags = [f"--{name}" + f"={v}" * (v is not True) for name, v in stated.items() if v is not False]
        printed = ""
        with ExitStack() as stack:
            if self.aws_conn_id:
                access = s3_access(BaseHook.get_connection(self.aws_conn_id))
                fetch = partial(with_role_assumed, access)
                stack.enter_context(s3_credentials(self.aws_conn_id, fetch, lambda: may_have_left_jobs(printed)))
            variables: dict[str, str | None] = {**os.environ, **(self.env or {})}
            if self.slack_conn_id:
                variables |= slack_variables(BaseHook.get_connection(self.slack_conn_id), self.slack_channel)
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


_SHARED = ("spec", "history", "slack_conn_id", "slack_channel", "aws_conn_id", "python", "env", "cwd")


class RunPipelineOperator(_CommandOperator):
    """Supervises a datatrove pipeline. Its summary is the XCom `summary`, and on success also the return value.

    `args` are a script's arguments, `pipeline_params` a factory's, and `policy` takes the fields of the retry policy.
    """

    template_fields = (
        "pipeline",
        "pipeline_params",
        "args",
        "scheduled_date",
        "policy",
        "ranks",
        "redo",
        "output_dirs",
        "report_name",
        "only_new",
        "wait_for",
        "image",
        *_SHARED,
    )

    def __init__(
        self,
        *,
        pipeline: str,
        pipeline_params: Mapping[str, object] | None = None,
        args: Sequence[object] = (),
        scheduled_date: str | None = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}",
        policy: Mapping[str, object] | None = None,
        ranks: str | None = None,
        report_name: str | None = None,
        redo: str | None = None,
        strict: bool = False,
        skip_bad_documents: int | None = None,
        output_dirs: Sequence[str] = (),
        leftovers: str | None = None,
        success_file: bool = False,
        only_new: str | None = None,
        rewritten: str | None = None,
        wait_for: str | None = None,
        wait_timeout: float | None = None,
        engine: str | None = None,
        image: str | None = None,
        namespace: str | None = None,
        pod_template: str | None = None,
        pod_resources: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pipeline, self.pipeline_params, self.scheduled_date = pipeline, pipeline_params, scheduled_date
        self.policy, self.ranks, self.report_name = policy, ranks, report_name
        self.args, self.redo, self.strict, self.skip_bad_documents = args, redo, strict, skip_bad_documents
        self.output_dirs, self.leftovers, self.success_file = output_dirs, leftovers, success_file
        self.only_new, self.rewritten, self.wait_for, self.wait_timeout = only_new, rewritten, wait_for, wait_timeout
        self.engine, self.image, self.namespace, self.pod_template = engine, image, namespace, pod_template
        self.pod_resources = pod_resources

    def execute(self, context: Any) -> dict[str, Any]:
        params = [f"--param={key}={value}" for key, value in (self.pipeline_params or {}).items()]
        params += (f"--output-dir={url}" for url in self.output_dirs)
        options = {"scheduled_date": self.scheduled_date, "ranks": self.ranks, "name": self.report_name}
        options |= {"redo": self.redo or None, "skip_bad_documents": str(self.skip_bad_documents or "") or None}
        options |= {name: getattr(self, name) for name in ("only_new", "rewritten", "wait_for", "wait_timeout")}
        options |= {name: getattr(self, name) for name in ("engine", "image", "namespace", "pod_template")}
        report = self._report(
            context,
            ["run", self.pipeline, "--no-prefect", *params, *["--strict"] * self.strict],
            {
                **options,
                "leftovers": self.leftovers,
                "success_file": self.success_file,
                **(self.policy or {}),
                **(self.pod_resources or {}),
            },
            self.args,
        )
        summary = summary_of(report)
        if report["outcome"] != "complete":
            raise (AirflowFailException if is_permanent(report) else AirflowException)(_words(summary))
        return summary


class DiagnoseOperator(_CommandOperator):
    """Diagnoses a logging folder and writes nothing to it. It posts to Slack if it is given a connection."""

    template_fields = ("logging_dir", *_SHARED)

    def __init__(self, *, logging_dir: str, fail_if_incomplete: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.logging_dir, self.fail_if_incomplete = logging_dir, fail_if_incomplete

    def execute(self, context: Any) -> dict[str, Any]:
        words = ["diagnose", self.logging_dir, *(["--notify"] if self.slack_conn_id else [])]
        summary = summary_of(self._report(context, words, {}))
        if self.fail_if_incomplete and summary["outcome"] != "complete":
            raise AirflowFailException(_words(summary))
        return summary


def _words(summary: dict[str, Any]) -> str:
    causes = "".join(f"; {cause['phrase']}: {cause['ranks'][:100]}" for cause in summary["causes"][:5])
    alerts = "".join(f"; {alert['text'][:300]}" for alert in summary["alerts"][:3])
    script = f"; {summary['script_error']}" if summary["script_error"] else ""
    return f"{summary['completed']:,} of {summary['world_size']:,} ranks complete{causes}{alerts}{script}"
