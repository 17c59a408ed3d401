"""The statistics, on tables whose truth is known."""

from math import comb, exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankmedic.analysis.explain.analysis import analyse
from rankmedic.analysis.explain.generic import table_source
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.records import Reason
from rankmedic.analysis.explain.sheet import Sheet
from rankmedic.analysis.explain.significance import log_p
from tests.support import pools


def explain(failed, limit=10, options=None, **columns):
    sheet = Sheet()
    columns["status"] = np.where(failed, "failed", "ok")
    sheet.extend({name: list(map(str, np.asarray(cells).tolist())) for name, cells in columns.items()}, len(failed))
    options = Options(failed=("status=failed",), **options or {})
    return analyse(table_source(sheet, options), options, limit)


def attempts(rows, names="job host failed seconds file"):
    columns = dict(zip(names.split(), zip(*rows, strict=True), strict=False))
    return explain(np.array(columns.pop("failed")), **columns)


def rules(explanation):
    return [[(c.property, c.op, c.value) for c in finding.conditions] for finding in explanation.findings]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("make", [pools.low_memory, pools.one_domain, pools.pair])
@pytest.mark.parametrize("seed", range(2))
def test_the_planted_cause_is_the_only_finding_and_its_counts_are_true(make, seed):
    pool = make(seed, size=5000)
    explanation = explain(pool.failed, **pool.columns)
    (rule,) = rules(explanation)
    assert pool.is_the_cause(rule)
    inside, counts = pool.rows_of(rule), explanation.findings[0].counts
    assert (counts.failed, counts.total) == (pool.failed[inside].sum(), inside.sum())
    assert (counts.failed_elsewhere, counts.total_elsewhere) == (pool.failed[~inside].sum(), (~inside).sum())


