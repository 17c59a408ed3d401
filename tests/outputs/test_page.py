"""The HTML pages, in headless Chromium."""

import json
import os
import shlex

import pytest
from s3fs import S3FileSystem

from tests.diagnosis.test_diagnose import files_of, make
from tests.support.browser import check_page, page_at, violations
from tests.support.night import finish, paste, rankmedic

pytestmark = pytest.mark.system
HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- {{ 7*7 }}"
LAPTOP, PHONE = {"width": 1366, "height": 660}, {"width": 360, "height": 740}


def test_a_morning_with_two_causes(night, tmp_path):
    result = night.script(6, {1: ["kill", "reset"], 4: ["bug"], 5: "memory"}).run()
    with page_at(f"file://{result.json['page']}", viewport=LAPTOP) as page:
        assert "4 of 6 ranks complete" in page.inner_text("h1")
        assert page.locator("header time").count() == 1
        actions, box = page.inner_text("#actions"), page.locator("#actions").bounding_box()
        assert box["y"] + box["height"] <= LAPTOP["height"]
        assert all(words in actions for words in ("CODE_BUG", "fewer workers", "--no-prefect"))
        assert not any(words in page.inner_text("main") for words in ("`", "mem_per_cpu_gb"))
        assert page.locator(".map .cell").all_inner_texts() == ["", "↻", "", "", "A", "B"]
        assert "0 s" not in page.locator(".slowest td, .bottleneck td").all_inner_texts()

        page.click(".map [data-rank='1']")
        attempts = ["Attempt 3: succeeded", "Attempt 2: CONNECTION_FAILED", "Attempt 1: KILLED"]
        assert page.locator(".detail h4").all_inner_texts() == attempts
        page.fill(".panel input", "6")
        assert "There is no rank 6" in page.inner_text(".detail")
        page.click(".map [data-rank='0']")
        page.click(".panel input")
        page.keyboard.type("1")
        assert page.inner_text(".detail h3").startswith("Rank 1")
        for key in ("Tab", "Tab", "Enter"):  # to "Next problem"
            page.keyboard.press(key)
        assert "KeyError: 'language'" in page.inner_text(".detail")
        log, whole_log, rerun = page.locator(".detail .command code").all_inner_texts()
        link = page.url
        assert violations(page) == []
        page.emulate_media(color_scheme="dark")
        assert violations(page) == []
    assert all("KeyError" in night.fs.cat(each).decode() for each in (log, whole_log))

    with page_at(link, viewport=PHONE) as page:
        assert page.inner_text(".detail h3").startswith("Rank 4")
        page.click(".cause a.rank >> nth=0")
        page.evaluate("scrollTo(0, 0)")
        page.locator(".cause a.rank").first.dispatch_event("click")
        assert abs(page.locator(".panel").bounding_box()["y"]) < 2
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    again = rankmedic(*shlex.split(rerun)[1:], "--json", cwd=tmp_path)
    assert (again.stage["completed"], again.alerts, "00004" in again.warnings) == (5, {}, False)
    with page_at(f"file://{again.json['page']}") as page:
        assert "OUT_OF_MEMORY" in page.inner_text("#actions")
        assert "1 failed" in page.inner_text("h1")


def test_every_path_of_a_commands_page_exists_and_its_commands_do_what_it_says(each):
    script = 'case "${1##*/}$RANKMEDIC_ATTEMPT" in b1) kill -9 $$;; [cde]*) gzip -t "$1";; *) cat "$1";; esac'
    for name in "abcde":
        each.add(f"in/{name}")
    words = "--inputs", "in/*", "--output", "out/{name}", "--stdout", "--", "sh", "-c", script, "-", "{input}"
    result = each(*words)
    (each.home / "out/a").unlink()
    each.other("diagnose", "logs", "--html", "page.html")
    with page_at(f"file://{each.home}/page.html") as page:
        shown = []
        for rank in range(5):
            page.fill(".panel input", str(rank))
            shown += page.locator(".detail .command code").all_inner_texts()
    paths, commands = ([text for text in shown if text.startswith(start)] for start in ("/", "rankmedic "))
    assert (len(paths), all(map(os.path.exists, paths))) == (5, True)
    assert paste(commands[0]).status == 0
    again = rankmedic(commands[1].split()[1], "--json", *shlex.split(commands[1])[2:])
    assert (again.groups, again.stage["completed"]) == ({"CORRUPT_INPUT": [2, 3, 4]}, 2)
    assert "a" not in each.files()
    assert paste(result.stage["groups"][0]["leave_out"]).status == 1
    assert paste(each.other("diagnose", "logs", "--json").json["command"]).status == 0
    assert each.files() == {"a": b"in/a", "b": b"in/b"}


