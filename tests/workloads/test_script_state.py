"""A supervised script writes the bytes that `python script.py` writes."""

import sys
import time

import pytest

from rankmedic.demo.proxy import SLOW_DOWN
from tests.support.night import rankmedic
from tests.support.script import Script

HELPER = """
import re
from datatrove.pipeline.readers.base import BaseReader

usual = BaseReader.get_document_from_dict
counts = {}

def masked(self, *arguments):
    document = usual(self, *arguments)
    document.text = re.sub("part", "<masked>", document.text)
    return document

BaseReader.get_document_from_dict = masked
"""
STATEFUL = """
import random
import numpy
import helper
from datatrove.pipeline.filters.base_filter import BaseFilter

class Dedup(BaseFilter):
    seen = set()

    def filter(self, document):
        key = (document.id[-1], random.random() < 0.8)
        return not (key in self.seen or self.seen.add(key)) or numpy.random.rand() < 0.3

random.seed(1)
numpy.random.seed(2)
total, index = 0, open(f"{ROOT}/index.txt", "w")

def number(data, rank, world_size):
    global total
    for document in data:
        total += 1
        helper.counts[rank] = helper.counts.get(rank, 0) + 1
        document.metadata["number"] = total
        print(total, document.id, file=index, flush=total % 3 == 0)
        yield document

for name in ("first", "second"):
    writer = JsonlWriter(f"{ROOT}/{name}", compression=None)
    stage(JsonlReader(f"{ROOT}/in"), number, FAULT, Dedup(), writer, logs=f"../logs-{name}", tasks=3, workers=1).run()
index.close()
Path(ROOT, "summary.txt").write_text(repr([total, helper.counts, sorted(Dedup.seen), random.random()]))
"""


def written(script):
    """Each document names its input file, and so the folder of its own run."""
    contents = ((path, script.fs.cat_file(path)) for path in script.files("") if "/logs" not in path)
    return {path.removeprefix(script.root): data.replace(script.root.encode(), b"") for path, data in contents}


def stateful(home, fault):
    home.mkdir(exist_ok=True)
    (home / "helper.py").write_text(HELPER)
    return Script(home).add_input(6).write(STATEFUL.replace("FAULT", fault))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    script = stateful(tmp_path_factory.mktemp("plain"), "trouble(-1)")
    assert rankmedic(command=[sys.executable, script.file]).status == 0
    return written(script)


@pytest.mark.parametrize("fault", ["trouble(-1)", "trouble(1, 13)", "trouble(1, 13, 'kill')"])
def test_state_in_modules_classes_seeds_open_files_and_variables(tmp_path, plain, fault):
    script = stateful(tmp_path, fault)
    result = script.as_main()
    assert result.status == 0, result.err
    assert b"<masked>" in plain["/second/00000.jsonl"]
    assert written(script) == plain
    assert len(result.json["stages"][0]["recovered"]) == (fault != "trouble(-1)")


@pytest.mark.parametrize("method", ["forkserver", "fork", "spawn"])
def test_a_pools_rank_sees_what_datatroves_worker_sees(tmp_path, method):
    body = f"""
        import helper
        def see(data, rank, world_size):
            for document in data:
                document.metadata["seen"] = dict(helper.counts)
                yield document
        helper.counts["at import"] = 1
        if __name__ == "__main__":
            helper.counts["under main"] = 2
            writer = JsonlWriter(f"{{ROOT}}/out", compression=None)
            stage(JsonlReader(f"{{ROOT}}/in"), see, writer, start_method={method!r}).run()
    """
    ours, theirs = (stateful(tmp_path / name, "").write(body) for name in ("ours", "theirs"))
    assert rankmedic(command=[sys.executable, theirs.file]).status == 0
    assert ours.as_main().status == 0
    assert written(ours) == written(theirs)


def test_a_state_that_a_fork_cannot_keep_is_not_retried_on(script):
    script.add_input().write("""
        import threading
        threading.Thread(target=time.sleep, args=(600,), name="poller", daemon=True).start()
        stage(JsonlReader(f"{ROOT}/in"), trouble(0), JsonlWriter(f"{ROOT}/out"), workers=1).run()
    """)
    result = script.as_main()
    assert result.status == 1
    assert "a running thread (poller). Run the same command again to resume." in result.err
    assert script.files("out") == []
    assert script.as_main().status == 0
    assert len(script.ids()) == 40


def test_a_loop_that_removes_its_work_folder_with_the_logs(script):
    script.add_input().write("""
        for batch in range(3):
            shutil.copytree(f"{ROOT}/in", f"{ROOT}/work/in")
            steps = JsonlReader(f"{ROOT}/work/in"), trouble(flag=f"struck{batch}"), JsonlWriter(f"{ROOT}/out/{batch}")
            stage(*steps, logs="work/logs").run()
            shutil.rmtree(f"{ROOT}/work")
    """)
    result = script.as_main()
    assert result.status == 0, result.err
    assert (len(script.ids()), len(result.json["stages"])) == (120, 3)
    assert not script.fs.exists(script.url("work"))


def test_a_loop_over_one_logging_folder_without_skip_completed(script):
    script.add_input().write("""
        for batch in range(2):
            stage(JsonlReader(f"{ROOT}/in"), trouble(), JsonlWriter(f"{ROOT}/out/{batch}"), skip_completed=False).run()
    """)
    for _ in range(2):
        assert (script.as_main().status, len(script.ids())) == (0, 80)


def test_a_script_that_tries_a_failed_stage_again_has_the_last_word(script):
    script.add_input().bug().write("""
        def go():
            stage(JsonlReader(f"{ROOT}/in"), trouble(how="bug"), JsonlWriter(f"{ROOT}/out")).run()
        try:
            go()
        except Exception:
            (HOME / "bug").unlink()
            go()
    """)
    result = script.as_main()
    assert (result.status, len(result.json["stages"]), len(script.ids())) == (0, 1, 40)
    assert script.verify().status == 0


def test_launches_from_threads_run_side_by_side(script):
    script.add_input().write("""
        from concurrent.futures import ThreadPoolExecutor
        def meet(name):
            def step(data, rank, world_size):
                (HOME / f"here-{name}").touch()
                while len(list(HOME.glob("here-*"))) < 2:
                    time.sleep(0.05)
                yield from data
            return step
        def go(name):
            stage(JsonlReader(f"{ROOT}/in"), meet(name), JsonlWriter(f"{ROOT}/out/{name}"), logs=f"logs/{name}").run()
        if __name__ == "__main__":
            list(ThreadPoolExecutor().map(go, "ab"))
    """)
    result = script.as_main("--run-timeout=60")
    assert (result.status, len(script.ids())) == (0, 80), result.err


@pytest.mark.system
def test_the_store_is_waited_for_from_the_first_call(tmp_path, bucket, proxy):
    script = Script(tmp_path, bucket).add_input()
    script.env["AWS_ENDPOINT_URL"] = proxy.url
    script.write("""stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out")).run()""")
    asked = []

    def outage(*_):
        asked.append(time.monotonic())
        return SLOW_DOWN if asked[-1] - asked[0] < 25 else None

    proxy.rule = outage
    result = script.as_main()
    assert (result.status, len(script.ids())) == (0, 40), result.err
