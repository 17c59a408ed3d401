"""Nights that deduplicate against each other: the cases that the manual names."""

import shutil
import sys

import pytest

import rankmedic as library
from rankmedic.journal import claims
from tests.support.night import rankmedic
from tests.support.weeks import PIPELINE, Dataset, date


@pytest.fixture
def dataset(tmp_path, player):
    return Dataset(tmp_path, player)


def two_nights(dataset):
    assert dataset.write("a", "apple", "berry").night(1).status == 0
    assert dataset.write("b", "berry", "cherry").night(2).status == 0
    return dataset


def test_a_failed_night_is_invisible_and_is_deduplicated_anew_when_it_is_finished_late(dataset):
    assert dataset.write("a", "apple", "berry").failing(1, stage=4).status == 1
    assert dataset.write("b", "berry", "cherry").night(2).status == 0
    assert dataset.texts() == {2: ["berry", "cherry"]}
    assert dataset.night(1).status == 0
    assert list(dataset.texts().items()) == [(2, ["berry", "cherry"]), (1, ["apple"])]


@pytest.mark.parametrize("kind", ["exact", "sentence"])
def test_nights_with_fewer_files_than_tasks_or_no_document_build_their_index(tmp_path, player, kind):
    dataset = Dataset(tmp_path, player, kind=kind, shape="two-tasks reread")
    assert dataset.write("empty").night(3).status == 0
    texts = two_nights(dataset).texts()
    assert (texts[1], texts[2]) == (["apple", "berry"], ["cherry"])


def test_a_night_is_released_by_the_folder_that_its_report_names(dataset):
    two_nights(dataset).write("c", "date").failing(3, stage=4)
    assert dataset.command("release", dataset.state, f"{dataset.root}/logs").status == 2
    assert dataset.command("release", dataset.state, f"{dataset.root}/logs/{date(3)}").status == 0
    assert (dataset.night(4).status, dataset.texts()[4]) == (0, ["date"])


def test_the_second_of_two_nights_at_once_runs_again_what_the_first_has_changed(dataset):
    def other_night():
        assert dataset.write("b", "berry", "cherry").night(2).status == 0

    assert dataset.write("a", "apple", "berry").night(1, halt_at=30, meanwhile=other_night).status == 0
    assert dataset.texts() == {2: ["berry", "cherry"], 1: ["apple"]}


def test_a_redo_of_the_same_bytes_changes_nothing_and_another_gives_one_command(dataset):
    assert two_nights(dataset).night(1, "--redo=all").status == 0
    assert dataset.texts() == {1: ["apple", "berry"], 2: ["cherry"]}
    changed = dataset.write("a", "apple", "cherry").night(1, "--redo=all")
    assert (changed.status, dataset.published()[0]) == (1, 1)
    assert dataset.command("verify", f"{dataset.root}/logs/{date(2)}/4").status == 1
    with pytest.raises(library.NotVerified, match="out of date"):
        library.manifest(dataset.state)
    caught_up = dataset.follow(changed)
    assert (caught_up.status, "No action needed" in caught_up.out.splitlines()[0]) == (0, True), caught_up.out
    assert dataset.texts() == {1: ["apple", "cherry"], 2: ["berry"]}
    assert [each.night for each in library.manifest(dataset.state)] == [date(1), date(2)]


def test_an_index_that_the_script_copies_in_is_the_nights_own(tmp_path, player):
    dataset = two_nights(Dataset(tmp_path, player, shape="copied"))
    assert dataset.follow(dataset.write("a", "apple", "cherry").night(1, "--redo=all")).status == 0
    assert dataset.texts() == {1: ["apple", "cherry"], 2: ["berry"]}


@pytest.mark.system
def test_a_script_that_passes_over_its_outdated_index_stays_red_until_it_runs_that_stage(tmp_path, player):
    dataset = two_nights(Dataset(tmp_path, player, shape="guarded"))
    redone = dataset.write("a", "apple").night(1, "--redo=all")
    assert (redone.status, "did not launch the stage" in redone.out, dataset.night(1).status) == (1, True, 1)
    dataset.shape = ""
    assert dataset.follow(dataset.night(1)).status == 0
    assert dataset.texts() == {1: ["apple"], 2: ["berry", "cherry"]}


@pytest.mark.parametrize("shape", ["reread", "reread,chain"])
def test_a_redo_of_one_stage_is_refused_if_a_later_stage_would_lack_its_input(tmp_path, player, shape):
    dataset = Dataset(tmp_path, player, shape=shape).write("a", "apple").write("b", "berry")
    dataset.night(1)
    dataset.fs.rm_file(f"{dataset.root}/raw/a.jsonl")
    refused = dataset.night(1, "--redo=2:all")
    assert (refused.status, dataset.texts()) == (2, {1: ["apple", "berry"]})
    assert dataset.night(1, "--redo=2:all", *refused.err.split("`")[1].split()).status == 0
    assert dataset.texts() == {1: ["berry"]}


@pytest.mark.system
def test_a_dropped_file_leaves_every_stage_for_good(tmp_path, player):
    dataset = Dataset(tmp_path, player, kind="minhash").write("a", "apple")
    assert dataset.night(1).status == 0
    result = dataset.night(1, "--redo=all", "--drop-input=a.jsonl")
    assert (result.status, "set_aside/ may hold copies" in result.out) == (0, True)
    shutil.rmtree(f"{dataset.root}/logs")
    assert [dataset.night(1, "--redo=all").status for _ in range(2)] == [0, 0]
    assert dataset.write("b", "apple").night(2).status == 0
    assert dataset.in_folder("out") == dataset.in_folder(f"work/{date(2)}/docs") == [("b/1/0", "apple")]
    assert dataset.in_folder(f"work/{date(1)}/docs") == []


