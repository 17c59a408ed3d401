import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import rankmedic as library
from rankmedic.journal.claims import Claims
from rankmedic.journal.nights import Act, ClaimedInput, Entry
from rankmedic.storage.folder import Folder
from tests.support.night import finish, rankmedic
from tests.support.nights import Nights
from tests.support.servers import until

BOTH = ["each", pytest.param("script", marks=pytest.mark.system)]


def day(number):
    return f"2026-01-{number:02d}"


@pytest.mark.parametrize("kind", BOTH)
def test_each_night_takes_what_is_new_and_a_night_without_is_quiet(tmp_path, kind):
    nights = Nights(tmp_path, kind).arrive().arrive()
    assert nights.night(day(1)).status == 0
    shutil.rmtree(nights.url("logs"))
    empty = nights.night(day(2))
    assert (empty.status, empty.alerts, empty.stage["world_size"], empty.warnings) == (0, {}, 0, "")
    assert nights.verify(f"logs/{day(2)}", "--strict").status == 0
    assert library.manifest(nights.url(f"logs/{day(2)}")) == []
    third = nights.arrive(old=True).night(day(3))
    assert (third.status, third.alerts, nights.ids(f"out/{day(3)}")) == (0, {}, ["document 2"])
    assert nights.arrive().night(day(2)).status == 0
    assert (nights.wrote_each_once(), nights.verify(f"logs/{day(3)}").alerts) == (True, {})


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("cure", ["finish", "release"])
def test_a_failed_night_keeps_its_files_until_it_is_finished_or_gives_them_back(tmp_path, kind, cure):
    nights = Nights(tmp_path, kind).arrive().arrive()
    nights.flag(f"bug-{day(1)}")
    assert nights.night(day(1)).status == 1
    second = nights.arrive().night(day(2))
    assert (second.status, second.alerts, nights.ids(f"out/{day(2)}")) == (0, {"night_open": False}, ["document 2"])
    nights.flag(f"bug-{day(1)}", False)
    assert nights.follow(second.alert_text, cure == "release").status == 0
    assert (nights.night(day(3)).alerts, nights.wrote_each_once()) == ({}, True)
    if cure == "release":
        assert "has given its files back" in nights.night(day(1)).refusal()


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("redo", [(), ("--redo", "all")])
def test_a_file_that_its_own_night_read_after_a_repair_is_not_offered_again(tmp_path, kind, redo):
    nights = Nights(tmp_path, kind).arrive()
    nights.flag(f"bug-{day(1)}", not redo)
    nights.night(day(1))
    nights.flag(f"bug-{day(1)}", False)
    assert nights.arrive(name="in/000.jsonl").night(day(1), *redo).status == 0
    assert (nights.night(day(2), "--rewritten=take").alerts, nights.ids()) == ({}, ["document 1"])


@pytest.mark.parametrize("kind", BOTH)
def test_a_night_does_not_redo_a_file_that_a_later_one_has_taken_again(tmp_path, kind):
    nights = Nights(tmp_path, kind).arrive().arrive()
    nights.flag(f"bug-{day(1)}")
    nights.night(day(1))
    nights.flag(f"bug-{day(1)}", False)
    assert nights.night(day(1), "--drop-input=000.jsonl").status == 0
    assert nights.arrive(name="in/000.jsonl").night(day(2), "--rewritten=take").status == 0
    refusal = nights.night(day(1), "--redo", "all").refusal()
    assert nights.verify(f"logs/{day(1)}").status == 0
    assert nights.night(day(1), "--redo", "all", refusal.split("`")[1]).status == 0
    assert nights.ids() == ["document 1", "document 2"]


def test_a_file_that_was_written_over_is_taken_again_only_on_request(tmp_path):
    nights = Nights(tmp_path, "each").arrive()
    nights.night(day(1))
    second = nights.arrive(name="in/000.jsonl").night(day(2))
    assert (second.status, second.alerts, nights.ids()) == (0, {"input_rewritten": False}, ["document 0"])
    repeat = nights.night(day(5))
    assert (repeat.alerts, "As on an earlier night" in repeat.stage["decisions"][0]) == ({}, True)
    assert nights.night(day(3), "--rewritten=ignore").alerts == {}
    assert (nights.night(day(4), "--rewritten=take").alerts, nights.ids(f"out/{day(4)}")) == ({}, ["document 1"])
    assert nights.night(day(5)).alerts == {}


def test_a_redo_of_its_night_replaces_the_output_of_a_file_that_was_written_over(tmp_path):
    nights = Nights(tmp_path, "each").arrive()
    nights.night(day(1))
    assert "run that night again with --redo all" in nights.arrive(name="in/000.jsonl").night(day(2)).out
    assert (nights.night(day(1), "--redo=all").status, nights.night(day(3)).alerts) == (0, {})
    assert nights.ids() == ["document 1"]


def test_a_night_with_nothing_new_is_unusual_after_nights_that_all_had_some(tmp_path):
    nights = Nights(tmp_path, "each")
    for number in (1, 2, 3):
        nights.arrive().night(day(number))
    assert nights.night(day(4), "--history", nights.url("logs")).alerts == {"nothing_new": False}
    assert nights.night(day(5), "--history", nights.url("logs")).alerts == {}


def test_a_command_may_share_its_output_folder_but_no_file(each):
    def night(logs, new):
        words = ["--only-new=state", "--inputs=in/**", "--output=out/{name}", "--", "cp", "{input}", "{output}"]
        return each.add(new).other("each", logs, *words)

    assert night("1", "in/monday/a").status == 0
    assert night("2", "in/tuesday/b").status == 0
    assert "would write over the output of the night" in night("3", "in/wednesday/a").refusal()
    assert each.files() == {"a": b"in/monday/a", "b": b"in/tuesday/b"}