def test_every_path_of_a_pipelines_page_exists_and_its_commands_do_what_it_says(script):
    script.add_input().bug().write("""
        def keep(document):
            return document.id != "in/part2/5" or not (HOME / "bug").exists() or document.metadata["language"]

        steps = JsonlReader(f"{ROOT}/in"), trouble(1), LambdaFilter(keep), JsonlWriter(f"{ROOT}/out")
        if __name__ == "__main__":
            stage(*steps, tasks=4).run()
    """)
    script.fs.pipe_file(script.url("in/part3.jsonl.gz"), b"not gzip")
    script.fs.rm(script.url("in/part3.jsonl"))
    result = script.as_main()
    with page_at(f"file://{result.json['page']}") as page:
        shown = []
        for rank in range(4):
            page.fill(".panel input", str(rank))
            shown += page.locator(".detail .command code").all_inner_texts()
    paths = [text for text in shown if text.startswith("/")]
    assert (len(paths) >= 4, all(map(os.path.exists, paths))) == (True, True)
    bug, corrupt = sorted(result.stage["groups"], key=lambda group: group["ranks"])
    assert "KeyError" in (replayed := paste(bug["replay"])).out + replayed.err
    assert corrupt["leave_out"] == bug["leave_out"]
    assert paste(corrupt["leave_out"].replace("--skip-bad-documents 1", "")).status == 1
    assert script.verify().groups == {"CODE_BUG": [2]}
    script.bug(False)
    os.remove(script.url("out/00000.jsonl.gz"))
    assert paste(next(text for text in shown if text.endswith("--ranks 2"))).status == 1
    assert (len(script.ids()), (damaged := script.verify()).alerts) == (20, {"output_missing": True})
    assert paste(damaged.json["command"]).status == 0
    assert (len(set(script.ids())), len(script.manifest())) == (30, 3)


def test_a_chain_on_s3_shows_which_stage_failed_and_which_never_started(s3_night):
    result = s3_night.script(2, {0: "bug"}, then=({}, {})).run()
    path = s3_night.home / "page.html"
    path.write_bytes(s3_night.fs.cat(result.json["page"]))
    with page_at(f"file://{path}") as page:
        assert page.locator("#stages .badge").all_inner_texts() == ["Failed", "Never started"]
        assert violations(page) == []


def test_the_page_of_a_command(each):
    check_page(each.other("each", "logs", "--json", "--backoff=0", "--tasks", 2, "--", "sh", "-c", "exit {rank}"))


def test_ten_thousand_ranks_whose_logs_hold_markup(tmp_path):
    logs = {rank: f"ValueError: {HOSTILE} in row {rank}\n".encode() for rank in range(0, 10_000, 4)}
    logs[1] = f"ValueError: {'読み込みに失敗しました' * 500}\n".encode()
    folder = make(tmp_path / "logs", files_of(10_000, set(range(10_000)) - logs.keys(), logs))
    assert rankmedic("diagnose", folder, "--html", tmp_path / "page.html").status == 1
    with page_at(f"file://{tmp_path}/page.html") as page:
        assert page.locator(".map .cell").count() == 10_000
        assert page.locator(".map").bounding_box()["height"] < 900
        page.click(".map [data-rank='9996']")
        assert f"{HOSTILE} in row 9996" in page.inner_text(".detail")
        page.fill(".panel input", "1")
        assert "ValueError: 読み込みに失敗しました" in page.inner_text(".detail")
        assert HOSTILE in page.inner_text("#cause-1-1 pre")
        assert page.locator("img").count() == 0


def test_the_page_of_many_nights_and_of_one_whose_supervisor_was_killed(make_night, tmp_path):
    nights = [make_night(str(tmp_path / "nights" / day)) for day in ("monday", "tuesday", "wednesday")]
    nights[0].script(2, {0: ["reset"]}).run()
    nights[1].script(2, {0: "bug"}).run()
    process = nights[2].script(2, {0: "gate"}).start()
    nights[2].await_attempt(0)
    process.kill()
    finish(process)

    listed = rankmedic("history", tmp_path / "nights", "--html", tmp_path / "all.html")
    assert all(words in listed.out for words in ("monday", "Incomplete", "No report"))
    with page_at(f"file://{tmp_path}/all.html") as page:
        assert page.locator("#nights .badge").all_inner_texts() == ["No report", "Incomplete", "Complete"]
        assert [plot.locator("rect").count() for plot in page.locator(".plot").all()] == [2] * 5
        assert "2 of 3 nights were bad, most recently wednesday" in page.inner_text("header")
        assert "1 rank failed with CODE_BUG: KeyError" in page.inner_text("#nights tr >> nth=2")
        assert page.locator(".plot a rect").count() == 10
        assert "CONNECTION_FAILED, recovered" in page.locator(".legend").last.inner_text()
        assert violations(page) == []
        link = page.locator("#nights a").first.evaluate("link => link.href")
    with page_at(link) as page:
        assert "CODE_BUG" in page.inner_text("#actions")

    rankmedic("diagnose", nights[2].logs, "--html", tmp_path / "killed.html")
    with page_at(f"file://{tmp_path}/killed.html") as page:
        assert "It was killed" in page.inner_text("header")
        assert page.inner_text("#actions .command code").startswith("rankmedic run")


def test_the_page_of_many_nights_links_to_a_report_when_both_are_served_from_s3(each, bucket, s3):
    each.logs = f"{bucket}/logs/first night #1"
    assert each("--tasks=1", "--", "true").status == 0
    assert each.other("history", f"{bucket}/logs", "--html", f"{bucket}/site/nights.html").status == 0
    name = bucket.removeprefix("s3://")
    readable = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{name}/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [readable]})
    S3FileSystem(skip_instance_cache=True).call_s3("put_bucket_policy", Bucket=name, Policy=policy)
    with page_at(f"{s3}/{name}/site/nights.html") as page:
        page.click("#nights a")
        assert "1 of 1 rank complete" in page.inner_text("h1")
