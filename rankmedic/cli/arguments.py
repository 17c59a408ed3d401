"""The commands and their options."""

import argparse
from collections.abc import Sequence
from datetime import date
from typing import Any, NoReturn

from rankmedic.analysis.condor import options as condor_options
from rankmedic.analysis.explain import options as explain_options
from rankmedic.cli.run_arguments import (
    add_directory,
    add_each_arguments,
    add_options,
    add_pipeline_arguments,
    add_run_arguments,
)
from rankmedic.errors import RankmedicError

_ONE_RANK = "a rank, such as 7, or a stage and a rank, such as 2:7"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RankmedicError(f"{message} (see `{self.prog} --help`)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"rankmedic {version('rankmedic')}")
        parser.exit()


def parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """Only the `wanted` one of `run` and `each` gets its options, because that takes an import of pydantic."""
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
            add_options(sub, "storage_block")
        if "slurm" in shared:
            sub.add_argument("--slurm-logs", metavar="DIR", help="where Slurm's .out files are, if they are not found")
        if "spec" in shared:
            add_options(sub, "spec")
        if "json" in shared:
            sub.add_argument("--json", action="store_true", help="print only JSON")
        return sub

    demo = command("demo", "demo:demo", "heal a small faulty pipeline, on an embedded S3 and Slack")
    demo.add_argument("--no-prefect", action="store_true", help="leave Prefect out, which starts sooner")

    run = command("run", "run:run", "run a pipeline, retry the ranks that can recover, and report")
    each = command("each", "each:each", "run a command for each input, retry what can recover, and report")
    if wanted == "run":
        add_run_arguments(run)
    elif wanted == "each":
        add_each_arguments(each)

    replay = command("replay", "replay:replay", "run the document that a rank failed on through the steps, here")
    replay.usage = "%(prog)s (SCRIPT.py | -m MODULE | FILE.py:NAME) --rank RANK [options] [-- ARGS...]"
    add_pipeline_arguments(replay, replay)
    replay.add_argument("--rank", required=True, metavar="RANK", help=_ONE_RANK)
    replay.add_argument("--pdb", action="store_true", help="open the debugger where the step raises")
    replay.add_argument("--scheduled-date", type=date.fromisoformat, metavar="YYYY-MM-DD", help="(default today)")
    add_options(replay, "storage_block")
    add_directory(replay)

    diagnose = command(
        "diagnose", "diagnose:diagnose", "say which ranks are incomplete, and why", "folder", "slurm", "spec", "json"
    )
    diagnose.add_argument("--html", metavar="FILE", help="also write the report as one self-contained page")
    diagnose.add_argument("--notify", action="store_true", help="also send the report to Slack and the other notifiers")
    verify = command("verify", "diagnose:verify", "check a run's output against its receipts", "folder", "json")
    verify.add_argument("--strict", action="store_true", help="exit 1 on any alert, and if a stage is not verified")
    manifest = command(
        "manifest",
        "manifest:manifest",
        "print the output files of a verified stage, or of all nights in STATE",
        "folder",
        "json",
    )
    manifest.add_argument("--with-excluded", action="store_true", help="also those of the filters' exclusion writers")
    for sub in (diagnose, verify):
        add_options(sub, "history")

    release = command("release", "release:release", "withdraw a failed night of --only-new, and give its files back")
    release.add_argument("state", metavar="STATE", help="the folder that --only-new named")
    release.add_argument("logging_dir", metavar="LOGGING_DIR", help="that of the night")
    release.add_argument(
        "--all", action="store_true", help="also withdraw the completed ranks, and go on despite doubts"
    )
    add_options(release, "storage_block")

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
    add_options(history, "storage_block")
    condor_options.add_options(command("condor", "condor:condor", "read HTCondor's ShadowLogs and event logs", "json"))

    slack = commands.add_parser("slack", help="test Slack and the other notifiers, or send a summary again")
    actions = slack.add_subparsers(title="actions", metavar="ACTION", required=True)
    test = command("test", "slack:test", "post a test message, and name what is wrong if that fails", under=actions)
    resend = command("resend", "slack:resend", "send a run's summary that was not delivered", "folder", under=actions)
    resend.add_argument("--again", action="store_true", help="also if it was delivered")
    for sub in (diagnose, test, resend):
        add_options(sub, "slack_block", "notify_block")
    return root


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """What follows `--` in a command that runs something is that program's, and is not looked at."""
    words = list(argv)
    end = words.index("--") if "--" in words and words[0] in ("run", "each", "replay") else len(words)
    arguments, unknown = parser(words[0] if words else None).parse_known_args(words[:end])
    if unknown:
        hints = {"run": ". Those of your script go after --", "each": ". Quote a glob, and put the command after --"}
        hint = hints.get(words[0], "")
        raise RankmedicError(f"unrecognized arguments: {' '.join(unknown)}{hint} (see `rankmedic {words[0]} --help`)")
    arguments.after_dashes = words[end + 1 :]
    return arguments
