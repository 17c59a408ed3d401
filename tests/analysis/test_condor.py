"""What `rankmedic condor` makes of a real pool's logs, and of the wordings of other versions."""

from pathlib import Path

import pytest

from rankmedic.analysis.condor.kinds import ADVICE, Kind
from rankmedic.analysis.condor.logs import Logs
from rankmedic.analysis.condor.table import is_condor_log, rows
from rankmedic.analysis.intervals import wilson

DATA = Path(__file__).parents[1].joinpath("data") / "htcondor"
SOURCES = {"shadow": "ShadowLog*", "events": "events.log", "both": "[Se]*"}
REGULAR = "idle accepted input_transfer running output_transfer terminated"


def paths(pool, source="both"):
    return sorted(map(str, (DATA / pool).glob(SOURCES[source])))


def verdict(job):
    return " ".join([job.outcome, *(f"{error.kind}/{error.owner}" for error in job.errors)])


def verdicts(names):
    return {job.id: verdict(job) for job in Logs(names).jobs()}


def jobs(pool, source="both"):
    return {job.id: job for job in Logs(paths(pool, source)).jobs()}


@pytest.fixture
def read(tmp_path):
    def read(*texts):
        for number, text in enumerate(texts):
            (tmp_path / str(number)).write_text(text)
        return list(Logs([str(tmp_path / str(number)) for number in range(len(texts))]).jobs())

    return read


def events(*bodies, gap=0):
    """The event log of job 7.0, from texts that begin with the event's number."""
    bodies = ("000 Job submitted from host: <10.0.0.1:9618>", *bodies)
    return "".join(
        f"{body[:3]} (007.000.000) 2019-03-09 12:{index * gap:02}:00{body[3:]}\n...\n"
        for index, body in enumerate(bodies)
    )


def shadow(*messages):
    return "".join(f"03/09/19 12:00:00 (7.0) (41): {message}\n" for message in messages)


EXECUTING = "001 Job executing on host: <10.0.0.7:9618>"
GOOD_END = "005 Job terminated.\n\t(1) Normal termination (return value 0)"
STARTED = "Initializing a VANILLA shadow for job 7.0", "Request to run on slot1@node7 <10.0.0.7:9618> was ACCEPTED"

