"""Only what is out of date runs, and a redo leaves nothing from before."""

import pytest

from rankmedic.model.targets import REQUESTER
from tests.nights.test_night_after_night import NOTING, ran

CHAIN = """
import rankmedic

def noting(name, work):
    return ["sh", "-c", f'echo {name}-$(basename "$2") >> ran; {work}', "sh"]

copy = 'cp "$2" "$1"'
first = rankmedic.Command(
    [*noting("first", copy), "{output}", "{input}"], logging_dir="logs/1", inputs="in/*", output="mid/{name}"
)
second = rankmedic.Command(
    [*noting("second", copy + "; [ -z $CONSUME ] || rm $2"), "{output}", "{input}"],
    logging_dir="logs/2", inputs="mid/*", output="out/{name}", depends=first,
)
merge = rankmedic.Command(
    [*noting("merge", 'out=$1; shift; cat "$@" > "$out"'), "{output}", "{inputs}"],
    logging_dir="logs/3", inputs="out/*", output="all/merged", batch=1000, depends=second,
)
"""


@pytest.fixture
def chain(each):
    each.add("chain.py", CHAIN.encode()).add("in/a", b"a").add("in/c", b"c")
    return lambda *words: each.other("run", "chain.py:merge", "--no-prefect", "--json", *words)


@pytest.mark.parametrize("consumes", ["", "yes"])
@pytest.mark.system
def test_one_new_sample_runs_once_in_each_step_and_the_merge_takes_it_in(each, chain, consumes):
    each.env["CONSUME"] = consumes
    assert (chain().status, len(ran(each))) == (0, 5)
    result = each.add("in/b", b"b") and chain()
    assert (result.status, result.alerts, ran(each)) == (0, {}, ["first-b", "merge-a", "second-b"])
    assert each.files("all") == {"merged": b"abc"}
    assert (chain().status, ran(each)) == (0, [])


@pytest.mark.system
def test_a_dry_run_shows_the_plan_of_a_whole_chain_and_a_drop_reaches_its_end(each, chain):
    chain(), ran(each)
    stages = each.add("in/b", b"b") and chain("--dry-run").json["stages"]
    assert [len(stage["would_run"]) for stage in stages] == [1, 1, 1]
    assert "mid/b" in stages[1]["commands"][0]
    assert (ran(each), chain("--redo=all", "--drop-input=in/a").status) == ([], 0)
    assert (each.files("all"), list(each.files("mid")), list(each.files())) == ({"merged": b"bc"}, [*"bc"], [*"bc"])


@pytest.mark.system
def test_a_row_that_has_left_its_list_is_reported_with_the_command_that_withdraws_it(each):
    each.add("in/a").add("in/b").add("list", b"in/a\nin/b\n")("--inputs-from", "list", *NOTING)
    result = each.add("list", b"in/b\n")("--inputs-from", "list", *NOTING)
    assert (result.status, result.alerts, sorted(each.files())) == (0, {"input_removed": False}, ["a", "b"])
    withdrawn = each.shell(result.alert_text.split("`")[1])
    assert (withdrawn.status, list(each.files())) == (0, ["b"])
    assert each("--inputs-from", "list", *NOTING).alerts == {}


@pytest.mark.parametrize("second_logs", ["logs", "other-logs"])
@pytest.mark.system
def test_a_folder_that_is_written_anew_keeps_no_file_from_before(each, second_logs):
    def run(name, *options):
        return each("--tasks=1", "--output=out/{rank}/", *options, "--", "sh", "-c", f'echo > "$0/{name}"', "{output}")

    assert run("old").status == 0
    each.logs = second_logs
    assert (run("new", "--redo=all").status, list(each.files())) == (0, ["0/new"])
    assert any(name.endswith("old.set-aside") for name in each.files(second_logs))


def test_files_that_are_being_copied_are_left_for_a_later_night(each):
    for name in ("a", ".b.tmp", "_temporary/c", "d._COPYING_", "_year=2026/e", "_SUCCESS"):
        each.add(f"in/{name}")
    result = each("--only-new=state", "--inputs=in/**", *NOTING)
    assert (result.status, ran(each)) == (0, ["a", "e"])
    assert "Left out 3 files" in str(result.stage["decisions"])


def test_a_backfill_over_one_folder_says_that_its_first_date_takes_everything(each):
    words = ["--only-new=state", "--scheduled-date=2026-01-01..2026-01-02", "--inputs=in/*", *NOTING]
    result = each.add("in/a").other("each", "logs/{scheduled_date}", *words)
    assert (result.status, "2026-01-01 takes all of its 1 new file" in result.out) == (0, True)


@pytest.mark.system
def test_a_retry_of_an_airflow_task_goes_on_with_its_redo(each):
    words = ["--inputs=in/*", "--redo=all", *NOTING]
    each.add("in/a").add("in/b")(*words[:1], *NOTING), ran(each)
    each.env[REQUESTER] = "airflow nightly run-1 task -1"
    failing = [word.replace('cp "$1"', '[ -e cured -o "${1##*/}" = a ] && cp "$1"') for word in words]
    assert (each(*failing, as_json=False).status, set(ran(each))) == (1, {"a", "b"})
    assert (each.add("cured")(*failing).status, ran(each)) == (0, ["b"])