@pytest.mark.system
def test_a_script_that_would_write_over_an_earlier_night_is_refused_and_claims_nothing(tmp_path):
    nights = Nights(tmp_path).arrive()
    source = nights.file.read_text()
    nights.file.write_text(source.replace("out/{day}", "out"))
    assert nights.night(day(1)).status == 0
    assert "{scheduled_date}" in nights.arrive().night(day(2)).refusal()
    nights.file.write_text(source)
    assert (nights.night(day(3)).alerts, nights.wrote_each_once()) == ({}, True)


@pytest.mark.system
def test_a_redo_keeps_to_the_nights_files_also_without_the_option(tmp_path):
    nights = Nights(tmp_path).arrive()
    nights.night(day(1))
    nights.arrive().night(day(2))
    assert rankmedic("run", nights.file, "--redo=all", "--", day(2), cwd=tmp_path).status == 0
    assert nights.wrote_each_once()


@pytest.mark.system
def test_a_chain_reads_the_nights_files_twice_and_one_empty_input_stops_no_other(tmp_path):
    nights = Nights(tmp_path).write("""
        day = sys.argv[1]
        for name in ("en", "fr"):
            writer = JsonlWriter(f"{ROOT}/mid/{day}/{name}")
            stage(JsonlReader(f"{ROOT}/in/{name}"), writer, logs=f"logs/{day}/{name}").run()
        Path(ROOT, "in/en/late.jsonl").write_text('{"id": "late", "text": "words"}') if day.endswith("1") else None
        readers = [JsonlReader(f"{ROOT}/mid/{day}/{name}") for name in ("en", "fr")]
        stage(*readers, JsonlWriter(f"{ROOT}/out/{day}"), logs=f"logs/{day}/both").run()
        stage(JsonlReader(f"{ROOT}/in/en"), JsonlWriter(f"{ROOT}/again/{day}"), logs=f"logs/{day}/again").run()
    """)
    nights.arrive(name="in/en/a.jsonl").arrive(name="in/fr/a.jsonl")
    results = [nights.night(day(number)) for number in (1, 2, 3)]
    assert [(each.status, each.alerts) for each in results] == [(0, {})] * 3, results[1].err
    assert [[stage["world_size"] for stage in each.json["stages"]] for each in results[1:]] == [[2, 0, 2, 2], [0] * 4]
    assert (nights.ids(), nights.ids(f"again/{day(1)}")) == ([*nights.added, "late"], ["document 0"])


@pytest.mark.parametrize("on_s3", [False, True])
def test_of_nights_that_claim_at_once_one_gets_each_file(tmp_path, request, on_s3):
    url, files = request.getfixturevalue("bucket") if on_s3 else str(tmp_path), {f"f{n}": "1:1" for n in range(24)}

    def claim(night):
        claims = Claims(Folder.open(url))
        while True:
            free = sorted(files.keys() - claims.holdings("/in", files).holders.keys())[:4]
            entry = Entry(act=Act.CLAIM, night=night, inputs=(ClaimedInput("pin", "/in", 4),))
            if claims.append(entry, [dict.fromkeys(free, "1:1")]):
                return free

    assert sorted(name for own in ThreadPoolExecutor(6).map(claim, "abcdef") for name in own) == sorted(files)


def test_a_damaged_state_is_refused(tmp_path):
    nights = Nights(tmp_path, "each").arrive()
    nights.night(day(1))
    first = tmp_path / "store/state/rankmedic/claims/000001.journal"
    first.write_bytes(first.read_bytes()[:-5])
    assert "is missing or damaged" in nights.night(day(2)).refusal()


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("each", 0),
        *(pytest.param(*each, marks=pytest.mark.system) for each in [("each", 1), ("each", 2), ("script", 3)]),
    ],
)
def test_over_many_troubled_nights_each_document_is_written_once(tmp_path, kind, seed):
    luck, nights, unfinished = random.Random(seed), Nights(tmp_path, kind).arrive(), []
    troubles = luck.sample(["none", "bug", "kill", "together", "deleted logs", "bug and deleted logs"] * 2, 7)
    for number, trouble in enumerate(troubles, 1):
        tonight = day(2 * number)
        for _ in range(luck.randrange(4)):
            nights.arrive(old=luck.random() < 0.3)
        nights.flag(f"bug-{tonight}", "bug" in trouble)
        nights.flag(f"hold-{tonight}", trouble == "kill")
        processes = [nights.begin(each) for each in (tonight, day(2 * number + 1))[: 1 + (trouble == "together")]]
        if trouble == "kill":
            until(
                lambda night=tonight, own=processes[0]: (tmp_path / f"held-{night}").exists() or own.poll() is not None
            )
            nights.arrive()
            processes[0].kill()
        statuses = [finish(each).status for each in processes]
        assert set(statuses) <= {0, 1, -9}
        unfinished += [tonight] * any(statuses)
        for flag in ("bug", "hold"):
            nights.flag(f"{flag}-{tonight}", False)
        if "deleted" in trouble:
            shutil.rmtree(nights.url(f"logs/{tonight}"))
        if unfinished and luck.random() < 0.4:
            assert nights.night(unfinished.pop(luck.randrange(len(unfinished)))).status == 0
        assert len(set(nights.ids())) == len(nights.ids())
    assert [nights.night(each).status for each in unfinished] == [0] * len(unfinished)
    assert (nights.night(day(28)).alerts, nights.wrote_each_once()) == ({}, True)
