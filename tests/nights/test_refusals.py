"""What the planner and `release` refuse because data could be lost or doubled, and the way on that each names."""

import shutil

import pytest

from tests.support.script import Script
from tests.support.weeks import Dataset, date


@pytest.fixture
def dataset(tmp_path, player):
    return Dataset(tmp_path, player).write("a", "apple").write("b", "berry")


def test_a_night_whose_journals_are_gone_is_released_only_with_all(dataset):
    dataset.failing(1, stage=3)
    shutil.rmtree(f"{dataset.root}/logs")
    assert "no journal is left" in dataset.release(1).refusal()
    assert dataset.release(1, "--all").status == 0
    assert dataset.fs.find(f"{dataset.root}/work") == []
    assert (dataset.night(2).status, dataset.texts()) == (0, {2: ["apple", "berry"]})


def test_a_night_whose_processed_file_is_gone_is_released_only_with_all(dataset):
    dataset.failing(1, stage=4)
    dataset.fs.rm_file(f"{dataset.root}/raw/a.jsonl")
    assert "no later night can take" in dataset.release(1).refusal()
    assert dataset.in_folder(f"work/{date(1)}/docs") == [("a/1/0", "apple"), ("b/1/0", "berry")]
    assert dataset.release(1, "--all").status == 0
    assert (dataset.night(2).status, dataset.texts()) == (0, {2: ["berry"]})


def test_a_release_of_a_night_that_others_have_read_puts_them_out_of_date(dataset):
    dataset.night(1)
    dataset.write("c", "apple", "cherry").night(2)
    dataset.failing(1, 4, "--redo=all")
    dataset.release(1)
    assert dataset.published()[0] == 1
    assert dataset.night(3, "--catch-up").status == 0
    assert sorted(text for texts in dataset.texts().values() for text in texts) == ["apple", "berry", "cherry"]


def test_an_index_file_that_no_night_wrote_is_not_written_over(dataset):
    dataset.fs.pipe_file(index := f"{dataset.root}/index/{date(1)}.c4_index", bytes(8))
    result = dataset.night(1)
    assert (result.status != 0, "an index file that it did not write" in result.out + result.err) == (True, True)
    assert dataset.fs.cat_file(index) == bytes(8)


def test_a_night_whose_logs_are_gone_does_not_write_new_files_over_its_output(dataset):
    dataset.night(1)
    shutil.rmtree(f"{dataset.root}/logs")
    assert "has run before" in dataset.write("c", "cherry").night(1).refusal()
    assert (dataset.night(2).status, dataset.texts()) == (0, {1: ["apple", "berry"], 2: ["cherry"]})


def test_no_night_deduplicates_against_an_index_that_is_being_written_anew(dataset):
    dataset.night(1)
    dataset.write("a", "apricot").failing(1, 3, "--redo=all")
    waiting = dataset.write("c", "apricot", "cherry").night(2)
    assert (waiting.status, dataset.in_folder(f"out/{date(2)}")) == (1, [])
    assert dataset.follow(waiting).status == 0
    assert dataset.texts() == {1: ["apricot", "berry"], 2: ["cherry"]}


def test_a_drop_that_fits_several_files_is_refused(dataset):
    dataset.write("east/x", "elder").write("west/x", "walnut").night(1)
    assert "could mean" in dataset.night(1, "--redo=all", "--drop-input=x.jsonl").refusal()
    assert dataset.night(1, "--redo=all", "--drop-input=east/x.jsonl").status == 0
    assert dataset.texts() == {1: ["apple", "berry", "walnut"]}


def test_a_night_does_not_write_over_the_index_of_another(dataset):
    dataset.shape = "one-name"
    assert dataset.night(1).status == 0
    before = dataset.fs.cat_file(index := f"{dataset.root}/index/all.c4_index")
    result = dataset.write("c", "cherry").night(2)
    assert result.status != 0
    assert f"would write over the index of the night of {date(1)}" in result.out + result.err
    assert dataset.fs.cat_file(index) == before


MOVES_ITS_OUTPUT = """
first = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/made"), logs="logs/1", workers=1)
first.run()
if os.path.exists(f"{ROOT}/made"):
    shutil.move(f"{ROOT}/made", f"{ROOT}/moved")
stage(JsonlReader(f"{ROOT}/moved"), trouble(how="bug"), JsonlWriter(f"{ROOT}/out"), logs="logs/2", workers=1).run()
"""


def test_a_stage_whose_output_the_script_has_moved_is_not_redone_in_part(tmp_path, player):
    script = Script(tmp_path).add_input().write(MOVES_ITS_OUTPUT)
    assert script.play(player, name=None).status == 0
    before = script.ids()
    assert "--redo 1:all" in script.play(player, "--redo=1:0", name=None).refusal()
    assert script.ids() == before


def test_a_night_whose_output_the_script_has_moved_is_released_only_with_all(tmp_path, player):
    script = Script(tmp_path).add_input().write(MOVES_ITS_OUTPUT).bug()
    assert script.play(player, "--only-new", script.url("state"), name=None).status == 1
    release = "release", script.url("state"), script.url("logs/1")
    assert "the pipeline has moved some of it" in player(*release, cwd=tmp_path).refusal()
    assert player(*release, "--all", cwd=tmp_path).status == 0


def test_only_new_is_refused_for_input_that_a_step_may_fetch(tmp_path, player):
    script = Script(tmp_path).add_input()
    script.write("""
def fetch(data, rank, world_size):
    yield from ()
executor = stage(fetch, JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"))
""")
    assert "--only-new must list the input" in script.play(player, "--only-new", script.url("state")).refusal()
    assert script.files("out") == []
