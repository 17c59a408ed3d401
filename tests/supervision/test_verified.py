"""What "verified" and `_SUCCESS` may be said of, and what may not keep them back."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.support.night import finish
from tests.support.servers import ROOT, until

SAVES_A_PART = """
import os, signal, sys, time
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
def rows():
    for number in range(10):
        if number == 4 and not os.path.exists("waiting"):
            open("waiting", "w").close()
            while not told:
                time.sleep(0.01)
            return
        yield number
"""


@pytest.mark.parametrize("with_supervisor", [False, True])
def test_a_command_that_exits_0_on_sigterm_has_not_succeeded(each, with_supervisor):
    each.add("w.py", f"{SAVES_A_PART}\nopen(sys.argv[1], 'w').write(str(len(list(rows()))))".encode())
    words = ["--tasks=1", "--output=out/{rank}", "--", sys.executable, "w.py", "{output}"]
    process = each.start(*words)
    until((each.home / "waiting").exists)
    program = next(p for p in psutil.Process(process.pid).children(recursive=True) if p.cmdline()[1:2] == ["w.py"])
    for each_process in (*[psutil.Process(process.pid)] * with_supervisor, program.parent(), program):
        each_process.terminate()
    finish(process)
    assert each.files() in ({}, {"0": b"10"})
    assert (each(*words).status, each.files()) == (0, {"0": b"10"})


def test_a_step_that_stops_early_on_sigterm_has_not_succeeded(script):
    script.write(f"""{SAVES_A_PART}
def source(data, rank, world_size):
    note(f"{{os.getppid()}} {{os.getpid()}}")
    yield from (Document("text", str(number)) for number in rows())
executor = stage(source, JsonlWriter(f"{{ROOT}}/out"), tasks=1, workers=1)
""")
    process = script.start()
    until((script.home / "waiting").exists)
    for pid in script.notes()[0].split():
        psutil.Process(int(pid)).terminate()
    result = finish(process)
    assert (result.stage["recovered"], script.ids()) == ([0], list("0123456789"))


LANGUAGES = """
for language in {order}:
    fault = trouble(how="bug") if language == "de" else trouble(-1)
    try:
        stage(JsonlReader(f"{{ROOT}}/in"), fault, JsonlWriter({out}, language + "${{rank}}"), logs=language).run()
    except Exception:
        pass
    note(os.path.exists(f"{{ROOT}}/out/_SUCCESS"))
"""


@pytest.mark.parametrize("order", [["de", "en"], ["en", "de"]])
@pytest.mark.parametrize("out", ['f"{ROOT}/out"', 'f"{ROOT}/out" + "/de" * (language == "de")'])
def test_a_folder_has_no_success_file_while_a_stage_that_writes_there_is_unfinished(script, player, order, out):
    script.add_input().bug().write(LANGUAGES.format(order=order, out=out))
    assert script.play(player, "--success-file", name=None).status == 1
    assert not script.fs.exists(script.url("out/_SUCCESS"))
    assert script.bug(False).play(player, "--success-file", name=None).status == 0
    assert (script.fs.exists(script.url("out/_SUCCESS")), set(script.notes())) == (True, {"False"})
    assert script.bug().play(player, "--success-file", "--redo=de:all", name=None).status == 1
    assert not script.fs.exists(script.url("out/_SUCCESS"))


OWN_SINK = """
def sink(data, rank, world_size):
    os.makedirs(f"{ROOT}/out", exist_ok=True)
    with open(f"{ROOT}/out/{rank}.jsonl", "w") as file:
        file.writelines(json.dumps({"id": each.id}) + "\\n" for each in data)
"""


@pytest.mark.parametrize("sink", ['sink = JsonlWriter(f"{ROOT}/out")', OWN_SINK])
@pytest.mark.parametrize(
    ("suspect", "reason"),
    [("import sqlite3", "the code imports sqlite3"), ("work = subprocess.run", "a step starts a program")],
)
def test_a_suspicion_is_a_note_and_keeps_nothing_back(script, player, sink, suspect, reason):
    script.add_input().write(f"""
