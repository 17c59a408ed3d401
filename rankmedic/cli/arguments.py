"""The commands and their options."""

import argparse
import textwrap
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import Any, NoReturn

from rankmedic.analysis.condor import options as condor_options
from rankmedic.analysis.explain import options as explain_options
from rankmedic.errors import RankmedicError

POLICY_OPTIONS = {
    "backoff": "seconds before a rank's first retry; later waits double (default 30)",
    "max_backoff": "the longest wait before a retry (default 900)",
    "max_retries": "retries of one rank after transient failures (default 5)",
    "max_unknown_retries": "retries of one rank for failures of unknown cause (default 1)",
    "stall_timeout": "end and retry a rank that makes no progress for this long (default 3600; 0 for never)",
    "rank_timeout": "end an attempt that takes longer than this",
    "run_timeout": "stop the run after this long",
    "breaker": "halt a stage if N ranks fail for one permanent cause and none completes (default 10; 0 for never)",
    "skip_bad_documents": "skip up to N documents in the whole run on which a step fails permanently (default 0)",
    "store_skipped_documents": "keep a copy of those in the logging folder",
    "max_memory_factor": "on a cluster, raise a rank's memory to at most this multiple (default 4)",
    "max_time_factor": "on a cluster, raise a rank's time limit to at most this multiple (default 4)",
    "scheduler_patience": "wait this long for a cluster to answer, or to have room for any rank (default 3600)",
    "max_evictions": "evictions and lost nodes on Kubernetes that cost a rank no retry (default 20)",
    "abandon_after": "have Kubernetes delete the pods after this long without a supervisor (default 86400)",
    "table_interval": "log the step table this often (default 300; 0 for never)",
    "outage_patience": "wait this long for the end of an outage that fails many ranks alike (default 3600; 0 for no)",
    "storage_patience": "keep retrying for this long during a storage outage (default 600)",
    "wait_timeout": "wait this long for the input that --wait-for names (default 21600)",
    "parent_grace": "wait this long for other machines to take up their share of a parent stage (default 60)",
    "parent_timeout": "wait this long for them to finish it (default 86400)",
}
_COUNTS = ("max_retries", "max_unknown_retries", "breaker", "skip_bad_documents", "max_evictions")
_OF_DATATROVE = ("skip_bad_documents", "store_skipped_documents", "table_interval", "parent_grace", "parent_timeout")
_STRICT = "exit 1 on any alert, even one that does not prove the output wrong"
_ONE_RANK = "a rank, such as 7, or a stage and a rank, such as 2:7"
_DIRECTORY = "change to this folder first, so that relative paths start from it"
_HISTORY = "a folder of earlier nights to report on and learn from"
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RankmedicError(f"{message} (see `{self.prog} --help`)")


