"""Logging folders as a source, and the sentences for a run's report."""

import json
import os
import subprocess
import sys
import time

import pytest

from rankmedic.analysis.explain.analysis import analyse
from rankmedic.analysis.explain.folders import folder_source
from rankmedic.analysis.explain.journal import insights
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.store import Journal
from rankmedic.model.events import Ended, HostSeen, Opened, Result, Started
from rankmedic.model.messages import Progress
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from tests.support.night import rankmedic


def journal(path, attempts, machines=None, run="run", ledger=None):
    """Each attempt is its rank, host, whether it failed, its seconds and the file that it was reading."""
    written = Journal(Folder.open(str(path)), ledger or Ledger(), run)
    size = max(rank for rank, *_ in attempts) + 1
    written.record(Opened(pipeline="p", host="login", engine="slurm", world_size=size, first=0, last=size - 1))
    for host, machine in (machines or {}).items():
        written.record(HostSeen(host=host, machine=machine))
    for rank, host, failed, seconds, file in attempts:
        number = len(written.ledger.attempts.get(rank, ())) + 1
        progress = Progress(
            host=host, pid=1, started=1.78e9, seconds=seconds, input_file=file, peak_memory=failed << 30
        )
        result = Result.FAILED if failed else Result.SUCCEEDED
        written.record(Started(rank=rank, attempt=number))
        written.record(Ended(rank=rank, attempt=number, result=result, exit_code=int(failed), progress=progress))
    written.flush()
    (path / "executor.json").write_text(json.dumps({"world_size": size}))
    return written.ledger


def rules(explanation):
    return [[(c.property, c.op, c.value) for c in finding.conditions] for finding in explanation.findings]


@pytest.mark.system
def test_a_real_run_whose_large_inputs_fail(night):
    for number in range(14):
        night.add_input(f"part-{number:03d}", 60 if number % 3 == 0 else 6)
    assert night.script(14, {str(rank): "bug" for rank in range(0, 14, 3)}).run().status == 1
    result = rankmedic("explain", night.logs, "--json")
    (finding,) = result.json["findings"]
    (condition,) = finding["conditions"]
    assert (result.status, condition["property"], condition["op"]) == (0, "input_bytes", ">=")
    assert (finding["failed"], finding["total"], sum(finding["kinds"].values())) == (5, 5, 5)
    assert "are for tables" in rankmedic("explain", night.logs, "--failed", "a=b").refusal()


def test_a_parent_of_many_nights_names_the_library_that_bad_hosts_share(tmp_path):
    machines = {f"n{host}": {"pyarrow": "9.10" if host < 3 else "9.1", "cpus": 8} for host in range(10)}
    for night in range(3):
        attempts = [(rank, f"n{(rank + night) % 10}", (rank + night) % 10 < 3, 60, None) for rank in range(20)]
        journal(tmp_path / f"night{night}", attempts, machines)
    (tmp_path / "broken/completions").mkdir(parents=True)
    explanation = analyse(folder_source(str(tmp_path)))
    assert rules(explanation) == [[("pyarrow", "==", "9.10")]]
    assert (explanation.failed, explanation.total) == (18, 60)
    assert set(explanation.properties) == {"stage", "host", "pyarrow"}
    assert "A stage is left out" in explanation.notes[0]


def test_a_folder_without_a_journal_gives_what_its_logs_allow(tmp_path):
    for name in ("logs", "completions"):
        (tmp_path / name).mkdir()
    (tmp_path / "executor.json").write_text('{"world_size": 31}')
    for rank in range(30):
        folder, prefix = "abc"[rank % 3], f"2026-03-01 02:00:{rank:02d}.000 | INFO     | datatrove.readers:read:1 -"
        log = f"{prefix} Reading input file {folder}/{rank}.jsonl, 1/1\n"
        if folder == "b":
            log += "Traceback (most recent call last):\n  File \"a.py\", line 1, in run\nKeyError: 'text'\n"
        else:
            (tmp_path / f"completions/{rank:05d}").touch()
        (tmp_path / f"logs/task_{rank:05d}.log").write_text(log)
    explanation = analyse(folder_source(str(tmp_path)))
    assert rules(explanation) == [[("first_input_folder", "==", "b")]]
    assert "log_started" in explanation.properties
    assert "Left out 1 rank" in explanation.notes[0]
    assert "no journal" in explanation.notes[1]

    os.utime(tmp_path / "logs/task_00000.log", (time.time() - 3600,) * 2)
    assert "log_started" not in analyse(folder_source(str(tmp_path))).properties


def test_insights_name_the_black_hole_once_and_the_file_without_its_secret(tmp_path):
    attempts = [(rank, "hole", True, 2, None) for rank in range(10)]
    attempts += [(rank, f"n{rank % 3}", False, 600, f"{rank}.gz") for rank in range(40)]
    attempts += [(40, host, True, 30, "40.gz") for host in ("n0", "n1")]
    pin = Pin("https://me:hunter2hunter2@store/in", {f"{rank}.gz": "100:v" for rank in range(41)})
    assert insights(journal(tmp_path, attempts), [pin], 41, {"run"}) == [
        "Black hole: hole failed 10 of 10 ranks, typically after 2 s, where a success takes 10 min.",
        "Retries blame the host hole: 10 failures there ended in success on another host, and 0 ranks succeeded there.",
        "Retries blame the file https://me:[redacted]@store/in/40.gz: it failed on n0, n1, where other work succeeds.",
    ]


def test_insights_find_a_folder_among_the_several_that_a_rank_reads_and_heed_the_runs(tmp_path):
    folders = ["early"] * 45 + ["corrupt"] * 10 + ["late"] * 65
    pin = Pin("s3://in", {f"{folder}/{n}.gz": "100:v" for n, folder in enumerate(folders)})
    ledger = journal(tmp_path, [(rank, "n", 5 <= rank < 15, 60, None) for rank in range(40)])
    journal(tmp_path, [(rank, "n", False, 60, None) for rank in range(5, 15)], run="next", ledger=ledger)
    assert insights(ledger, [pin], 40, {"run"}) == [
        "input_folder == s3://in/corrupt: 10 of 10 failed, against 0% elsewhere (0 of 30); "
        "an association, not proof of a cause."
    ]
    assert insights(ledger, [pin], 40, {"next"}) == []


def test_few_failures_and_the_parser_load_no_numpy(tmp_path):
    journal(tmp_path, [(rank, "n", rank < 2, 60, None) for rank in range(50)] + [(0, "n", True, 60, None)] * 5)
    code = f"""
import sys
from rankmedic.cli.arguments import parser
from rankmedic.analysis.explain.journal import insights
from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
parser()
print(insights(read_ledger(Folder.open({str(tmp_path)!r})), [], 50, {{"run"}}), "numpy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[] False\n"
