"""Declares the options of `rankmedic condor`. Every command builds the whole parser, so it imports nothing heavy."""

import re
from argparse import ArgumentParser, ArgumentTypeError


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "logs",
        nargs="+",
        metavar="LOG",
        help="ShadowLogs and event logs, in any order: paths or URLs, compressed or not, or - for standard input",
    )
    parser.add_argument(
        "--owner",
        action="append",
        choices=("user", "system", "unknown"),
        help="keep only this owner's errors, and the jobs that have them; may be repeated",
    )
    parser.add_argument("--system", action="append_const", const="system", dest="owner", help="as --owner system")
    parser.add_argument("--job", type=_job_id, metavar="ID", help="show one job, such as 12.0, with its log lines")
    parser.add_argument("--all", action="store_true", help="list every job, not only the first few")


def _job_id(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\(?(\d{1,10})(?:\.(\d{1,10})(?:\.0+)?)?\)?", text)
    if not found:
        raise ArgumentTypeError(f"{text!r} is no job id: write cluster.process, such as 12.0")
    return int(found[1]), int(found[2] or 0)
