"""The arguments of `run` and `each`. The few that most people use come first in `--help`."""

import argparse
import textwrap
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Protocol

from rankmedic.model.options import OPTIONS, Section, Shape

OPTIONS_OF_EACH = [
    name for name, option in OPTIONS.items() if option.section is not Section.PODS and name != "stateless"
]
"""Those that go into its request. A command has the options for pods in its own definition."""

_MOST_USED_LIMITS = ("max_retries", "stall_timeout")
_LIMITS_OF_DATATROVE = (
    "skip_bad_documents",
    "store_skipped_documents",
    "table_interval",
    "parent_grace",
    "parent_timeout",
)

_RUN_EXAMPLES = """
  rankmedic run pipeline.py -- --dump 2026-01
  rankmedic run pipeline.py --history s3://bucket/logs -- '{scheduled_date}'
  rankmedic run pipeline.py --engine kubernetes --image team/crawl:3
"""
_EACH_EXAMPLES = """
  rankmedic each logs --inputs 'raw/*.pdf' --output 'text/{stem}.txt' \\
    -- pdftotext {input} {output}
  rankmedic each logs --tasks 64 --engine slurm -- python embed.py {rank}
  rankmedic each logs --sbatch align.sh
"""


class _Group(Protocol):
    def add_argument(self, *names: str, **details: Any) -> object: ...


class _Once(argparse.Action):
    """Refuses a second value, which argparse would silently let replace the first."""

    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, value: Any, name: Any = None
    ) -> None:
        if getattr(found, self.dest) not in (None, value):
            parser.error(f"{name} may be given only once")
        setattr(found, self.dest, value)


def add_options(group: _Group, *names: str) -> None:
    """Add options of `RunOptions`."""
    for option in (OPTIONS[name] for name in names):
        details: dict[str, Any] = {"dest": option.name, "help": option.help}
        if option.shape is Shape.FLAG:
            details["action"] = "store_true"
        elif option.shape is Shape.LIST:
            details |= {
                "action": "append",
                "default": [],
                "metavar": option.metavar,
                "help": f"{option.help}. Repeatable",
            }
        elif option.choices:
            details |= {"type": str.lower, "choices": option.choices}
        else:
            details["metavar"] = option.metavar
        if option.section is Section.PODS or option.name == "spec":
            details["action"] = _Once
        group.add_argument(option.flag, **details)


def add_directory(group: _Group) -> None:
    group.add_argument("--directory", metavar="DIR", help="change to this folder first, for relative paths")


def add_pipeline_arguments(command: _Group, less_used: _Group) -> None:
    command.add_argument(
        "pipeline",
        nargs="?",
        metavar="SCRIPT.py | FILE.py:NAME",
        help="a script to run with the ARGS after --; or an executor in a file, or a function that returns one",
    )
    less_used.add_argument("-m", dest="module", metavar="MODULE", help="a module as the script, as in `python -m`")
    less_used.add_argument("--param", action="append", default=[], metavar="K=V", help="an argument for NAME")


def add_run_arguments(run: argparse.ArgumentParser) -> None:
    run.usage = "%(prog)s (SCRIPT.py | -m MODULE | FILE.py:NAME) [options] [-- ARGS...]"
    _add_examples(run, _RUN_EXAMPLES)
    groups = _add_shared_arguments(run, OPTIONS, without_limits=())
    add_pipeline_arguments(run, groups[Section.OTHER])
    add = partial(groups[Section.PODS].add_argument, action=_Once)
    add("--workers", type=int, metavar="N", help="pods at once (default the executor's `workers`)")
    _add_resources(add)


