"""What `rankmedic.workloads.datatrove.private` and the pinning assume of datatrove."""

import re

import pytest
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader

from rankmedic.workloads.datatrove import private
from rankmedic.workloads.datatrove.indexes import index_of
from tests.examples import nightly_dedup
from tests.support.servers import ROOT


def test_one_rank_writes_its_log_and_stats_and_calls_the_marker_method(tmp_path):
    marked = []
    executor = LocalPipelineExecutor([lambda data, rank, size: []], tasks=3, logging_dir=str(tmp_path))
    executor.mark_rank_as_completed = marked.append
    private.run_for_rank(executor, 2, -1)
    assert marked == [2]
    assert (tmp_path / "stats/00002.json").exists()
    assert "Processing done for rank=2" in (tmp_path / "logs/task_00002.log").read_text()


def test_a_failure_is_logged_and_raised(tmp_path):
    executor = LocalPipelineExecutor([lambda *_: {}["key"]], logging_dir=str(tmp_path))
    with pytest.raises(KeyError):
        private.run_for_rank(executor, 0, -1)
    assert ":_run_for_rank:" in (tmp_path / "logs/task_00000.log").read_text()
    assert not (tmp_path / "completions/00000").exists()


def test_a_disk_reader_shards_its_sorted_files_by_stride(tmp_path):
    for name in "edcba":
        (tmp_path / name).touch()
    assert JsonlReader(str(tmp_path)).data_folder.get_shard(1, 2) == ["b", "d"]


def test_no_other_module_uses_a_private_name_of_an_executor():
    users = [
        path.name
        for path in (ROOT / "rankmedic").rglob("*.py")
        if re.search(r"(?i)executor\)?\._[a-z]", path.read_text())
    ]
    assert users == ["private.py"]


@pytest.mark.parametrize("kind", ["exact", "minhash", "sentence"])
def test_an_index_has_the_file_names_that_are_foreseen(tmp_path, kind):
    (tmp_path / "raw").mkdir(), (tmp_path / "index").mkdir()
    (tmp_path / "raw/a.jsonl").write_text('{"id": "a", "text": "some words"}')
    nightly_dedup.main(str(tmp_path), "night", kind)
    steps = getattr(nightly_dedup, f"{kind}_steps")(f"{tmp_path}/work/night", *[f"{tmp_path}/index"] * 2, "night")
    written = [str(path) for path in (tmp_path / "index").rglob("*") if path.is_file()]
    assert list(index_of(steps, 1).writes) == written != []
