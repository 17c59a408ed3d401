"""Naming, replaying and skipping the documents that break a rank."""

import json
import shlex
import subprocess

import pytest

from tests.support.bad_documents import check_every_kind_of_failure, plain_without_them, prepare
from tests.support.night import finish, rankmedic, start
from tests.support.servers import ROOT

ONE = 'executor = stage(JsonlReader(f"{{ROOT}}/in"), {}, JsonlWriter(f"{{ROOT}}/out"), tasks=3)'
CHAIN = """
    from datatrove.pipeline import dedup
    from tests.support.drawn import Words

    class Picky(Words):
        def word_tokenize(self, text):
            meet(text.replace("segfault", "!segfault"))
            return ["twin"] * 9 if text.endswith("0") else [text] * 9

    config, reader = dedup.MinhashConfig(num_buckets=2, hashes_per_bucket=2), JsonlReader(f"{ROOT}/in")
    executor, work = None, f"{ROOT}/work"
    for number, (tasks, *steps) in enumerate([
        (3, reader, dedup.MinhashDedupSignature(f"{work}/sigs", config, language=Picky())),
        (2, dedup.MinhashDedupBuckets(f"{work}/sigs", f"{work}/buckets", config=config)),
        (1, dedup.MinhashDedupCluster(f"{work}/buckets", f"{work}/found", config)),
        (3, reader, dedup.MinhashDedupFilter(f"{work}/found"), a_filter(), JsonlWriter(f"{ROOT}/out")),
    ]):
        executor = stage(*steps, tasks=tasks, workers=1, logs=f"logs/{number}", depends=executor)
"""


def attempts(result, rank):
    return 1 + sum(each["rank"] == rank for each in result.stage["rank_decisions"])


@pytest.mark.system
def test_the_document_is_named_everywhere_and_can_be_replayed(script, slack):
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    result = prepare(script, ONE.format("a_filter()"), {"in/part1/4": "raise"}).run()
    (group,) = result.stage["groups"]
    culprit = {"rank": 1, "step": "LambdaFilter", "file": "part1.jsonl", "index": 4, "id": "in/part1/4", "window": 1}
    assert (group["culprits"], "2 other ranks passed the same step" in group["reason"]) == ([culprit], True)
    assert "id in/part1/4" in json.dumps(slack.messages)
    assert "id in/part1/4" in script.fs.cat_file(result.json["page"]).decode()
    before, words = script.files(""), shlex.split(group["replay"])[1:]
    debugger = start(*words, "--pdb", stdin=subprocess.PIPE)
    debugger.stdin.write("p text\nq\n")
    replayed = finish(debugger)
    assert (replayed.status, "in/part1/4!raise" in replayed.out, script.files("")) == (1, True, before), replayed.err
    script.file.write_text(script.file.read_text().replace('"raise"', '"fixed"'))
    assert rankmedic(*words).out.endswith("1 document passed LambdaFilter.\n")


def test_twenty_bad_documents_cost_three_attempts_and_are_stored(script):
    faults = {f"in/part{file}/{number}": "raise" for file in range(3) for number in range(1, 8)}
    prepare(script, ONE.format("Extractor()").replace("tasks=3", "tasks=1"), faults)
    result = script.run("--skip-bad-documents", 21, "--store-skipped-documents")
    assert (result.status, attempts(result, 0), script.ids("logs/skipped")) == (0, 3, sorted(faults)), result.err
    assert script.ids() == script.ids("clean")
    assert script.verify().alert_text.startswith("21 documents left out")


@pytest.mark.system
def test_a_bug_that_hits_every_document_exhausts_the_budget_and_costs_none_once_fixed(script):
    faults = {f"in/part{file}/{number}": "raise" for file in range(3) for number in range(10)}
    result = prepare(script, ONE.format("a_filter()"), faults).run("--skip-bad-documents", 5)
    assert (result.status, result.groups) == (1, {"CODE_BUG": [0, 1, 2]})
    assert "budget of 5 documents is not enough" in result.stage["groups"][0]["decision"]
    script.file.write_text(script.file.read_text().replace('"raise"', '"fixed"'))
    assert (script.run("--skip-bad-documents", 5).stage["skipped"], len(script.ids())) == ([], 30)


@pytest.mark.system
class TestInDepth:
    @pytest.mark.parametrize("step", ["a_filter()", "Extractor()", "BatchFilter()", "batching"])
    def test_every_kind_of_failure(self, script, step):
        check_every_kind_of_failure(script, step)

    def test_without_skipping_each_is_named_and_a_window_is_narrowed_on_the_retry(self, script):
        faults = {"in/part0/5": "segfault", "in/part1/6": "memory", "in/part2/5": "spin"}
        result = prepare(script, ONE.format("batching"), faults).run("--stall-timeout", 2, "--max-retries", 1)
        found = {
            g["phrase"]: [(c["index"], c["window"], c["id"]) for c in g["culprits"]] for g in result.stage["groups"]
        }
        assert found == {
            "SEGMENTATION_FAULT": [(4, 4, None)],
            "KILLED_AT_SAME_POINT": [(6, 1, "in/part1/6")],
            "STALLED": [(5, 1, "in/part2/5")],
        }

    @pytest.mark.parametrize("error", ["ConnectionResetError(104, 'reset')", "ModuleNotFoundError('no fasttext')"])
    def test_a_transient_failure_or_a_broken_environment_skips_nothing(self, script, error):
        prepare(script, ONE.format("a_filter()"), {"in/part0/5": "raise"})
        script.file.write_text(script.file.read_text().replace('ValueError("cannot parse")', error))
        result = script.run("--skip-bad-documents", 5, "--max-retries", 2)
        assert (result.status, result.stage["skipped"]) == (1, [])

    def test_the_budget_is_not_renewed_by_running_again(self, script):
        prepare(script, ONE.format("a_filter()"), {"in/part0/5": "raise", "in/part2/5": "raise"})
        for _ in range(2):
            result = script.run("--skip-bad-documents", 1)
            assert (result.status, len(result.stage["skipped"]), result.stage["completed"]) == (1, 1, 2)

    def test_a_skip_in_the_signatures_holds_for_the_filter_and_one_in_the_filter_is_refused(self, script):
        script.env["PYTHONPATH"] = str(ROOT)
        expected = plain_without_them(prepare(script, CHAIN, {"in/part1/0": "segfault"}))
        result = script.run("--skip-bad-documents", 1)
        assert (result.status, result.alerts, script.ids()) == (0, {"documents_skipped": False}, expected), result.err
        refused = prepare(script, CHAIN, {"in/part2/4": "raise"}).run("--skip-bad-documents", 1, "--redo", "all")
        assert "Not skipped: deduplication goes by the positions" in refused.stage["groups"][0]["decision"]

    def test_work_on_no_document_may_take_long_and_be_killed_twice(self, script):
        script.add_input(1).write("""
            def sorting(data, rank, world_size):
                list(data or ())
                note("began")
                end = time.monotonic() + 3
                if rank == 0 and (HOME / "notes").read_text().count("began") < 3:
                    os.kill(os.getpid(), signal.SIGKILL)
                while time.monotonic() < end:
                    pass

            executor = stage(JsonlReader(f"{ROOT}/in"), sorting, tasks=1, depends=stage(sorting, tasks=1, logs="first"))
        """)
        result = script.run("--stall-timeout", 1)
        assert [[each["phrase"] for each in stage["rank_decisions"]] for stage in result.json["stages"]] == [
            ["KILLED"] * 2,
            [],
        ]
