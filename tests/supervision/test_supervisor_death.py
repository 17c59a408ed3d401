"""A supervisor that is killed, stopped, doubled or cut off from its storage."""

import os
import signal
import threading
import time
from dataclasses import replace

import psutil
import pytest

from rankmedic.demo.proxy import RESET
from rankmedic.errors import LeaseError
from rankmedic.journal import lease
from rankmedic.journal.files import encode
from rankmedic.storage.folder import Folder
from tests.support.night import documents_of, finish
from tests.support.servers import is_gone, until


@pytest.mark.system
def test_the_same_command_carries_on_after_a_kill(s3_night, slack):
    night = s3_night.script(5, {1: "bug", 2: ["reset", "hang", "reset", "reset"]}, workers=1)
    night.env["SLACK_WEBHOOK_URL"] = slack.url
    process = night.start("--max-retries", 2)
    pid = night.await_attempt(2, 2)[0]
    process.kill()
    until(lambda: is_gone(pid), 10)
    result = night.run("--max-retries", 2)
    assert result.groups == {"CODE_BUG": [1], "CONNECTION_FAILED": [2]}
    assert night.attempts()[:3] == [1, 1, 4]  # three failures, and the attempt that died with the supervisor
    assert len(slack.messages) == 1
    assert night.run().stage["recovered"] == []  # a new run, in which rank 2 succeeds at once
    assert night.attempts()[:3] == [1, 2, 5]


@pytest.mark.system
def test_a_summary_whose_delivery_is_uncertain_is_marked_as_a_repeat(night, slack):
    night.script(1, {0: "bug"}).env["SLACK_WEBHOOK_URL"] = slack.url
    slack.refusals.append((429, "", {"Retry-After": "60"}))
    process = night.start()
    until(lambda: slack.requests)
    process.kill()
    process.wait()
    night.run()
    assert night.attempts() == [1]
    assert ["Possible repeat" in message["text"] for message in slack.messages] == [True]


@pytest.mark.system
def test_a_delivered_summary_is_not_sent_again(night, slack):
    night.script(1, {0: "bug"}).env["SLACK_WEBHOOK_URL"] = slack.url
    night.run()
    (segment,) = night.fs.find(night.path("logs0/rankmedic/events"))
    *kept, last = night.fs.cat_file(segment).splitlines(keepends=True)
    assert b'"closed"' in last
    night.fs.pipe_file(segment, b"".join(kept))  # as a kill just after the post leaves it
    assert night.run().status == 1
    assert (night.attempts(), len(slack.messages)) == ([1], 1)


@pytest.mark.system
@pytest.mark.parametrize(("number", "words"), [(signal.SIGINT, "by Ctrl-C"), (signal.SIGTERM, "by a signal to end")])
def test_a_signal_stops_the_ranks_and_says_so(night, slack, number, words):
    night.script(3, {0: "hang"}, workers=1).env["SLACK_WEBHOOK_URL"] = slack.url
    process = night.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    pid = night.await_attempt(0)[0]
    process.send_signal(number)
    result = finish(process)
    assert (result.status, result.stage["interrupted"], result.stage["never_started"]) == (1, [0], [1, 2])
    assert is_gone(pid)
    assert f"stopped {words}" in slack.messages[0]["text"]


@pytest.mark.system
def test_a_second_supervisor_is_refused_and_diagnose_sees_running_ranks(night):
    process = night.script(2, {0: "gate"}, workers=1).start()
    night.await_attempt(0)
    assert f"process {process.pid}" in night.run().refusal()
    stage = night.diagnose().stage
    assert (stage["running"], stage["waiting"], stage["groups"]) == ([0], [1], [])
    night.open_gate()
    assert finish(process).status == 0


@pytest.mark.system
def test_machines_that_split_a_stage_share_its_folder_and_its_list(night):
    first = night.script(4, {0: "gate"}, local_tasks=2, workers=1).start()
    night.await_attempt(0)
    night.add_input("aaa-late")
    assert night.script(4, local_tasks=2, local_rank_offset=2).run().status == 0
    night.open_gate()
    assert finish(first).stage["completed"] == 4
    assert night.output() == documents_of(range(4))


def test_another_hosts_lease_is_respected_while_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 1.0)
    folder = Folder.open(str(tmp_path))
    rival = replace(lease.Holder.this_process(range(4)), host="far", process_table="far", settled=True)
    folder.write("rankmedic/leases/far.journal", encode(rival))
    renewal = threading.Timer(0.2, os.utime, [tmp_path / "rankmedic/leases/far.journal"])
    renewal.start()
    with pytest.raises(LeaseError, match="on far"):
        lease.Lease(folder, range(2, 6)).acquire()
    ours = lease.Lease(folder, range(2, 6))
    ours.acquire()
    assert [holder.first for holder in lease.live_holders(folder)] == [2]
    ours.release()


@pytest.mark.system
def test_a_storage_outage_is_waited_out(s3_night, proxy):
    night = s3_night.script(4, {0: ["gate"]}, workers=1)
    process = night.start()
    night.await_attempt(0)
    end = time.monotonic() + 8
    proxy.rule = lambda *_: RESET if time.monotonic() < end else None
    night.open_gate()
    assert finish(process).status == 0
    assert night.output() == documents_of(range(4))


@pytest.mark.system
def test_the_probe_leaves_evidence_of_a_rank_killed_outright(s3_night):
    s3_night.script(1, {0: "kill"}).run("--max-retries", 0)
    attempt = s3_night.ledger().attempts[0][0]
    progress = attempt.ended.progress
    assert (attempt.ended.exit_code, progress.input_file, progress.documents) == (137, "part-000.jsonl", 3)
    assert progress.peak_memory > 1 << 20
    assert attempt.machine["datatrove"].startswith("0.10")


@pytest.mark.system
def test_a_kill_before_the_stats_were_merged_is_made_up_for(night):
    night.script(2).run()
    (segment,) = night.fs.find(night.path("logs0/rankmedic/events"))
    night.fs.pipe_file(segment, b"".join(night.fs.cat_file(segment).splitlines(keepends=True)[:-1]))
    night.write("logs0/stats.json", b"[]")
    assert night.run().status == 0
    assert b'"documents"' in night.read("logs0/stats.json")


def test_after_a_lost_machine_diagnose_blames_no_error_that_a_rank_had_survived(script):
    script.add_input().write("""
        from loguru import logger

        def step(data, rank, world_size):
            time.sleep(2.5)
            try:
                raise KeyError("survived")
            except KeyError:
                logger.exception("Going on without it")
            note("logged")
            time.sleep(600)
            yield from data

        executor = stage(JsonlReader(f"{ROOT}/in"), step, tasks=1)
    """)
    process = script.start()
    until(script.notes)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for send in (psutil.Process.suspend, psutil.Process.kill):
        for each in family:
            send(each)
    process.communicate()
    stage = script.verify(command="diagnose").stage
    assert (stage["groups"], stage["interrupted"]) == ([], [0])