@pytest.mark.parametrize(("size", "rate"), [(30, 0.3), (400, 0.5), (1000, 0.04)])
def test_noise_gives_no_finding_in_19_tables_of_20(size, rate):
    alarms = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        columns = {"host": random.integers(0, size // 8, size), "os": random.choice(list("abc"), size)}
        columns |= {"size": random.random(size), "cpus": random.integers(1, 9, size)}
        alarms += bool(explain(random.random(size) < rate, **columns).findings)
    assert alarms <= 2


@pytest.mark.parametrize("seed", range(3))
def test_broken_machines_with_nothing_in_common_are_named_one_by_one(seed):
    pool = pools.broken_machines(seed, size=5000, machines=4)
    broken = sorted(set(pool.columns["Machine"][pool.cause]))
    assert sorted(rules(explain(pool.failed, **pool.columns))) == [[("Machine", "==", name)] for name in broken]


def test_two_causes_come_in_order_and_a_copy_of_one_is_only_mentioned(random):
    site, size = random.choice(list("abcdef"), 4000), random.integers(0, 10, 4000)
    failed = random.random(4000) < np.where(site == "c", 0.8, np.where(size >= 8, 0.3, 0.04))
    explanation = explain(failed, site=site, size=size, zone=np.char.add(site, "-east"))
    assert rules(explanation) == [[("site", "==", "c")], [("size", ">=", 8)]]
    assert [(c.property, c.value) for c in explanation.findings[0].alike] == [("zone", "c-east")]
    assert "more findings" in explain(failed, limit=1, site=site, size=size).notes[0]


def test_a_pair_is_found_though_neither_half_shows_alone(random):
    a, b = random.choice(["x", "y"], (2, 2000))
    found = rules(explain(random.random(2000) < np.where(a == b, 0.6, 0.04), a=a, b=b))
    assert sorted(found) == [[("a", "==", value), ("b", "==", value)] for value in "xy"]


def test_an_outage_is_a_window_of_time(random):
    minutes = np.arange(3000)
    failed = (random.random(3000) < 0.02) | ((minutes >= 1200) & (minutes < 1380))
    started = np.datetime64("2026-03-01T00:00:00") + minutes * np.timedelta64(60, "s")
    assert rules(explain(failed, started=np.char.add(started.astype(str), "Z"))) == [
        [("started", ">=", "2026-03-01T20:00:00Z"), ("started", "<", "2026-03-01T23:00:00Z")]
    ]


def test_a_gradual_effect_is_one_finding(random):
    size = random.random(20_000)
    ((rule,),) = rules(explain(random.random(20_000) < size**2, size=size))
    assert rule[:2] == ("size", ">=")


def test_a_number_can_be_a_label_and_a_version_is_no_number(random):
    rack, python = random.integers(0, 30, 3000), random.choice(["3.1", "3.10", "3.9"], 3000)
    failed = random.random(3000) < np.where(python == "3.10", 0.7, np.where(rack == 17, 0.6, 0.04))
    assert rules(explain(failed, rack=rack, python=python)) == [[("python", "==", "3.10")], [("rack", "==", 17)]]


def test_ids_and_restatements_of_the_outcome_are_left_out():
    pool = pools.low_memory(0, size=2000)
    order = np.argsort(pool.failed, kind="stable")
    failed, memory = pool.failed[order], pool.columns["TotalVirtualMemory"][order]
    leaks = {
        "ExitCode": failed * 137,
        "elapsed_s": np.where(failed, 5, 900) + order,
        "q7": failed * (order % 3 + 1),
        "light": np.where(failed, "red", "green"),
        "remark": np.where(failed & (order % 2 == 0), order % 7, ""),
        "lines": np.where(failed, order % 50, 5000 + order % 700),
    }
    explanation = explain(failed, memory=memory, n=np.arange(2000), name=[f"job{n}" for n in order], **leaks)
    assert [rule[0][:2] for rule in rules(explanation)] == [("memory", "<")]
    assert explanation.left_out == {
        **dict.fromkeys(["n", "name"], Reason.ID),
        **dict.fromkeys(["ExitCode", "elapsed_s"], Reason.OUTCOME),
        **dict.fromkeys(["q7", "light", "remark", "lines"], Reason.SEPARATES),
    }
    assert rules(explain(failed, options={"keep": ["light"]}, **leaks)) == [[("light", "==", "red")]]
    assert not explain(failed, options={"ignore": ["Memory"]}, memory=memory).findings


def test_a_setting_may_match_the_outcome_perfectly(random):
    kernel = random.choice(["5.4", "6.1"], 200)
    assert rules(explain(kernel == "5.4", kernel=kernel)) == [[("kernel", "==", "5.4")]]


def test_one_job_that_fails_thirty_times_is_one_failure():
    rows = [(job, f"n{job % 4}", False, 100, f"f{job}") for job in range(40)] + [(40, "n0", True, 1, "f40")] * 30
    explanation = attempts(rows)
    assert (explanation.failed, explanation.total, explanation.attempts) == (1, 41, 70)
    assert not any((explanation.findings, explanation.black_holes, explanation.blamed_hosts, explanation.blamed_files))


def test_a_column_called_job_that_names_kinds_of_job_is_a_property(random):
    job = random.choice(["train", "evaluate", "export"], 300)
    explanation = explain(random.random(300) < np.where(job == "export", 0.7, 0.04), job=job)
    assert (explanation.total, rules(explanation)) == (300, [[("job", "==", "export")]])


@pytest.mark.parametrize(("seconds", "holes"), [(2, [("hole", 30, 30, 2, 600)]), (500, [])])
def test_a_black_hole_fails_fast_and_retries_blame_it_either_way(seconds, holes):
    rows = [(job, "hole", True, seconds) for job in range(30)] + [(job, f"n{job % 5}", False, 600) for job in range(60)]
    explanation = attempts(rows)
    assert [(h.host, h.failed, h.total, h.seconds, h.usual_seconds) for h in explanation.black_holes] == holes
    assert [(h.host, h.recovered_elsewhere, h.succeeded_there) for h in explanation.blamed_hosts] == [("hole", 30, 0)]


def test_bad_luck_that_a_retry_cures_blames_no_host(random):
    rows = [(job, f"n{random.integers(10)}", True, 1) for job in range(0, 2000, 20)]
    explanation = attempts(rows + [(job, f"n{random.integers(10)}", False, 600) for job in range(2000)])
    assert not any((explanation.blamed_hosts, explanation.black_holes, explanation.blamed_jobs))


def test_a_file_is_blamed_only_by_hosts_that_work():
    rows = [(job, f"n{job % 3}", False, 600, f"f{job}") for job in range(30)]
    rows += [(30, host, True, 9, "corrupt") for host in ("n0", "n1")]
    rows += [(31, host, True, 9, "unlucky") for host in ("dead1", "dead2")]
    rows += [(32, host, True, 9, "") for host in ("n1", "n2")]
    explanation = attempts(rows)
    assert [(work.name, work.hosts) for work in explanation.blamed_files] == [("corrupt", ("n0", "n1"))]
    assert [(work.name, work.hosts) for work in explanation.blamed_jobs] == [("32", ("n1", "n2"))]


def test_a_host_that_only_got_hopeless_jobs_is_no_black_hole():
    rows = [(job, f"n{job % 3}", False, 600) for job in range(90)]
    rows += [(job, host, True, 1) for job in range(90, 100) for host in ("n0", "n1", "late")]
    assert not attempts(rows).black_holes


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_the_exact_test_is_the_hypergeometric_tail_or_more_cautious(cells):
    a, b, c, d = cells
    tail = sum(comb(a + c, k) * comb(b + d, a + b - k) for k in range(a, a + b + 1)) / comb(sum(cells), a + b)
    assert exp(log_p(a, a + b, a + c, sum(cells))) == pytest.approx(tail if a * d > 1.25 * b * c else 1)


CELLS = st.sampled_from(
    ["", "a", "B", "0", "1", "-2.5", "1e308", "inf", "1,024", "4G", "2026-01-02", "0001-01-01", "no"]
)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12), *[CELLS] * 5), min_size=1, max_size=10))
def test_any_table_has_an_explanation_that_adds_up(groups):
    rows = [(failed, *cells) for failed, copies, *cells in groups for _ in range(copies)] + [(True, *[""] * 5)]
    explanation = attempts(rows, "failed host seconds size x file")
    assert (explanation.failed, explanation.total) == (sum(row[0] for row in rows), len(rows))
    for counts in (finding.counts for finding in explanation.findings):
        assert counts.failed + counts.failed_elsewhere == explanation.failed
        assert counts.total + counts.total_elsewhere == explanation.total
