"""Runs `rankmedic condor`, which sums up the errors in HTCondor's logs."""

import heapq
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import islice

from rankmedic.analysis.condor.logs import Logs
from rankmedic.analysis.condor.model import Job, Owner
from rankmedic.analysis.condor.summary import Summary, job_dict
from rankmedic.errors import RankmedicError
from rankmedic.text.words import count, some

LISTED = 20


def condor(arguments: Namespace) -> int:
    logs = Logs(arguments.logs, only=arguments.job)
    if arguments.job and not logs.lines() and not any(logs.jobs()):
        raise RankmedicError(f"job {'.'.join(map(str, arguments.job))} is not in {some(arguments.logs, 3)}")
    summary = Summary([Owner(name) for name in arguments.owner or ()])
    jobs = summary.count(logs.jobs())
    if arguments.json:
        _print_json(jobs, summary, logs)
    else:
        _print_text(jobs, summary, logs, arguments)
    return 0


def _print_json(jobs: Iterable[Job], summary: Summary, logs: Logs) -> None:
    """Prints each job as it is worked out, because a million jobs in one document would fill the memory."""
    sys.stdout.write('{"jobs": [')
    for number, job in enumerate(jobs):
        sys.stdout.write(f"{',' if number else ''}\n{json.dumps(job_dict(job))}")
    rest = summary.to_dict() | {"warnings": logs.warnings()}
    if lines := logs.lines():
        rest["lines"] = lines
    print(f"\n],{json.dumps(rest, indent=2 if sys.stdout.isatty() else None)[1:]}")


def _print_text(jobs: Iterator[Job], summary: Summary, logs: Logs, arguments: Namespace) -> None:
    from rankmedic.analysis.condor.render import job_lines, summary_lines, urgency
    from rankmedic.outputs.terminal import excerpt_lines, line, show

    if arguments.job:
        show([*(text for job in jobs for text in job_lines(job, whole=True)), line()])
        show(excerpt_lines("\n".join(logs.lines())))
    elif arguments.all:
        while batch := [text for job in islice(jobs, 200) for text in job_lines(job)]:
            show(batch)
        show([line(), *summary_lines(summary)])
    else:
        listed = heapq.nsmallest(LISTED, jobs, key=urgency)
        show([*summary_lines(summary), *([line()] if listed else []), *(t for job in listed for t in job_lines(job))])
        if rest := (summary.with_errors if summary.owners else summary.jobs) - len(listed):
            show([line(f"\n{count(rest, 'more job')}: --all lists every job, and --job ID shows the lines of one.")])
    for warning in logs.warnings():
        show([line(f"Warning: {warning}", "yellow")])
