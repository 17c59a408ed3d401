"""`rankmedic diagnose` and `rankmedic verify`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from rankmedic.app.verify import array_or_raise, diagnosis_of, verification
from rankmedic.cli.output import print_report
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.stages import open_stages
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import NoStageError, RankmedicError
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder


def diagnose(arguments: Namespace) -> int:
    options, in_detail = storage_options(arguments.storage_block), bool(arguments.html)
    try:
        diagnosis = diagnosis_of(
            arguments.logging_dir, arguments.spec, options, arguments.slurm_logs, in_detail=in_detail
        )
    except NoStageError as error:
        report = array_or_raise(error, arguments.logging_dir, arguments.spec, options)
        views, folders = list[StageView](), list[Folder]()
        if arguments.html or arguments.history:
            raise RankmedicError(
                "--html and --history need a logging folder, and this is a folder of .out files"
            ) from None
    else:
        (report, views), folders = diagnosis.read(), diagnosis.all_folders
    report = _with_history(report, views, arguments.history, options)
    if arguments.html:
        from rankmedic.outputs import page

        Folder.open(arguments.html).write("", page.render(report, views).encode())
    if arguments.notify or arguments.slack_block or arguments.notify_block:
        from rankmedic.cli.slack import post

        report = post(report, folders, arguments)
    return print_report(report, as_json=arguments.json)


def verify(arguments: Namespace) -> int:
    options = storage_options(arguments.storage_block)
    diagnosis = diagnosis_of(arguments.logging_dir, None, options)
    report = _with_history(*diagnosis.read(), arguments.history, options)
    return print_report(verification(diagnosis, report, strict=arguments.strict), as_json=arguments.json)


def _with_history(
    report: Report, views: Sequence[StageView], root: str | None, options: Mapping[str, Any] | None
) -> Report:
    if not root:
        return report
    from rankmedic.analysis.history.load import load_history

    own_runs = {run for view in views for run in view.runs}
    return load_history(open_stages(root, options, nested=True)[1], without=own_runs).annotate(report, views)
