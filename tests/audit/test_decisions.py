"""The table of `docs/audit.md`, row by row, and the other pure decisions of the audit."""

import random
import re
from pathlib import Path

import pytest

from rankmedic.audit.kept_state import shortfall
from rankmedic.audit.leftovers import Disposal, InputNow, Leftover, Retry, disposal, must_go_before_retry
from rankmedic.audit.retries import was_appended_twice
from rankmedic.model.receipts import Comparison, Leftovers, Role, Written
from rankmedic.text.patterns import ANY_RANK, pattern_of, patterns_fitting
from rankmedic.text.sealing import locate

AS_LEFT, CHANGED = "90:etag", "95:other"
ALERT, KEEP, SET_ASIDE = Leftovers


def written(role, **more):
    return Written(file=locate("/out/part"), role=role, **{"stamp": AS_LEFT, "finished": True, **more})


def decide(role, *, now=AS_LEFT, choice=ALERT, file=None, left=None, **retry):
    return disposal(Leftover(0, 1, written(role, **file or {}), **left or {}), now, Retry(**retry), choice)


def goes_first(role, choice=ALERT, **file):
    return must_go_before_retry(Leftover(0, 1, written(role, **file)), choice)


def fits(own, other, **options):
    return pattern_of(own.replace("RANK", ANY_RANK), **options) in set(patterns_fitting(other))


REDONE = {"was_complete": True}


class TestTable:
    def test_1_a_draft_of_an_unfinished_commit_is_taken_back_before_the_retry(self):
        assert (goes_first(Role.DRAFT, finished=False), goes_first(Role.DRAFT)) == (True, False)

    def test_2_a_file_of_another_datatrove_step_is_moved(self):
        assert decide(Role.STEP, file={"finished": False}) is Disposal.MOVE
        assert (goes_first(Role.STEP, appended_to=0), goes_first(Role.STEP, appended_to=7)) == (True, False)

    @pytest.mark.parametrize("choice", Leftovers)
    def test_3_a_checkpoint_stays(self, choice):
        assert decide(Role.CHECKPOINT, choice=choice) is Disposal.KEEP
        assert not goes_first(Role.CHECKPOINT, choice, finished=False, appended_to=0)

    def test_4_output_from_before_a_redo_is_moved_if_its_input_was_read_again(self):
        assert decide(Role.DRAFT, left=REDONE) is Disposal.MOVE
        for doubt in ({"looked": True}, {"read": True}, {"did_less": True}, {"input": InputNow.UNKNOWN}):
            assert decide(Role.DRAFT, left=REDONE, **doubt) is Disposal.DOUBT

    @pytest.mark.parametrize("choice", Leftovers)
    def test_5_output_of_an_input_that_is_gone_or_in_another_folder_stays(self, choice):
        assert decide(Role.DRAFT, left=REDONE, choice=choice, input=InputNow.GONE) is Disposal.IGNORE
        for role in (Role.DRAFT, Role.STEP, Role.OWN):
            assert decide(role, left=REDONE, choice=choice, writes_there=False) is Disposal.IGNORE

    def test_6_an_own_file_that_the_retry_read_stays(self):
        assert decide(Role.OWN, read=True) is decide(Role.OWN, read=True, choice=SET_ASIDE) is Disposal.KEEP
        assert decide(Role.OWN, now="0:etag", file={"stamp": "0:etag"}) is Disposal.KEEP

    def test_7_an_own_file_that_the_retry_found_and_went_on_from_stays(self):
        assert decide(Role.OWN, looked=True) is Disposal.KEEP
        assert decide(Role.OWN, looked=True, started_over=True) is Disposal.DOUBT

    def test_8_any_other_own_file_is_a_doubt_unless_the_owner_has_said(self):
        assert [decide(Role.OWN, choice=each) for each in Leftovers] == [Disposal.DOUBT, Disposal.KEEP, Disposal.MOVE]
        assert decide(Role.OWN, file={"finished": False}, read=True) is Disposal.DOUBT
        assert [goes_first(Role.OWN, each, finished=False) for each in Leftovers] == [False, False, True]

    def test_9_a_file_that_two_attempts_appended_to_is_an_alert(self):
        earlier = written(Role.OWN, appended_to=0)
        assert was_appended_twice(earlier, written(Role.OWN, appended_to=90))
        assert not was_appended_twice(earlier, written(Role.OWN, appended_to=90, was_read=True))
        assert not was_appended_twice(earlier, written(Role.OWN, appended_to=0))
        assert not was_appended_twice(written(Role.OWN, appended_to=90), written(Role.OWN, appended_to=90))

    @pytest.mark.parametrize("role", [Role.DRAFT, Role.STEP, Role.OWN])
    def test_10_a_file_that_may_have_changed_or_may_be_anothers_is_never_moved(self, role):
        for doubt in ({"now": CHANGED}, {"file": {"stamp": "90:"}}, {"left": {"may_be_anothers": True}}):
            assert decide(role, choice=SET_ASIDE, **doubt) is Disposal.DOUBT

    def test_11_a_file_on_the_hub_is_a_doubt(self):
        assert decide(Role.UPLOADED, now="", choice=SET_ASIDE) is Disposal.DOUBT

    def test_12_an_older_file_is_an_alert_only_if_it_fits_the_pattern(self):
        assert fits("/out/RANK.jsonl.gz", "/out/00003.jsonl.gz")
        assert fits("/out/RANK.jsonl.gz", "/out/002_00003.jsonl")
        assert fits("/out/RANK/000_RANK.parquet", "/out/00001/007_00001.parquet", is_numbered=True)
        assert fits("/out/1/RANK.txt", "/out/1/12.txt")
        assert not fits("/out/RANK.jsonl", "/out/20260104_00000.jsonl")
        assert not fits("/out/2026-01-05/RANK.jsonl", "/out/2026-01-04/00000.jsonl")
        assert not fits("/out/tuesday_RANK.jsonl", "/out/monday_00000.jsonl")

    def test_the_manual_has_these_rows(self):
        rows = re.findall(
            r"^\| (\d+) \|", Path(__file__).parents[2].joinpath("docs/audit.md").read_text(), re.MULTILINE
        )
        assert set(rows) == {name.split("_")[1] for name in dir(self) if re.match(r"test_\d", name)}


def compared(earlier, now, **more):
    return shortfall(Comparison(source=0, earlier=earlier, now=now, **more), own_steps=[0, 1])


def test_a_step_that_remembers_gives_clearly_fewer_documents():
    assert (compared((70, 70), (70, 0)).step, compared((5, 5), (5, 0)).step) == (1, 1)
    assert compared((1000, 4000), (1000, 2000)).step == 1
    assert compared((70, 70), (50, 50)).is_reader
    assert compared((70, 70), (70, 70), missed_first=True).is_reader
    assert compared((70, 69), (70, 70)) is compared((70, 70), (70, 68)) is None


def test_a_step_that_keeps_a_larger_share_of_fewer_documents_is_not_blamed():
    comparison = Comparison(source=0, earlier=(100_000, 100_000, 10_000), now=(100_000, 10_000, 9_000))
    assert shortfall(comparison, own_steps=[2]) is None


@pytest.mark.parametrize("size", [10, 300, 10_000])
def test_sampling_is_seldom_taken_for_that(size):
    luck = random.Random(size)

    def sample():
        return size, sum(luck.random() < 0.4 for _ in range(size))

    assert sum(compared(sample(), sample()) is not None for _ in range(200)) <= 8
