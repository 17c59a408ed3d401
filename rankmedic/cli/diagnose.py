"""`rankmedic diagnose`."""

from argparse import Namespace

from rankmedic.cli.output import print_report
from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.stages import Diagnosis, open_stages
from rankmedic.storage.folder import Folder
from rankmedic.verdicts.spec.load import load_spec


def diagnose(arguments: Namespace) -> int:
    spec, options = load_spec(arguments.spec), storage_options(arguments.storage_block)
    root, folders = open_stages(arguments.logging_dir, options)
    report, views = Diagnosis(root, folders, spec, arguments.slurm_logs, in_detail=bool(arguments.html)).read()
    if arguments.history:
        from rankmedic.analysis.history.load import load_history

        own_runs = {run for view in views for run in view.runs}
        report = load_history(open_stages(arguments.history, options)[1], without=own_runs).annotate(report)
    if arguments.html:
        from rankmedic.outputs import page

        Folder.open(arguments.html).write("", page.render(report, views).encode())
    if arguments.notify or arguments.slack_block:
        from rankmedic.cli.slack import post

        report = post(report, folders, arguments.slack_block)
    return print_report(report, as_json=arguments.json)