# What was done to each job is in tests/data/htcondor/README.md. Then come the cases where one log alone knows less.
TRUTH = {
    "five": {
        "1.0": "succeeded",
        "1.1": "failed nonzero_exit/user",
        "1.2": "unfinished input_transfer/user",
        "1.3": "failed signal/unknown",
        "1.4": "succeeded evicted/unknown",
    },
    "detours": {
        "1.0": "succeeded",
        "2.0": "failed nonzero_exit/user",
        "3.0": "failed signal/user",
        "4.0": "succeeded nonzero_exit/user",
        "5.0": "failed nonzero_exit/user nonzero_exit/user",
        "6.0": "succeeded input_transfer/user",
        "7.0": "unfinished output_transfer/user",
        "8.0": "unfinished cannot_execute/user",
        "9.0": "succeeded held_by_user/user",
        "10.0": "unfinished removed/user",
        "11.0": "succeeded evicted/unknown not_started/system",
        "12.0": "succeeded evicted/unknown",
        "13.0": "unfinished job_policy/user",
        "14.0": "unfinished pool_policy/system",
        "15.0": "unfinished removed/user",
        "16.0": "unfinished time_limit/user",
        "17.0": "succeeded connection_lost/system",
        "18.0": "unfinished no_ending/unknown",
        "19.0": "succeeded",
        "20.0": "succeeded",
        "21.0": "unfinished job_policy/user",
        "22.0": "succeeded",
        "23.0": "succeeded",
        "24.0": "unfinished held_by_user/user",
    },
    "restart": {
        "1.0": "succeeded disconnected/system",
        "2.0": "succeeded no_ending/unknown not_started/system",
        "3.0": "unfinished job_files/user",
        "4.0": "unfinished" + " connection_lost/system not_started/system" * 5,
        "5.0": "succeeded",
        "6.0": "succeeded evicted/unknown",
    },
    "debug": {"1.0": "unfinished memory_limit/user", "2.0": "succeeded"},
}
ALONE = {
    ("detours", "shadow"): {
        "4.0": "succeeded requeued/user",
        "5.0": "failed requeued/user nonzero_exit/user",
        "8.0": "unfinished evicted/unknown",
        "9.0": "succeeded held_or_removed/user",
        "10.0": "unfinished held_or_removed/user",
        "24.0": "unfinished held_or_removed/user",
    },
    ("detours", "events"): {"11.0": "succeeded evicted/unknown", "18.0": "unfinished"},
    ("restart", "events"): {
        "2.0": "succeeded no_ending/unknown",
        "3.0": "unfinished",
        "4.0": "unfinished" + " connection_lost/system" * 5,
        "5.0": None,
    },
    ("debug", "shadow"): {"1.0": "unfinished evicted/unknown"},
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("pool", TRUTH)
def test_a_real_pools_jobs_get_the_errors_that_were_planted(pool, source):
    expected = TRUTH[pool] | ALONE.get((pool, source), {})
    assert verdicts(paths(pool, source)) == {job: text for job, text in expected.items() if text}
    for job in jobs(pool, source).values():
        assert not job.began_before_log
        assert all(error.fatal == (job.outcome != "succeeded") for error in job.errors)


@pytest.mark.parametrize(
    ("pool", "job", "states"),
    [
        ("five", "1.0", REGULAR),
        ("five", "1.2", "idle accepted input_transfer held"),
        ("five", "1.4", f"idle accepted input_transfer running evicted {REGULAR}"),
        ("detours", "9.0", f"idle accepted input_transfer running held released {REGULAR}"),
        ("detours", "19.0", "idle accepted input_transfer running suspended running output_transfer terminated"),
        ("detours", "20.0", f"idle held released {REGULAR}"),
        ("detours", "23.0", "idle accepted running terminated"),
        ("restart", "1.0", "idle accepted input_transfer running disconnected running output_transfer terminated"),
    ],
)
def test_states(pool, job, states):
    assert " ".join(jobs(pool)[job].states) == states


def test_only_a_job_that_waits_or_runs_is_pending():
    assert [job.id for job in jobs("detours").values() if job.pending] == ["18.0"]


@pytest.mark.parametrize(
    ("reason", "codes", "expected"),
    [
        ("Error from slot1@n: Job has gone over memory limit of 2048 megabytes.", "34 0", "memory_limit/user"),
        ("Job exceeded its provisioned limit", "34 104", "disk_limit/user"),
        ("Error from slot1@n: the owner is back", "21 0", "pool_policy/system"),
        ("SYSTEM_PERIODIC_HOLD expression 'MemoryUsage > RequestMemory' is TRUE", "26 0", "memory_limit/user"),
        ("Job exceeded the maximum walltime", "26 0", "time_limit/user"),
        ("STARTER at 10.0.0.7 failed to send file(s) to <x>: (errno 2) No such file", "13 2", "output_transfer/user"),
        ("STARTER at 10.0.0.7 failed to write to file /scratch/a: (errno 28) Full", "12 28", "input_transfer/system"),
        ("STARTER at 10.0.0.7 failed to write to file /scratch/a: (errno 13) No", "12 13", "input_transfer/system"),
        ("SHADOW at 10.0.0.1 failed to write to file /home/a: (errno 122) Quota", "12 122", "output_transfer/user"),
        ("Transfer input files failure: The requested URL returned error: 404", "13 256", "input_transfer/user"),
        ("Transfer input files failure: The requested URL returned error: 503", "13 256", "input_transfer/system"),
        ("STARTER failed to receive file a: non-zero exit(1) from curl_plugin", "12 1", "input_transfer/unknown"),
        ("Failed to execute '/a': (errno=12: 'Cannot allocate memory')", "6 12", "cannot_execute/system"),
        ("Failed to open '/a/out' as standard output: No such file (errno 2)", "7 2", "job_files/user"),
        ("via condor_hold (by user lab)", "", "held_by_user/user"),
        ("Reason unspecified", "0 0", "held/unknown"),
        ("A reason from a later version", "99 0", "held/unknown"),
        ("Spooling input data files", "16 0", ""),
    ],
)
def test_holds(read, reason, codes, expected):
    code, _, subcode = codes.partition(" ")
    in_events = events(EXECUTING, f"012 Job was held.\n\t{reason}" + f"\n\tCode {code} Subcode {subcode}" * bool(code))
    in_shadow = shadow(*STARTED, f"Job 7.0 going into Hold state{f' (code {code},{subcode})' * bool(code)}: {reason}")
    for texts in ([in_events], [in_shadow], [in_events, in_shadow]):
        (job,) = read(*texts)
        assert (verdict(job), job.states[-1]) == (f"unfinished {expected}".strip(), "held")


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (
            "004 Job was evicted. Code 1013 Subcode 0\n\t(0) CPU times\n\tReason: Startd was shutdown",
            "preempted/system",
        ),
        ("004 Job was evicted. Code 1004 Subcode 0\n\t(0) CPU times", "vacated/user"),
        ("004 Job was evicted. Code 1025 Subcode 0\n\t(0) CPU times", ""),
        ("004 Job was evicted.\n\t(0) Job was not checkpointed.", "evicted/unknown"),
        ("007 Shadow exception!\n\tError from slot3@n: Failed to execute 'a': (errno=8: 'Bad')", "cannot_execute/user"),
        ("007 Shadow exception!\n\tError from slot3@n: FATAL: something new", "machine_error/unknown"),
        ("007 Shadow exception!\n\tAssertion ERROR on (result)", "shadow_error/system"),
        ("002 (0) Job file not executable.", "cannot_execute/user"),
    ],
)
def test_other_versions_events(read, event, expected):
    (job,) = read(events(EXECUTING, event, EXECUTING, GOOD_END))
    assert verdict(job) == f"succeeded {expected}".strip()


