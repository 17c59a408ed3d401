"""The audit: at the end of a stage, before a child, and later."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import rankmedic
from rankmedic.demo.receiver import as_plain_text
from tests.support.night import finish
from tests.support.night import rankmedic as command
from tests.support.script import Script
from tests.support.servers import until

SIMPLE = 'executor = stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"))'
CHAIN = """
keep = LambdaFilter(lambda document: (HOME / "mended").exists() or document.id.endswith(tuple("01234")))
first = stage(JsonlReader(f"{ROOT}/in"), keep, JsonlWriter(f"{ROOT}/mid"), logs="logs/1")
steps = JsonlReader(f"{ROOT}/mid"), trouble(how="bug"), JsonlWriter(f"{ROOT}/next")
second = stage(*steps, logs="logs/2", depends=first)
executor = stage(JsonlReader(f"{ROOT}/next"), JsonlWriter(f"{ROOT}/out"), logs="logs/3", depends=second)
"""


def test_output_that_is_deleted_or_cut_short_is_certain_until_its_ranks_are_redone(script, slack):
    script.add_input().write(SIMPLE).run()
    assert rankmedic.verify(script.url("logs")).ok
    script.fs.rm(script.url("out/00000.jsonl.gz"))
    script.fs.pipe_file(script.url("out/00001.jsonl.gz"), b"short")
    before = {path: script.fs.modified(path) for path in script.files("")}
    for result in (script.verify(), script.verify(command="diagnose")):
        assert (result.status, result.alerts) == (1, {"output_missing": True, "output_changed": True})
    assert before == {path: script.fs.modified(path) for path in script.files("")}
    script.env["SLACK_WEBHOOK_URL"] = slack.url
    result = script.run()
    assert (result.status, result.json["outcome"]) == (1, "incomplete")
    assert result.json["command"].endswith("--redo 0 --redo 1")
    assert slack.messages[0]["text"].startswith(":red_circle: pipeline: WRONG OUTPUT, output is missing")
    assert "00000.jsonl.gz" in as_plain_text(slack.messages[0])
    assert (script.run("--redo", "0,1").status, script.ids()) == (0, script.ids("in"))
    assert "Documents: 40 read, 40 written" in as_plain_text(slack.messages[1])
    assert script.verify().status == 0


@pytest.mark.system
def test_no_child_starts_on_wrong_output_and_redo_finds_the_stage(script):
    script.add_input().write(CHAIN).run(name="first")
    script.fs.rm(script.url("mid/00001.jsonl.gz"))
    result = script.run()
    assert (result.status, [stage["completed"] for stage in result.json["stages"]]) == (1, [2, 0, 0])
    assert "must name one stage" in script.run("--redo", "nowhere:1").refusal()
    assert (script.run("--redo", "1").status, len(script.ids())) == (0, 20)


@pytest.mark.system
def test_intermediate_output_may_go_once_its_readers_are_done(script):
    script.add_input().write(CHAIN).run()
    script.fs.rm(script.url("mid"), recursive=True)
    for result in (script.verify(), script.verify("logs/1"), script.run(), script.run(name="first")):
        assert (result.status, result.alerts) == (0, {})
    result = script.run("--redo", "1:0")  # only the rank that reads its new file runs again
    assert (result.status, result.alerts, len(script.ids())) == (0, {}, 20)
    result = script.run("--redo", "2:1")
    assert (result.status in (1, 2), len(script.ids())) == (True, 20)


@pytest.mark.system
@pytest.mark.parametrize("how", ["by rankmedic", "by rankmedic alone", "by plain datatrove"])
def test_a_stage_whose_input_was_written_again_is_stale(script, how):
    script.add_input().write(CHAIN).run()
    (script.home / "mended").touch()
    script.fs.rm(script.url("logs/1/completions"), recursive=True)
    if how == "by rankmedic alone":
        assert script.run(name="first").status == 0
    elif how == "by plain datatrove":
        script.write(CHAIN + "executor = first").plain()
        script.write(CHAIN)
    if how != "by rankmedic":
        assert script.verify("logs/1").alerts == {"stale": True}
    result = script.run()
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in")), result.err


@pytest.mark.system
def test_every_folder_knows_the_stages_that_never_started(script):
    script.add_input().write(CHAIN.replace('how="bug"', 'how="hang"'))
    process = script.start()
    until((script.home / "struck").exists)
    process.kill()
    finish(process)
    moved = shutil.copytree(script.url("logs"), script.home / "moved")
    for folder in (script.url("logs/1"), script.url("logs/3"), script.url("logs"), moved / "1"):
        result = command("diagnose", folder, "--json")
        assert (result.status, len(result.json["stages"]), result.stage["never_started"]) == (1, 3, [0, 1])


@pytest.mark.system
def test_a_middle_stage_runs_again_at_once_when_its_bug_is_fixed(script):
    assert script.add_input().write(CHAIN).bug().run().status == 1
    assert script.bug(False).run(name="second").status == 0


@pytest.mark.system
def test_a_folder_without_receipts_is_not_checked(script):
    script.add_input().write(SIMPLE).plain()
    script.fs.rm(script.url("out/00000.jsonl.gz"))
    result = script.verify()
    assert (result.status, result.alerts, result.stage["documents"]) == (0, {}, {"read": None, "written": None})
    assert "not checked" in result.warnings


@pytest.mark.system
def test_limit_skip_and_an_early_stop_are_no_loss(script):
    result = (
        script.add_input(6)
        .write("""
        import itertools
        first = stage(JsonlReader(f"{ROOT}/in", limit=3, skip=12), JsonlWriter(f"{ROOT}/a"), logs="logs/1")
        head = lambda data, rank, world_size: itertools.islice(data, 2)
        executor = stage(JsonlReader(f"{ROOT}/in"), head, JsonlWriter(f"{ROOT}/b"), logs="logs/2", depends=first)
    """)
        .run()
    )
    assert (result.status, result.alerts) == (0, {})
    assert [stage["documents"]["written"] for stage in result.json["stages"]] == [6, 4]


@pytest.mark.system
def test_ranks_that_write_one_file_lose_documents(script):
    result = script.add_input().write(SIMPLE.replace('/out")', '/out", "all.jsonl")')).run()
    assert (result.status, result.alerts) == (1, {"output_shared": True})


@pytest.mark.system
def test_an_error_that_a_later_step_swallows_loses_documents(script):
    result = (
        script.add_input()
        .write("""
        def careless(data, rank, world_size):
            try:
                yield from data
            except Exception:
                pass
        executor = stage(JsonlReader(f"{ROOT}/in"), trouble(), careless, JsonlWriter(f"{ROOT}/out"))
    """)
        .run()
    )
    assert (result.status, result.alerts) == (1, {"documents_lost": True})


class _Model(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        body = json.dumps({"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


INFERENCE = """
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
async def rollout(document, generate):
    return (await generate({{"messages": [{{"role": "user", "content": document.text}}]}})).text