def add_each_arguments(each: argparse.ArgumentParser) -> None:
    each.usage = (
        "%(prog)s LOGGING_DIR (--inputs GLOB | --inputs-from FILE | --inputs-table FILE | --tasks N)\n"
        "          [options] -- COMMAND...\n"
        "       %(prog)s LOGGING_DIR --sbatch SCRIPT [options] [-- ARGS...]"
    )
    _add_examples(each, _EACH_EXAMPLES)
    each.epilog = textwrap.fill(
        "In each word of COMMAND and in --output, these are filled in: {input}, {name}, {stem}, {folder}, {rank}, "
        "{world_size}, {slot}, {checkpoint} and {output}. The word {inputs} becomes all the inputs of a batch, "
        "and {{ is a brace."
    )
    each.add_argument(
        "logging_dir", metavar="LOGGING_DIR", help="a path or URL of its own, for markers and the journal"
    )

    add = partial(each.add_argument, action=_Once)
    add("--inputs", action="append", metavar="GLOB", help="files, on a disk or at any fsspec URL. Quote it. Repeatable")
    add(
        "--output",
        action="append",
        metavar="[NAME=]TEMPLATE",
        help="where {output} or {output.NAME} is moved after a success. With a closing slash, a folder",
    )
    add("--stdout", action="store_true", default=None, help="take the command's standard output as its output")
    add("--workers", type=int, metavar="N", help="ranks or jobs at once (default the CPUs, or 1,000 on a cluster)")

    add = partial(each.add_argument_group("other input").add_argument, action=_Once)
    add("--inputs-from", metavar="FILE", help="a list with one input on each line, or - for standard input")
    add(
        "--inputs-table", metavar="FILE", help="a CSV or TSV file with a header. Each column is a field, as in {sample}"
    )
    add("--tasks", type=int, metavar="N", help="a number of ranks")
    add("--sbatch", metavar="SCRIPT", help="a Slurm array script, unchanged")
    add("--array", metavar="RANGE", help="its task ids, as sbatch's --array, in place of the script's")
    add("--batch", type=int, metavar="N", help="give each rank up to N inputs")
    add("--fetch", action="store_true", default=None, help="download a remote input, and give the command that file")
    add("--ok-exit", metavar="0,1", help="the exit statuses that count as a success")
    add("--allow-failures", type=int, metavar="N", help="succeed, with an alert, if up to N inputs fail for good")
    add("--skip-bad-documents", type=int, dest="allow_failures", help=argparse.SUPPRESS)  # a command's are its inputs

    add = partial(each.add_argument_group("on a cluster").add_argument, action=_Once)
    engines = ("local", "slurm", "ray", "kubernetes")
    add("--engine", type=str.lower, choices=engines, help="(default local, or slurm with --sbatch)")
    _add_resources(add)
    add("--partition", metavar="NAME", help="Slurm's partition")
    add("--sbatch-arg", action="append", default=[], metavar="K=V", help="any other option of sbatch")
    add("--setup", metavar="TEXT", help="shell text that a Slurm job runs first, such as `module load`")

    _add_shared_arguments(each, [*OPTIONS_OF_EACH, "image", "namespace", "pod_template"], _LIMITS_OF_DATATROVE)


def _add_shared_arguments(
    command: argparse.ArgumentParser, names: Collection[str], without_limits: Collection[str]
) -> Mapping[Section, _Group]:
    groups: dict[Section, _Group] = {}
    for section in Section:
        groups[section] = command if section is Section.MOST_USED else command.add_argument_group(section.value)

    command.add_argument("--dry-run", action="store_true", help="show what would run, and write nothing")
    command.add_argument(
        "--scheduled-date",
        metavar="DATE",
        help="YYYY-MM-DD, for {scheduled_date} (default today). FROM..TO is a backfill, with one run for each date",
    )
    for name in names:
        add_options(groups[OPTIONS[name].section], name)
    _add_limits(command, command.add_argument_group("retries and time limits"), without_limits)

    other = groups[Section.OTHER]
    other.add_argument("--json", action="store_true", help="print only JSON")
    other.add_argument(
        "--prefect",
        action=argparse.BooleanOptionalAction,
        help="whether it is a Prefect flow run (default: if a server is configured, or the pipeline is FILE.py:NAME)",
    )
    add_directory(other)
    return groups


def _add_limits(most_used: _Group, others: _Group, without: Collection[str]) -> None:
    from rankmedic.model.policy import Policy

    for name, field in Policy.model_fields.items():
        if name in without:
            continue
        text = str(field.description)
        text = text[0].lower() + text[1:].removesuffix(".")
        details: dict[str, Any]
        if field.annotation is bool:
            details = {"action": "store_true", "default": None, "help": text}
        else:
            metavar = "N" if field.annotation is int else "X" if name.endswith("factor") else "S"
            details = {"type": field.annotation, "metavar": metavar, "help": f"{text} (default {field.default})"}
        group = most_used if name in _MOST_USED_LIMITS else others
        group.add_argument(f"--{name.replace('_', '-')}", **details)


def _add_resources(add: Callable[..., object]) -> None:
    add("--cpus", type=_number, metavar="N", help="CPUs for each job. Kubernetes and Ray take fractions")
    add("--gpus", type=int, metavar="N", help="GPUs for each job")
    add(
        "--mem-per-cpu-gb", type=float, metavar="GB", help="memory for each CPU. It is doubled for a rank that runs out"
    )
    add("--time", metavar="MINUTES", help="or H:M:S, for each Slurm job or Kubernetes rank. Doubled if it runs out")
    add("--ranks-per-job", type=int, metavar="N", help="pack short ranks into one job")


def _add_examples(command: argparse.ArgumentParser, examples: str) -> None:
    command.formatter_class = argparse.RawDescriptionHelpFormatter
    command.description = f"{command.description}\n\nexamples:{examples}"


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)
