"""Nights whose output only a listing shows, and that write to the same folder."""

import pytest

import rankmedic as library
from tests.support.night import finish
from tests.support.servers import until

pytestmark = pytest.mark.system

MONDAY, TUESDAY = "2026-01-05", "2026-01-06"
COPY = b"""
[ ! -e "broken-$(basename $1)" ] || exit 2
mkdir -p out; cp $1 out/${NAME:-}
while [ -e "held-$(basename $1)" ]; do sleep 0.05; done
"""


@pytest.fixture
def night(each):
    """Monday has copied `a` and failed on `b`, and `c` has arrived since."""

    def start(date, *options):
        each.logs = f"logs/{date}"
        shared = "--inputs=in/*", "--only-new=state", "--output-dir=out", "--workers=1", "--max-retries=0"
        return each.start(*shared, f"--scheduled-date={date}", *options, "--", "sh", "copy.sh", "{input}")

    def run(date, *options):
        return finish(start(date, *options))

    run.start = start
    each.add("copy.sh", COPY).add("in/a").add("in/b").add("broken-b")
    assert run(MONDAY).status == 1
    each.add("in/c")
    return run


def names_in(url):
    return sorted(file.url.rpartition("/")[2] for file in library.manifest(str(url)))


def test_a_night_that_is_finished_late_or_redone_lists_only_its_own_files(each, night):
    assert night(TUESDAY).status == 0
    (each.home / "broken-b").unlink()
    for options in ((), ("--redo=all",)):
        assert night(MONDAY, *options).stage["verified"]
        assert names_in(each.home / "logs" / MONDAY) == ["a", "b"]
        assert names_in(each.home / "state") == ["a", "b", "c"]


@pytest.mark.parametrize("tuesday_fails", [False, True])
def test_a_release_leaves_what_another_night_wrote_between_its_runs(each, night, tuesday_fails):
    if tuesday_fails:
        each.add("in/d").add("broken-d")
    assert night(TUESDAY).status == tuesday_fails
    assert night(MONDAY).status == 1
    assert each.other("release", "state", f"logs/{MONDAY}", "--all").status == 0
    assert set(each.files()) == {"c"}


def test_two_failed_nights_keep_their_own_files(each, night):
    each.add("in/d").add("broken-d")
    assert night(TUESDAY).status == 1
    for broken in each.home.glob("broken-*"):
        broken.unlink()
    for date, own in ((MONDAY, ["a", "b"]), (TUESDAY, ["c", "d"])):
        assert night(date).stage["verified"]
        assert names_in(each.home / "logs" / date) == own


def test_a_killed_night_moves_nothing_that_came_while_it_was_dead(each, night):
    (each.home / "broken-b").rename(each.home / "held-b")
    killed = night.start(MONDAY)
    until((each.home / "out/b").exists)
    killed.kill()
    finish(killed)
    (each.home / "held-b").unlink()
    each.add("in/d").add("broken-d")
    assert night(TUESDAY).status == 1
    assert "out/c" in night(MONDAY, "--leftovers=set-aside").alert_text
    assert set(each.files()) == {"a", "b", "c"}


def test_a_release_keeps_no_rank_since_its_files_are_not_known(each, night):
    assert each.other("release", "state", f"logs/{MONDAY}").status == 0
    assert each.files() == {}
    (each.home / "broken-b").unlink()
    assert night(TUESDAY).status == 0
    assert names_in(each.home / "state") == ["a", "b", "c"]


def test_a_night_that_writes_over_an_earlier_one_is_not_verified(each, night):
    each.env["NAME"] = "a"
    result = night(TUESDAY)
    assert (result.stage["verified"], result.alerts["output_shared"]) == (False, False)
    each.env.clear()
    (each.home / "broken-b").unlink()
    assert night(MONDAY).alerts == {"output_changed": False}


def test_a_night_whose_folder_is_named_afterwards_takes_no_later_nights_files(each):
    def run(date, *options):
        each.logs = f"logs/{date}"
        words = "--inputs=in/*", "--only-new=state", f"--scheduled-date={date}", *options
        return each(*words, "--", "sh", "copy.sh", "{input}").stage["verified"]

    each.add("copy.sh", COPY).add("in/a")
    assert not run(MONDAY)
    each.add("in/b")
    assert run(TUESDAY, "--output-dir=out")
    assert run(MONDAY, "--output-dir=out")
    assert names_in(each.home / "state") == ["a", "b"]