def adapter(self, document):
    if (HOME / "bug").exists() and document.id.endswith(("1", "3", "5")):
        raise OSError("no space left")
    return {{"id": document.id, "text": document.text}}
config = InferenceConfig("endpoint", "model", endpoint_url={model!r}, max_concurrent_generations=1)
runner = InferenceRunner(rollout, config, JsonlWriter(f"{{ROOT}}/out", "${{rank}}_{name}.jsonl", adapter=adapter){more})
executor = stage(JsonlReader(f"{{ROOT}}/in"), {before} runner, tasks=1)
"""


@pytest.mark.system
def test_documents_that_the_inference_runner_could_not_save_are_lost(script, model):
    result = script.add_input(1, 6).bug().write(INFERENCE.format(model=model, name="all", more="", before="")).run()
    assert (result.status, result.alerts) == (1, {"documents_lost": True}), result.err
    assert result.stage["documents"] == {"read": 6, "written": 3}


@pytest.mark.system
def test_the_chunks_that_the_inference_runner_resumes_from_stay(script, model):
    more = ", checkpoints_local_dir=str(HOME / 'checkpoints'), records_per_chunk=2"
    script.write(INFERENCE.format(model=model, name="${chunk_index}", more=more, before="trouble(at=8),"))
    result = script.add_input(1).run()
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in")), result.err
    assert result.stage["documents"] == {"read": 10, "written": 10}
    script.fs.rm(script.url("out/00000_0.jsonl.gz"))
    result = script.run("--redo", "0")  # the runner skips what its checkpoint calls done
    assert (result.status, result.alerts) == (1, {"output_missing": True})
    assert "remove those" in result.alert_text
    shutil.rmtree(script.home / "checkpoints")
    assert (script.run("--redo", "0").status, script.ids()) == (0, script.ids("in"))


@pytest.mark.system
def test_the_audit_lists_folders_and_asks_for_no_file(tmp_path, bucket, proxy):
    script = Script(tmp_path, bucket).add_input(4, 20)
    script.write(SIMPLE.replace('/out")', '/out", "${id}/part.jsonl")').replace("))", "), tasks=4)")).run()
    requests = []
    proxy.rule, script.env["AWS_ENDPOINT_URL"] = lambda *request: requests.append(request), proxy.url
    assert (script.verify().stage["checked"], len(script.files("out"))) == (4, 80)
    assert len(requests) < 40
    assert not [path for _, path in requests if "/out/" in path.partition("?")[0] or "/receipts/" in path]


@pytest.mark.system
def test_an_inference_runner_that_hangs_is_stalled_although_it_logs_its_metrics(script, model):
    hang = """
    if document.id.endswith("3") and not (HOME / "struck").exists():
        (HOME / "struck").touch()
        await __import__("asyncio").sleep(3600)
    return (await"""
    body = INFERENCE.format(model=model, name="all", more="", before="").replace("\n    return (await", hang)
    script.add_input(1, 6).write(body.replace("max_concurrent", "metric_interval=1, max_concurrent"))
    result = script.run("--stall-timeout", 15)
    assert [each["phrase"] for each in result.stage["recoveries"]] == ["STALLED"], result.err
    assert (result.status, result.alerts, script.ids()) == (0, {}, script.ids("in"))
