"""A night that an earlier release left half-done is resumed with its pins, and a finished one is audited."""

import pytest
from s3fs import S3FileSystem

from tests.support.night import rankmedic
from tests.support.script import Script
from tests.support.weeks import Dataset

ROOT = "s3://stored-nights"
"""The samples name this bucket, since a pin holds its input's location."""
PIPELINE = """
writer = JsonlWriter(f"{ROOT}/out", "${rank}-${tag}.jsonl", compression=None)
faults = trouble(1, flag="reset"), trouble(2, how="hang")
executor = stage(JsonlReader(f"{ROOT}/in"), tag, *faults, writer, tasks=4, workers=1)
"""


@pytest.fixture
def restore(s3, data, tmp_path):
    def upload(name, pipeline=PIPELINE):
        fs = S3FileSystem(skip_instance_cache=True)
        fs.makedirs(ROOT, exist_ok=True)
        files = (path for path in (data / name).rglob("*") if path.is_file())
        for path in sorted(files, key=lambda path: "events" in path.parts):  # the journal was written last
            fs.put_file(path, f"{ROOT}/{name}/{path.relative_to(data / name)}")
        for flag in ("reset", "struck"):
            (tmp_path / flag).touch()
        return Script(tmp_path, f"{ROOT}/{name}").write(pipeline)

    return upload


@pytest.mark.system
def test_a_night_that_the_first_release_left_half_done(restore):
    script = restore("half-done-v1")
    expected = script.ids("in")
    result = script.add_input(1, prefix="a-late").run()
    assert "Resuming run" in result.err
    # That release left the partial file of rank 1's first attempt. Without a receipt it is named, and not moved.
    assert (result.status, result.alerts) == (0, {"input_late": False, "output_left_over": False}), result.err
    assert "00001-83a9ed2e.jsonl" in result.alert_text
    script.fs.rm(script.url("out/00001-83a9ed2e.jsonl"))
    assert script.ids() == expected
    assert (result.stage["recovered"], result.stage["checked"]) == ([1], 2)
    assert script.verify().status == 0


@pytest.mark.system
def test_a_night_that_the_second_release_left_half_done(restore):
    """Its writer wrote in place, so the parts of a failed attempt and of a killed one are in the output."""
    script = restore("half-done-0.2", PIPELINE.replace("compression=None", "compression=None, max_file_size=300"))
    result = script.run()
    assert "Resuming run" in result.err
    assert (result.status, list(result.alerts), script.ids()) == (0, ["setup_changed"], script.ids("in")), result.out
    assert "in `HOME` of step 3 (step), `HOME` of step 4 (step)." in result.alert_text, "the one setting that differs"
    assert (result.stage["moved"], result.stage["verified"], result.stage["recovered"]) == (3, True, [1])
    assert script.manifest() == [f"s3://{path}" for path in script.files("out")]


def test_a_night_with_receipts_of_version_1(restore):
    script = restore("receipts-v1")
    result = script.verify()
    assert (result.status, result.stage["checked"], result.stage["documents"]) == (0, 4, {"read": 40, "written": 40})
    script.fs.rm(script.url("logs/rankmedic/receipt_bundles"), recursive=True)
    script.fs.rm(script.files("out")[0])
    assert script.verify().alerts == {"output_missing": True}


@pytest.mark.system
def test_nights_with_an_index_that_the_third_release_left(restore, tmp_path):
    """Two are finished, and the third has claimed its files."""
    dataset = Dataset(tmp_path, rankmedic, restore("nights-0.3").root, kind="minhash", shape="chain")
    assert dataset.texts() == {1: ["apple", "berry"], 2: ["cherry"]}
    assert dataset.night(3).status == 0
    assert dataset.texts()[3] == ["damson", "elder"]
    assert dataset.follow(dataset.night(1, "--redo=all", "--drop-input=a.jsonl")).status == 0
    assert dataset.texts() == {2: ["berry", "cherry"], 3: ["damson", "elder"]}
