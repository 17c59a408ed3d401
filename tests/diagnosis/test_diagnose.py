"""Folders that rankmedic did not launch, as they really are."""

import json
import os
import pty
import subprocess
import sys
import time

import pytest
from s3fs import S3FileSystem

import rankmedic
from rankmedic.app.verify import diagnosis_of
from rankmedic.errors import StorageError
from tests.support import night
from tests.support.servers import ROOT

THROTTLED = (ROOT / "tests/data/failure-logs/s3fs-slowdown-errno16-read.log").read_bytes()
NO_BUCKET = (ROOT / "tests/data/failure-logs/s3-no-such-bucket.log").read_bytes()
STARTED = (
    b"2026-01-05 03:00:00.000 | INFO     | datatrove.utils.logging:add_task_logger:58 - Launching pipeline for rank=1\n"
)


def files_of(world_size, complete=(), logs=None, **settings):
    return {
        "executor.json": json.dumps({"world_size": world_size, **settings}).encode(),
        **{f"completions/{rank:05d}": b"" for rank in complete},
        **{f"logs/task_{rank:05d}.log": log for rank, log in (logs or {}).items()},
    }


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def groups(stage):
    return {group.phrase: list(group.ranks) for group in stage.groups}


def test_strays_and_odd_paths_change_nothing_and_nothing_is_written(tmp_path):
    strays = dict.fromkeys(["completions/.DS_Store", "completions/00001.bak", "completions/00009", "logs/notes"], b"")
    folder = make(tmp_path / "run [1] é", files_of(3, [0], {1: THROTTLED, 2: THROTTLED}) | strays)
    before = sorted(folder.rglob("*"))
    (stage,) = rankmedic.diagnose(f"{folder}/").stages
    assert (stage.completed, groups(stage)) == (1, {"STORAGE_THROTTLED": [1, 2]})
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    "mangle",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: b"".join(b"\x1b[31m" + line + b"\x1b[0m\n" for line in log.splitlines()),
        lambda log: b"\xff\xfe\x80\n" + log,
        lambda log: STARTED * 200_000 + log,
        lambda log: log + b"\r 45%|####     | 45/100 [00:10<00:12, 4.5it/s]" * 12_000,
    ],
    ids=["crlf", "ansi", "undecodable", "huge", "progress-bars"],
)
def test_a_log_as_it_really_is_gives_the_clean_result(tmp_path, mangle):
    clean, real = (
        rankmedic.diagnose(make(tmp_path / name, files_of(1, logs={0: log}))).stages[0].groups
        for name, log in (("clean", THROTTLED), ("real", mangle(THROTTLED)))
    )
    assert real == clean


def test_six_digit_ranks(tmp_path):
    (stage,) = rankmedic.diagnose(make(tmp_path, files_of(100_002, [100_000], {100_001: NO_BUCKET}))).stages
    assert (stage.completed, groups(stage)) == (1, {"NO_SUCH_BUCKET_OR_REPO": [100_001]})


def test_a_local_pool_stops_its_other_ranks(tmp_path):
    (stage,) = rankmedic.diagnose(make(tmp_path, files_of(3, logs={0: NO_BUCKET, 1: STARTED}, local_tasks=3))).stages
    assert (stage.failed, stage.stopped_by_sibling, stage.never_started) == (1, (1,), (2,))


def test_a_log_that_is_still_written_is_not_called_failed(tmp_path):
    log = STARTED.replace(b"2026-01-05 03:00:00", time.strftime("%F %T").encode())
    (stage,) = rankmedic.diagnose(make(tmp_path, files_of(1, logs={0: log}))).stages
    assert (stage.running, stage.groups) == ((0,), ())
    assert "cannot tell" in stage.warnings[0]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "does not exist"),
        ({"notes.txt": b""}, "no executor.json"),
        ({"executor.json": b"{"}, "not valid JSON"),
        ({"executor.json": b"{}"}, "no world_size"),
        (files_of(10**12), "from 1 to 1,000,000"),
    ],
)
def test_a_folder_that_cannot_be_read_names_the_cause(tmp_path, files, words):
    with pytest.raises(StorageError, match=words):
        rankmedic.diagnose(make(tmp_path / "logs", files))