class _Once(argparse.Action):
    """Refuses a second value, which argparse would silently let replace the first."""

    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, value: Any, name: Any = None
    ) -> None:
        if getattr(found, self.dest) not in (None, value):
            parser.error(f"{name} may be given only once")
        setattr(found, self.dest, value)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"rankmedic {version('rankmedic')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="rankmedic",
        description="Supervises sharded pipelines and commands: retries what can recover and explains the rest.",
        epilog="Exit status: 0 complete or answered, 1 incomplete or wrong output, 2 the command itself failed.",
    )
    root.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *shared: str, under: Any = commands) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = under.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        sub.set_defaults(handler=handler)
        if "folder" in shared:
            sub.add_argument("logging_dir", metavar="LOGGING_DIR", help="a path or URL; also a parent folder or a glob")
            sub.add_argument("--storage-block", metavar="NAME", help="a Prefect block with S3 settings")
        if "slurm" in shared:
            sub.add_argument("--slurm-logs", metavar="DIR", help="where Slurm's .out files are, if they are not found")
        if "spec" in shared:
            sub.add_argument(
                "--spec", action=_Once, metavar="FILE", help="a YAML file with failure rules of your own, or `openpai`"
            )
        if "json" in shared:
            sub.add_argument("--json", action="store_true", help="print only JSON")
        return sub

    demo = command("demo", "demo:demo", "heal a small faulty pipeline, on an embedded S3 and Slack")
    demo.add_argument("--no-prefect", action="store_true", help="leave Prefect out, which starts sooner")

    run = command("run", "run:run", "run a pipeline, retry the ranks that can recover, and report", "spec", "json")
    run.usage = "%(prog)s (SCRIPT.py | -m MODULE | FILE.py:NAME) [options] [-- ARGS...]"
    _with_examples(run, _RUN_EXAMPLES)
    replay = command("replay", "replay:replay", "run the document that a rank failed on through the steps, here")
    replay.usage = "%(prog)s (SCRIPT.py | -m MODULE | FILE.py:NAME) --rank RANK [options] [-- ARGS...]"
    for sub in (run, replay):
        sub.add_argument(
            "pipeline",
            nargs="?",
            metavar="SCRIPT.py | FILE.py:NAME",
            help="a script to run with the ARGS after --; or an executor in a file, or a function that returns one",
        )
        sub.add_argument("-m", dest="module", metavar="MODULE", help="a module as the script, as in `python -m`")
        sub.add_argument("--param", action="append", default=[], metavar="K=V", help="an argument for that function")
    replay.add_argument("--rank", required=True, metavar="RANK", help=_ONE_RANK)
    replay.add_argument("--pdb", action="store_true", help="open the debugger where the step raises")
    replay.add_argument("--scheduled-date", type=date.fromisoformat, metavar="YYYY-MM-DD", help="(default today)")
    replay.add_argument("--storage-block", metavar="NAME", help="a Prefect block with S3 settings")
    replay.add_argument("--directory", metavar="DIR", help=_DIRECTORY)
    add = partial(run.add_argument_group("ranks as pods, in place of local processes").add_argument, action=_Once)
    add("--engine", type=str.lower, choices=("local", "kubernetes"), help="for the ranks of a LocalPipelineExecutor")
    add("--workers", type=int, metavar="N", help="pods at once (default the executor's `workers`)")
    _add_job_options(add)
    _add_supervision_options(run)

    _add_each_options(
        command("each", "each:each", "run a command for each input, retry what can recover, and report", "spec", "json")
    )

    diagnose = command(
        "diagnose", "diagnose:diagnose", "say which ranks are incomplete, and why", "folder", "slurm", "spec", "json"
    )
    diagnose.add_argument("--html", metavar="FILE", help="also write the report as one self-contained page")
    diagnose.add_argument("--notify", action="store_true", help="also post the report to Slack")
    verify = command("verify", "diagnose:verify", "check a run's output against its receipts", "folder", "json")
    verify.add_argument("--strict", action="store_true", help="exit 1 on any alert, and if a stage is not verified")
    manifest = command(
        "manifest", "manifest:manifest", "print the URL of each output file of a verified stage", "folder", "json"
    )
    manifest.add_argument("--with-excluded", action="store_true", help="also those of the filters' exclusion writers")
    for sub in (diagnose, verify):
        sub.add_argument("--history", metavar="ROOT", help=_HISTORY)

    release = command("release", "release:release", "give back the files that a failed night claimed with --only-new")
    release.add_argument("state", metavar="STATE", help="the folder that --only-new named")
    release.add_argument("logging_dir", metavar="LOGGING_DIR", help="that of the night")
    release.add_argument("--all", action="store_true", help="also the files whose documents are in the night's output")
    release.add_argument("--storage-block", metavar="NAME", help="a Prefect block with S3 settings")

    logs = command("logs", "logs:logs", "show what one rank logged and printed", "folder")
    logs.add_argument("rank", metavar="RANK", help=f"{_ONE_RANK}. Or an input's name, or the id of an array's task")
    logs.add_argument("--attempt", type=int, metavar="N", help="an earlier attempt, from 1 (default the last)")
    logs.add_argument("--follow", "-f", action="store_true", help="keep showing new lines until the rank has ended")

    watch = command("watch", "watch:watch", "follow a run, with its step table", "folder", "slurm", "spec", "json")
    watch.add_argument("--once", action="store_true", help="print the present state, and exit")
    watch.add_argument("--interval", type=float, default=5, metavar="S", help="seconds between updates (default 5)")

    command("triage", "triage:triage", "walk through the failures, one group at a time", "folder", "slurm", "spec")

    classify = command("classify", "classify:classify_logs", "give the verdict on single log files", "spec", "json")
    classify.add_argument("logs", nargs="+", metavar="LOG", help="a path, a URL, or - for standard input")
    classify.add_argument("--exit-code", type=int, metavar="N", help="how the process ended; 137 or -9 is SIGKILL")

    spec = command(
        "spec", "spec:spec", "list the causes of failure that rankmedic knows, or explain one", "spec", "json"
    )
    spec.add_argument("key", nargs="?", metavar="CODE|PHRASE")
    spec.add_argument("--markdown", action="store_true", help="print a page of documentation")

    explain_options.add_options(command("explain", "explain:explain", "find what the failures have in common", "json"))
    history = command("history", "history:history", "list the nights, and how often retries recovered", "json")
    history.add_argument("--html", metavar="FILE", help="also write the nights as one self-contained page")
    history.add_argument("root", metavar="ROOT", help="a folder, or a glob, with the logging folders of many nights")
    history.add_argument("--storage-block", metavar="NAME", help="a Prefect block with S3 settings")
    condor_options.add_options(command("condor", "condor:condor", "read HTCondor's ShadowLogs and event logs", "json"))

    slack = commands.add_parser("slack", help="test the Slack settings, or send a summary again")
    actions = slack.add_subparsers(title="actions", metavar="ACTION", required=True)
    test = command("test", "slack:test", "post a test message, and name what is wrong if that fails", under=actions)
    resend = command("resend", "slack:resend", "send a run's summary that was not delivered", "folder", under=actions)
    resend.add_argument("--again", action="store_true", help="also if it was delivered")
    for sub in (diagnose, test, resend):
        sub.add_argument("--slack-block", metavar="NAME", help="a Prefect block, in place of the SLACK_* variables")
    return root


