"""Declares the options of `rankmedic explain`. Every command builds the whole parser, so it imports nothing heavy."""

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass

MAX_FINDINGS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """Says how to read a source. Column names are as the user typed them."""

    failed: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    job: str | None = None
    host: str | None = None
    seconds: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a logging folder or a parent of many, a CSV or JSON table, the output of `sacct --parsable2` or "
        "`condor_history`, or HTCondor logs; a path, a URL, or - for standard input",
    )
    parser.add_argument("--limit", type=int, default=MAX_FINDINGS, metavar="N", help="the most findings (default 10)")
    for name, text in (("ignore", "leave this property out"), ("keep", "use a property that would be left out")):
        parser.add_argument(f"--{name}", action="append", default=[], metavar="COLUMN", help=f"{text}; repeatable")
    parser.add_argument("--storage-block", metavar="NAME", help="a Prefect block with S3 settings")
    tables = parser.add_argument_group("tables")
    tables.add_argument(
        "--failed",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="which rows failed, also as COLUMN!=VALUE; given several times, any of them",
    )
    tables.add_argument("--job", metavar="COLUMN", help="rows that agree in it are attempts of one job")
    tables.add_argument("--host", metavar="COLUMN", help="the machine, if its name does not say so")
    tables.add_argument("--seconds", metavar="COLUMN", help="the run time, if its name does not say so")
    tables.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , where 1.024 could be either")
    tables.add_argument("--encoding", default=Options().encoding, metavar="NAME", help="default UTF-8")