def test_a_parent_or_a_glob_on_s3_gives_every_stage(bucket):
    stages = {"a/dedup": files_of(150, range(1, 149), {0: THROTTLED}), "b é/read": files_of(1, [0])}
    S3FileSystem(skip_instance_cache=True).pipe(
        {f"{bucket}/{stage}/{name}": data for stage, files in stages.items() for name, data in files.items()}
    )
    first, second = rankmedic.diagnose(bucket).stages
    assert (first.completed, groups(first), first.no_log) == (148, {"STORAGE_THROTTLED": [0]}, (149,))
    assert second.is_done
    assert rankmedic.diagnose(f"{bucket}/*/dedup").stages == (first,)


def test_a_large_listing_is_whole_and_in_a_bounded_number_of_stretches(bucket, proxy):
    done = {0, 109_999, *(edge + side for edge in range(11_000, 110_000, 11_000) for side in (-1, 0))}
    S3FileSystem(skip_instance_cache=True).pipe({f"{bucket}/{n}": data for n, data in files_of(110_000, done).items()})
    paths = []
    proxy.rule = lambda _, path: paths.append(path)
    (stage,) = rankmedic.diagnose(bucket, storage_options={"endpoint_url": proxy.url}).stages
    assert set(range(110_000)) - set(stage.no_log) == done
    assert sum("completions" in path for path in paths) == 10


def test_a_failing_store_is_never_read_as_missing_markers(bucket, proxy):
    from rankmedic.demo.proxy import ACCESS_DENIED

    S3FileSystem(skip_instance_cache=True).pipe({f"{bucket}/{n}": data for n, data in files_of(200, [0]).items()})
    proxy.rule = lambda _, path: ACCESS_DENIED if "completions" in path else None
    with pytest.raises(StorageError, match="AccessDenied"):
        rankmedic.diagnose(bucket, storage_options={"endpoint_url": proxy.url})


def test_the_diagnosis_imports_no_framework(tmp_path):
    code = "import sys, rankmedic; rankmedic.diagnose(sys.argv[1]); print(*sys.modules)"
    folder = make(tmp_path, files_of(1, logs={0: THROTTLED}))
    modules = subprocess.check_output([sys.executable, "-c", code, folder], text=True).split()
    assert not {"prefect", "datatrove", "slack_sdk", "numpy", "airflow"} & set(modules)


def test_triage_prompts_only_on_a_terminal(tmp_path):
    folder = make(tmp_path, files_of(3, logs={0: NO_BUCKET, 1: THROTTLED, 2: THROTTLED}))
    printed = night.rankmedic("triage", folder).out
    assert printed.index("STORAGE_THROTTLED") < printed.index("NO_SUCH_BUCKET")
    assert "[q]uit" not in printed

    ours, theirs = pty.openpty()
    process = night.start("triage", folder, stdin=theirs, stdout=theirs, env={"PAGER": "cat", "TERM": "xterm"})
    os.close(theirs)
    os.write(ours, b"r\nl\nq\n")
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012 - how Linux ends a terminal's output
        while True:
            shown += os.read(ours, 65536)
    assert night.finish(process).status == 0
    assert b"showing rank 2" in shown
    assert b"Launching pipeline" in shown
    assert b"NO_SUCH_BUCKET" not in shown


def test_a_group_shows_its_first_rank_and_the_page_shows_each_rank_its_own_excerpt(tmp_path):
    logs = {rank: STARTED + b"ConnectionResetError: lost host-%d\n" % rank for rank in range(3)}
    folder = str(make(tmp_path, files_of(3, logs=logs)))
    ((group,),) = (stage.groups for stage in rankmedic.diagnose(folder).stages)
    assert (group.ranks, group.excerpt) == ((0, 1, 2), "ConnectionResetError: lost host-0")
    _, (view,) = diagnosis_of(folder, in_detail=True).read()
    assert view.excerpts == {rank: f"ConnectionResetError: lost host-{rank}" for rank in logs}