def _with_examples(command: argparse.ArgumentParser, examples: str) -> None:
    command.formatter_class = argparse.RawDescriptionHelpFormatter
    command.description = f"{command.description}\n\nexamples:{examples}"


def _add_supervision_options(command: argparse.ArgumentParser, without: Sequence[str] = ()) -> None:
    add = command.add_argument
    add("--dry-run", action="store_true", help="show what would run, and write nothing")
    add("--name", help="what the report calls the pipeline")
    add("--directory", metavar="DIR", help=_DIRECTORY)
    always = ", and always for FILE.py:NAME" if command.prog.endswith(" run") else ""
    add(
        "--prefect",
        action=argparse.BooleanOptionalAction,
        help=f"whether it is a Prefect flow run (default: if a server is configured{always})",
    )
    add = command.add_argument_group("night after night").add_argument
    add(
        "--scheduled-date",
        metavar="DATE",
        help="YYYY-MM-DD for {scheduled_date}, or for a function with that parameter (default today). FROM..TO is a "
        "backfill, with one run for each date",
    )
    add("--only-new", metavar="STATE", help="take only input files that no other night has claimed in this folder")
    add(
        "--rewritten",
        type=str.lower,
        choices=("alert", "take", "ignore"),
        help="with --only-new, for a file that has changed since an earlier night took it (default alert)",
    )
    add("--wait-for", action="append", default=[], metavar="GLOB", help="wait until something matches, and then start")
    add("--history", metavar="ROOT", help=_HISTORY)
    add = command.add_argument_group("repairing a night").add_argument
    add("--ranks", metavar="0-3,7", help="run only these ranks. Name a stage by its number or folder, as in 2:0-3")
    add("--drop-input", action="append", default=[], metavar="FILE", help="leave a pinned input file out")
    add(
        "--redo",
        action="append",
        default=[],
        metavar="RANKS",
        help="run completed ranks again: 0-3,7 or all. A stage is named as in --ranks",
    )
    add = command.add_argument_group("checking the output").add_argument
    add("--strict", action="store_true", help=_STRICT)
    add(
        "--output-dir",
        action="append",
        default=[],
        metavar="URL",
        help="a folder that your own code writes to, for the audit to list. It may be repeated",
    )
    add(
        "--leftovers",
        type=str.lower,
        choices=("alert", "keep", "set-aside"),
        help="for files that your own code wrote in a failed attempt: keep if a repeat is safe, set-aside if the step "
        "starts over (default alert)",
    )
    add("--success-file", action="store_true", help="write _SUCCESS into the output folder once the stage is verified")
    limits = command.add_argument_group("retries and limits, in seconds")
    for name, text in (each for each in POLICY_OPTIONS.items() if each[0] not in without):
        kind, unit = (int, "N") if name in _COUNTS else (float, "X" if name.endswith("factor") else "S")
        how: dict[str, Any] = {"type": kind, "metavar": unit}
        how = {"action": "store_true", "default": None} if name == "store_skipped_documents" else how
        limits.add_argument(f"--{name.replace('_', '-')}", help=text, **how)
    blocks = command.add_argument_group(
        "Prefect blocks, in place of the SLACK_* and AWS_* variables and the policy options"
    )
    for name in ("slack", "storage", "policy"):
        blocks.add_argument(f"--{name}-block", metavar="NAME")


