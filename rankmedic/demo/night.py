"""Stages the demo's night, runs it with the real command, and checks that it went as scripted."""

import gzip
import json
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

import rankmedic
from rankmedic.demo.pipeline import KILLED_RANK, RANKS
from rankmedic.demo.proxy import ACCESS_DENIED, SLOW_DOWN, Fault, FaultyProxy
from rankmedic.demo.receiver import SlackReceiver, as_plain_text
from rankmedic.model.alerts import AlertKind
from rankmedic.outputs.terminal import line, show
from rankmedic.storage.access import environment

DOCUMENTS = 50
THROTTLED_RANK, BUGGY_RANK, DENIED_RANK = 2, 6, 7

_SCRIPT = f"""\
A datatrove pipeline of {RANKS} ranks runs on an embedded S3 server, and four things go wrong:
  rank {THROTTLED_RANK}: S3 answers its reads with 503 SlowDown, for longer than s3fs keeps trying
  rank {KILLED_RANK}: its process is killed
  rank {BUGGY_RANK}: one document lacks a key that a step needs
  rank {DENIED_RANK}: S3 denies access to its input file
"""


def run_demo(*, with_prefect: bool) -> bool:
    show([line(_SCRIPT)])
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rankmedic-demo-"))
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        s3.start()
        stack.callback(s3.stop)
        proxy = stack.enter_context(FaultyProxy(f"http://127.0.0.1:{s3.get_host_and_port()[1]}"))
        slack = stack.enter_context(SlackReceiver())
        stack.enter_context(environment(_sealed_environment(folder, proxy.url, slack.url)))
        fs = S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        _write_input(fs)
        proxy.rule = _Faults()

        command = ["run", "rankmedic.demo.pipeline:nightly", "--name", "demo", "--backoff", "1"]
        command += ["--skip-bad-documents", "1"]
        command += [] if with_prefect else ["--no-prefect"]
        status = _rankmedic(command, folder)
        show([line("\nThe message that Slack received:\n", "bold")])
        for message in slack.messages:
            show([line(f"  > {text}") for text in as_plain_text(message).split("\n")])
        checks = _checks(fs, status, len(slack.messages))

        show([line(f"\nIn the morning, someone grants access to rank {DENIED_RANK}'s file and resumes the run.")])
        proxy.rule = lambda method, path: None
        checks["a healed run"] = _rankmedic([*command[:8], "--no-prefect"], folder) == 0
        checks["a manifest"] = _rankmedic(["manifest", "s3://demo/logs"], folder) == 0
        surprises = [what for what, held in checks.items() if not held]
    if surprises:
        show([line(f"\nThe night did not go as scripted. Expected: {'; '.join(surprises)}.", "bold red")])
    else:
        told = "The night went as scripted, and these are its verified files. The embedded server has now stopped."
        show([line(f"\n{told}", "green")])
    return not surprises


def _rankmedic(words: list[str], folder: str) -> int:
    show([line(f"\n$ rankmedic {' '.join(words)}", "bold")])
    return subprocess.call([sys.executable, "-m", "rankmedic", *words], cwd=folder)


def _sealed_environment(folder: str, endpoint: str, webhook: str) -> dict[str, str | None]:
    """Nothing of the user's own AWS, Slack or Prefect set-up is used."""
    cleared: dict[str, str | None] = {
        n: None for n in os.environ if n.startswith(("AWS_", "SLACK_", "RANKMEDIC_NOTIFY_", "PREFECT_", "FSSPEC_"))
    }
    return cleared | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "demo",
        "AWS_SECRET_ACCESS_KEY": "demo",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",  # botocore's own retries would draw the throttling out for a minute
        "SLACK_WEBHOOK_URL": webhook,
        "PREFECT_HOME": str(Path(folder, "prefect")),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "no_proxy": "127.0.0.1",
        "DEMO_FOLDER": folder,
    }


def _write_input(fs: Any) -> None:
    fs.mkdir("demo")
    for rank in range(RANKS):
        documents = [{"id": f"{rank}-{n}", "text": f"Document {n}.", "language": "en"} for n in range(DOCUMENTS)]
        if rank == BUGGY_RANK:
            del documents[0]["language"]
        fs.pipe_file(f"demo/input/part-{rank}.jsonl", "\n".join(map(json.dumps, documents)).encode())


class _Faults:
    """Denies one rank's input, and throttles another's until that rank has failed and uploads its log."""

    def __init__(self) -> None:
        self._over = False

    def __call__(self, method: str, path: str) -> Fault | None:
        if method == "GET" and f"part-{DENIED_RANK}." in path:
            return ACCESS_DENIED
        self._over |= method != "GET" and f"task_{THROTTLED_RANK:05d}.log" in path
        return SLOW_DOWN if not self._over and method == "GET" and f"part-{THROTTLED_RANK}." in path else None


def _checks(fs: Any, status: int, messages: int) -> dict[str, bool]:
    if status != 1:
        return {f"exit status 1, not {status}": False}
    report = rankmedic.diagnose("s3://demo/logs")
    stage = report.stages[0]
    lines = (text for path in fs.find("demo/output") for text in gzip.decompress(fs.cat_file(path)).splitlines())
    wanted = {f"{rank}-{n}" for rank in range(RANKS) if rank != DENIED_RANK for n in range(DOCUMENTS)}
    wanted.remove(f"{BUGGY_RANK}-0")
    return {
        "one Slack message": messages == 1,
        "two recoveries": {(each.phrase, each.ranks) for each in stage.recoveries}
        >= {("STORAGE_THROTTLED", (THROTTLED_RANK,)), ("KILLED", (KILLED_RANK,))},
        "one skipped document": [each.id for each in stage.skipped] == [f"{BUGGY_RANK}-0"],
        "an alert on it": [alert.kind for alert in report.alerts] == [AlertKind.DOCUMENTS_SKIPPED],
        "one denied rank, tried once": [(g.phrase, g.ranks, g.attempts) for g in stage.groups]
        == [("ACCESS_DENIED", (DENIED_RANK,), 1)],
        "each other document once": sorted(json.loads(text)["id"] for text in lines) == sorted(wanted),
    }
