"""A flow of your own, which cleans each language side by side, and publishes only a night that is verified."""

import fsspec
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from prefect import flow, runtime, task

import rankmedic
from rankmedic.tasks import supervise


def build(root: str, language: str) -> LocalPipelineExecutor:
    day = runtime.flow_run.scheduled_start_time.date()
    return LocalPipelineExecutor(
        [
            JsonlReader(f"{root}/raw/{day}/{language}"),
            LambdaFilter(lambda document: len(document.text.split()) >= 3),
            JsonlWriter(f"{root}/clean/{day}/{language}"),
        ],
        tasks=2,
        workers=2,
        logging_dir=f"{root}/logs/{day}/{language}",
    )


@task
def publish(root: str, urls: list[str]) -> None:
    with fsspec.open(f"{root}/latest.txt", "w") as file:
        file.writelines(f"{url}\n" for url in urls)


@flow
def languages(root: str, names: tuple[str, ...] = ("en", "fr"), slack_block: str | None = None) -> None:
    reports = supervise.map([build(root, name) for name in names], slack_block=slack_block).result()
    publish(root, [file.url for report in reports for file in rankmedic.manifest(report.stages[-1].logging_dir)])