def _add_job_options(add: Callable[..., object]) -> None:
    add("--cpus", type=int, metavar="N", help="for each job")
    add("--gpus", type=int, metavar="N", help="for each job")
    add("--mem-per-cpu-gb", type=float, metavar="GB", help="doubled for a rank that runs out")
    add(
        "--time",
        metavar="MINUTES",
        help="or H:M:S, for each Slurm job or Kubernetes rank. Doubled for a rank that runs out",
    )
    add("--ranks-per-job", type=int, metavar="N", help="pack short ranks into one job")
    add("--image", help="for Kubernetes: an image with Python and the libraries")
    add("--namespace", metavar="NAME", help="for Kubernetes (default that of the context or the service account)")
    add(
        "--pod-template", metavar="FILE", help="a Pod as YAML, with its service account, tolerations, volumes and so on"
    )


def _add_each_options(each: argparse.ArgumentParser) -> None:
    each.usage = (
        "%(prog)s LOGGING_DIR (--inputs GLOB | --inputs-from FILE | --inputs-table FILE | --tasks N)\n"
        "          [options] -- COMMAND...\n"
        "       %(prog)s LOGGING_DIR --sbatch SCRIPT [options] [-- ARGS...]"
    )
    _with_examples(each, _EACH_EXAMPLES)
    each.epilog = textwrap.fill(
        "In each word of COMMAND and in --output, these are filled in: {input}, {name}, {stem}, {folder}, {rank}, "
        "{world_size}, {slot} and {output}. The word {inputs} becomes all the inputs of a batch, and {{ is a brace."
    )
    each.add_argument(
        "logging_dir", metavar="LOGGING_DIR", help="a path or URL of its own, for markers and the journal"
    )
    add = partial(each.add_argument_group("input and output").add_argument, action=_Once)
    add("--inputs", action="append", metavar="GLOB", help="files, on a disk or at any fsspec URL. Quote it. Repeatable")
    add("--inputs-from", metavar="FILE", help="a list with one input on each line, or - for standard input")
    add(
        "--inputs-table", metavar="FILE", help="a CSV or TSV file with a header. Each column is a field, as in {sample}"
    )
    add("--tasks", type=int, metavar="N", help="a number of ranks")
    add("--sbatch", metavar="SCRIPT", help="a Slurm array script, unchanged")
    add("--array", metavar="RANGE", help="its task ids, as sbatch's --array, in place of the script's")
    add("--ok-exit", metavar="0,1", help="the exit statuses that count as a success")
    add("--allow-failures", type=int, metavar="N", help="succeed, with an alert, if up to N inputs fail for good")
    add("--skip-bad-documents", type=int, dest="allow_failures", help=argparse.SUPPRESS)  # a command's are its inputs
    add("--batch", type=int, metavar="N", help="give each rank up to N inputs")
    add("--fetch", action="store_true", default=None, help="download a remote input, and give the command that file")
    add(
        "--output",
        action="append",
        metavar="[NAME=]TEMPLATE",
        help="where {output} or {output.NAME} is moved after a success. With a closing slash, a folder",
    )
    add("--stdout", action="store_true", default=None, help="take the command's standard output as its output")
    add = partial(each.add_argument_group("where it runs").add_argument, action=_Once)
    engines = ("local", "slurm", "ray", "kubernetes")
    add("--engine", type=str.lower, choices=engines, help="(default local, or slurm with --sbatch)")
    add("--workers", type=int, metavar="N", help="ranks or jobs at once (default the CPUs, or 1,000 on a cluster)")
    _add_job_options(add)
    add("--partition", metavar="NAME", help="Slurm's")
    add("--sbatch-arg", action="append", default=[], metavar="K=V", help="any other option of sbatch")
    add("--setup", metavar="TEXT", help="shell text that a Slurm job runs first, such as `module load`")
    _add_supervision_options(each, without=_OF_DATATROVE)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """What follows `--` in a command that runs something is that program's, and is not looked at."""
    words = list(argv)
    end = words.index("--") if "--" in words and words[0] in ("run", "each", "replay") else len(words)
    arguments, unknown = parser().parse_known_args(words[:end])
    if unknown:
        hints = {"run": ". Those of your script go after --", "each": ". Quote a glob, and put the command after --"}
        hint = hints.get(words[0], "")
        raise RankmedicError(f"unrecognized arguments: {' '.join(unknown)}{hint} (see `rankmedic {words[0]} --help`)")
    arguments.after_dashes = words[end + 1 :]
    return arguments