def test_a_hold_long_after_an_eviction_is_an_error_of_its_own(read):
    bodies = EXECUTING, "004 Job was evicted.", "012 Job was held.\n\tvia condor_hold\n\tCode 1 Subcode 0"
    assert verdict(*read(events(*bodies))) == "unfinished held_by_user/user"
    assert verdict(*read(events(*bodies, gap=5))) == "unfinished evicted/unknown held_by_user/user"


def test_harmless_events_are_no_errors(read):
    message = "021 Message from starter on slot1@node7:\n\tPREPARE_JOB succeeded"
    ad = "028 Job ad information event triggered.\nCluster = 7\nReason = 'Job was evicted.'"
    (job,) = read(events(message, EXECUTING, ad, GOOD_END, GOOD_END, "009 Job was aborted.\n\tvia condor_rm"))
    assert (verdict(job), job.states) == ("succeeded", ("idle", "running", "terminated"))


def test_harmless_lines_are_no_errors(read):
    noise = "ERROR: SECMAN:2004:Server rejected our session id", "condor_read() failed: recv() returned -1"
    delay = STARTED[1].replace("ACCEPTED", "DELAYED (previous job still being vacated)")
    end = "Job 7.0 terminated: exited with status 0"
    (job,) = read(
        shadow(STARTED[0], delay, STARTED[1], *noise, end, "Can no longer talk to condor_starter", STARTED[0], end)
    )
    assert (verdict(job), job.states) == ("succeeded", ("idle", "delayed", "accepted", "running", "terminated"))


def test_a_shadow_log_of_the_oldest_form(read):
    (job,) = read(
        "1/9 23:59:50 Initializing a VANILLA shadow\n"
        "1/9 23:59:50 (7.0) (41):Request to run on <10.0.0.7:1026> was ACCEPTED.\n"
        '1/9 23:59:55 (7.0) (41):ERROR "Can no longer talk to condor_starter" at line 63 in file NTreceivers.C\n'
        "1/10 00:00:05 (7.0) (42):Request to run on <10.0.0.8:1026> was ACCEPTED.\n"
        "1/10 00:00:09 (7.0) (42):Job 7.0 terminated: exited with status 0\n"
        "1/10 00:00:09 (7.0) (42):**** condor_shadow (condor_SHADOW) EXITING WITH STATUS 100\n"
    )
    assert (verdict(job), job.errors[0].host) == ("succeeded connection_lost/system", "10.0.0.7")


@pytest.mark.parametrize(("status", "error"), [(108, "not_started/system"), (44, "shadow_error/system"), (100, "")])
def test_the_shadows_status_alone_never_finishes_a_job(read, status, error):
    (job,) = read(shadow(STARTED[0], f"**** condor_shadow (condor_SHADOW) pid 41 EXITING WITH STATUS {status}"))
    assert verdict(job) == f"unfinished {error}".strip()


def test_rows_are_the_runs_that_ended_of_themselves():
    table = list(rows(paths("five")))
    assert [(row["job"], row["failed"]) for row in table] == [
        *[("1.0", False), ("1.1", True), ("1.2", True), ("1.3", True)],
        *[("1.4", True), ("1.4", False)],
    ]
    assert table[4] == {
        **{"job": "1.4", "failed": True, "seconds": 5, "cluster": "1", "start": 1798218514},
        **{"host": "localhost", "slot": "slot1_5@localhost", "cpus": 1, "memory_mb": 128, "disk_kb": 2048},
        **{"request_cpus": 1, "request_memory_mb": 64},
    }
    # Removed, held by hand, and still running.
    assert not {"10.0", "24.0", "18.0"} & {row["job"] for row in rows(paths("detours", "events"))}


def test_logs_are_told_from_tables():
    assert all(is_condor_log(Path(path).read_bytes()[:2000]) for pool in TRUTH for path in paths(pool))
    assert not any(map(is_condor_log, [b"", b"job,host\n1.0,a\n", b"ClusterId = 1\n", b"12/25/26 17:08:34 Hello\n"]))


def test_every_kind_has_advice_and_is_documented():
    page = (DATA.parents[2] / "docs/condor.md").read_text()
    assert [kind for kind in Kind if kind not in ADVICE or f"`{kind}`" not in page] == []


def test_wilson_interval():
    assert wilson(0, 0) == (0, 1)
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert (wilson(0, 20)[0], wilson(20, 20)[1]) == (0, 1)