def test_a_redo_without_its_input_is_refused_before_anything_runs(dataset):
    dataset.write("a", "apple").write("b", "berry").night(1)
    dataset.fs.rm_file(f"{dataset.root}/raw/a.jsonl")
    assert "Restore it, or add `--drop-input=a.jsonl`" in dataset.night(1, "--redo=all").refusal()
    assert dataset.texts() == {1: ["apple", "berry"]}


@pytest.mark.parametrize("halt_at", [None, *(pytest.param(at, marks=pytest.mark.system) for at in range(0, 40, 3))])
def test_a_release_withdraws_every_stage_and_may_be_killed_and_repeated(tmp_path, player, halt_at):
    dataset = Dataset(tmp_path, player, kind="minhash").write("a", "apple").write("b", "berry")
    assert dataset.failing(1, stage=4).status == 1
    dataset.release(1, halt_at=halt_at)
    assert dataset.release(1).status == 0
    assert [dataset.fs.find(f"{dataset.root}/{name}") for name in ("out", "index", "work")] == [[], [], []]
    assert (dataset.night(2).status, dataset.texts()) == (0, {2: ["apple", "berry"]})


def test_an_attempt_that_outlived_its_supervisor_does_not_count_after_a_redo(tmp_path, player):
    dataset = Dataset(tmp_path, player, kind="minhash", shape="chain").write("a", "apple").write("b", "berry")
    dataset.night(1)
    events = max((tmp_path / f"store/logs/{date(1)}/4/rankmedic/events").iterdir())
    lines = events.read_text().splitlines(keepends=True)
    last_end = max(place for place, line in enumerate(lines) if '"event":"ended"' in line.replace(" ", ""))
    events.write_text("".join(lines[:last_end]))  # as if it had been killed just then
    assert dataset.write("b", "cherry").night(1, "--redo=all").status == 0
    assert dataset.texts() == {1: ["apple", "cherry"]}


def test_that_a_night_keeps_its_own_duplicates_is_said_once(tmp_path, player):
    dataset = Dataset(tmp_path, player, kind="sentence")
    results = [dataset.write(f"{day}", "apple", f"pear {'x' * day}").night(day) for day in (1, 2, 3)]
    assert ["only_dedup_in_index" in each.out for each in results] == [False, True, False]
    assert dataset.texts() == {1: ["apple", "pear x"], 2: ["pear xx"], 3: ["pear xxx"]}
    assert (dataset.night(2, "--redo=all").status, dataset.texts()[2]) == (0, ["pear xx"])


def test_a_missing_index_file_of_an_earlier_night_is_reported(dataset):
    two_nights(dataset).fs.rm_file(f"{dataset.root}/index/{date(1)}.c4_index")
    assert dataset.write("c", "damson").night(3, "--json").alerts == {"index_missing": False}


@pytest.mark.parametrize("harm", ["none", "cut", "older log"])
def test_the_summary_of_the_log_only_saves_time(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(claims, "ENTRIES_PER_SUMMARY", 3)
    folder, files = claims.Folder.open(str(tmp_path)), dict.fromkeys("abcd", "1:1")
    log = claims.Claims(folder)
    for name in files:
        entry = claims.Entry(act=claims.Act.CLAIM, night=name, inputs=(claims.ClaimedInput("pin", "/in", 1),))
        assert log.append(entry, [{name: "1:1"}])
    summary = tmp_path / "rankmedic/summary.journal"
    if harm == "cut":
        summary.write_bytes(summary.read_bytes()[:-9])
    for name in ("000003", "000004") if harm == "older log" else ():
        (tmp_path / f"rankmedic/claims/{name}.journal").unlink()
    expected = "ab" if harm == "older log" else "abcd"
    assert claims.Claims(folder).holdings("/in", files).holders == {name: name for name in expected}


@pytest.mark.system
@pytest.mark.parametrize(("kind", "shape"), [("minhash", "chain,reread"), ("exact", "")])
def test_a_troubled_week_on_s3_equals_plain_datatrove(tmp_path, bucket, kind, shape):
    dataset = Dataset(tmp_path, rankmedic, f"{bucket}/ours", kind=kind, shape=shape)
    assert dataset.write("a", "apple", "berry").write("b", "cherry", "apple").night(1).status == 0
    assert dataset.write("c", "berry", "damson", "elder").failing(2, stage=4).status == 1
    assert dataset.write("d", "damson", "fig").failing(3, stage=3).status == 1
    assert dataset.release(3).status == 0
    assert dataset.write("e", "cherry", "grape").night(4).status == 0
    assert dataset.night(2).status == 0
    assert dataset.night(4, "--redo=all").status == 0
    assert dataset.follow(dataset.night(1, "--redo=all", "--drop-input=a.jsonl")).status == 0
    expected = {}
    for day, names in {1: "b", 4: "de", 2: "c"}.items():
        plain = f"{bucket}/plain"
        for path in dataset.fs.find(f"{plain}/raw"):
            dataset.fs.rm_file(path)
        for name in names:
            dataset.fs.cp_file(f"{dataset.root}/raw/{name}.jsonl", f"{plain}/raw/{name}.jsonl")
        result = rankmedic(plain, date(day), kind, shape, command=[sys.executable, PIPELINE], cwd=tmp_path)
        assert result.status == 0, result.err
        expected[date(day)] = dataset.documents(*dataset.fs.find(f"{plain}/out/{date(day)}"))
    status, published = dataset.published()
    assert (status, list(published.items())) == (0, list(expected.items()))
