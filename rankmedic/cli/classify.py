"""Runs `rankmedic classify`, which gives the verdict on each of some logs."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import BinaryIO

from rankmedic.cli.output import print_json
from rankmedic.diagnosis.advice import solution_for
from rankmedic.errors import StorageError
from rankmedic.model.verdict import Evidence, Verdict
from rankmedic.storage.files import Tail
from rankmedic.storage.folder import Folder
from rankmedic.text.redact import redact
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.blanks import Circumstances
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec
from rankmedic.verdicts.tails import TAIL_BYTES, read_log


def classify_logs(arguments: Namespace) -> int:
    spec = load_spec(arguments.spec)
    verdicts = [(redact(name), _verdict(name, arguments.exit_code, spec)) for name in arguments.logs]
    if arguments.json:
        print_json([{"file": name, **asdict(verdict)} for name, verdict in verdicts])
        return 0
    from rankmedic.outputs.terminal import entry_lines, excerpt_lines, line, show

    for name, verdict in verdicts:
        needs = f", needs {verdict.needs}" if verdict.needs else ""
        show(
            [
                line(f"{name}: {verdict.phrase} (code {verdict.code}, {verdict.reaction}{needs})", "bold"),
                line(f"  {verdict.reason}"),
                *excerpt_lines(verdict.excerpt),
                line(f"  Decided by: {verdict.line}"),
                line(f"  What to do: {verdict.solution}"),
                *entry_lines(verdict),
                line(),
            ]
        )
    return 0


def _verdict(name: str, exit_code: int | None, spec: Spec) -> Verdict:
    reading = read_log(_tails_of(name), Evidence(exit_code=exit_code))
    if reading is None:
        raise StorageError(
            f"{name} is a folder: try `rankmedic diagnose`" if os.path.isdir(name) else f"{name} does not exist"
        )
    verdict = classify(reading.evidence, spec, reading.ending)
    return replace(verdict, solution=solution_for(verdict, Circumstances()))


def _tails_of(name: str) -> Callable[[int], Tail | None]:
    if name == "-":
        return _tails_of_stream(sys.stdin.buffer)
    if os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name):
        with open(name, "rb") as pipe:
            return _tails_of_stream(pipe)
    return partial(Folder.open(name).tail, "")


def _tails_of_stream(stream: BinaryIO) -> Callable[[int], Tail]:
    kept, total = b"", 0
    while chunk := stream.read(TAIL_BYTES[-1]):
        kept, total = (kept + chunk)[-TAIL_BYTES[-1] :], total + len(chunk)
    return lambda size: Tail(kept[-size:], total, 0)