work = len
{suspect}
def step(data, rank, world_size):
    work(["true"])
    yield from data
{sink}
executor = stage(JsonlReader(f"{{ROOT}}/in"), step, trouble(), sink)
""")
    result = script.play(player)
    assert (result.alerts, result.stage["verified"], script.ids()) == ({}, True, script.ids("in"))
    assert reason in result.warnings


def test_files_that_appear_from_nowhere_in_the_output_are_evidence(script, player):
    script.add_input().write("""
        def step(data, rank, world_size):
            subprocess.run(f"mkdir -p {ROOT}/out; touch {ROOT}/out/{uuid.uuid4().hex}.part", shell=True)
            yield from data
        executor = stage(JsonlReader(f"{ROOT}/in"), step, trouble(), JsonlWriter(f"{ROOT}/out"))
    """)
    result = script.play(player)
    assert (result.alerts, result.stage["verified"]) == ({"output_unseen": False}, False)
    assert "a step starts a program" in result.alert_text


def test_an_alert_does_not_blame_a_rank_for_what_another_may_have_written(each):
    work = """
        mkdir -p out; wait_for() { until [ -e $1 ]; do sleep 0.02; done; }
        if [ $RANK = 0 ]; then wait_for begun; echo > out/good; elif [ $ATTEMPT = 1 ]; then
        echo > out/half; touch begun; wait_for out/good; kill -9 $$; fi
    """
    each.add("w.sh", work.encode())
    result = each("--tasks=2", "--workers=2", "--output-dir=out", "--leftovers=set-aside", "--", "sh", "w.sh")
    assert "may be another rank's or job's good output, and not even --leftovers set-aside moves" in result.alert_text
    assert set(each.files()) == {"good", "half"}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("place", ["", "    "])
def test_a_secret_that_only_the_rank_knew_is_nowhere_in_the_logging_folder(script, player, workers, place):
    (script.home / "key").write_text(key := "lfFrGYJ3GxeYYXwS" + "LQcWtxJTQr1FqXST")
    loading = 'os.environ["MISTRAL_API_KEY"] = (HOME / "key").read_text()'
    script.add_input().write(f"""
{"" if place else loading}
from datatrove.pipeline.base import PipelineStep
class Ask(PipelineStep):
    def __init__(self):
        super().__init__()
        self.api_key = "given" + "Key9"
    def run(self, data, rank, world_size):
        {loading if place else ""}
        raise ValueError("Incorrect API key provided: " + os.environ["MISTRAL_API_KEY"])
executor = stage(JsonlReader(f"{{ROOT}}/in"), Ask(), workers={workers})
""")
    result = script.play(player, "--max-retries=0")
    stored = b"".join(map(script.fs.cat_file, script.files("logs"))).decode() + result.out + result.err
    assert ("provided: [redacted]" in stored, key in stored, "givenKey9" in stored) == (True, False, False)
    assert json.loads(script.fs.cat_file(script.url("logs/executor.json")))["world_size"] == 2


def test_a_library_that_has_lost_a_private_name_stops_no_rank(script, player):
    script.add_input().write("""
        import logging, loguru._file_sink
        del loguru._file_sink.FileSink._create_file, logging.FileHandler._open
        executor = stage(JsonlReader(f"{ROOT}/in"), trouble(), JsonlWriter(f"{ROOT}/out"), workers=1)
    """)
    assert (script.play(player).status, script.ids()) == (0, script.ids("in"))


@pytest.mark.system
def test_the_type_checker_refuses_to_use_a_redacted_location(tmp_path):
    uses = ["open(shown(a))", "shown(a) == shown(b)", "known[shown(a)]", "open(a)", "known[a]"]
    lines = [
        "from rankmedic.model.locations import Sealed",
        "from rankmedic.text.sealing import shown",
        "def use(a: Sealed, b: Sealed, known: dict[str, int]) -> None:",
        *(f"    {use}" for use in uses),
    ]
    (tmp_path / "uses.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={tmp_path}", tmp_path / "uses.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [use for number, use in enumerate(uses, 4) if f"uses.py:{number}: error" not in printed] == []


def test_paths_that_differ_only_in_a_redacted_part_are_different_files(script, player):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.body = json.dumps({"id": self.path[-1], "text": "words"}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    (script.home / "paths").write_text("".join(f"get?key=s3cr3t{number}\n" for number in range(4)))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        script.write(f"""
            reader = JsonlReader("http://127.0.0.1:{server.server_port}", paths_file="paths", compression=None)
            executor = stage(reader, trouble(at=1), JsonlWriter(f"{{ROOT}}/out"))
        """)
        result = script.play(player)
        server.shutdown()
    assert (result.alerts, result.stage["verified"], script.ids()) == ({}, True, list("0123"))
    assert b"s3cr3t" not in b"".join(map(script.fs.cat_file, script.files("logs/rankmedic")))


@pytest.mark.system
def test_a_secret_cell_is_masked(each):
    each.add("rows.csv", b"name,api_key\na,c0rrectHorse\n")
    words = ["--inputs-table=rows.csv", "--", "sh", "-c", 'echo "refused: $0"; exit 1', "{api_key}"]
    printed = each("--max-retries=0", *words).out + each("--dry-run", *words).out
    assert "c0rrectHorse" not in printed + b"".join(each.files("logs").values()).decode()


@pytest.mark.system
def test_the_advice_withdraws_one_of_several_rows_that_read_the_same(each):
    words = ["--inputs-from=list", "--output=out/{rank}", "--", "touch", "{output}", "{input}"]
    each.add("list", b"get?key=aaa\nget?key=bbb\nget?key=ccc\n")(*words)
    text = each.add("list", b"get?key=aaa\nget?key=ccc\n")(*words).alert_text
    assert (each.shell(text.split("`")[1]).status, set(each.files())) == (0, {"0", "2"})
