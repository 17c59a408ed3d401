"""Steps of a user's own that go past datatrove's readers and writers."""

import pytest

from tests.support.script import Script

pytestmark = pytest.mark.system

COPYING = """
def copy(data, rank, world_size):
    os.makedirs(f"{{ROOT}}/out", exist_ok=True)
    for name in sorted(os.listdir(f"{{ROOT}}/in"))[rank::world_size]:
        if {skips}:
            continue
        with open({target}) as file:
            for number, line in enumerate(open(f"{{ROOT}}/in/{{name}}")):
                if (name, number) == ("part2.jsonl", 5) and not (HOME / "struck").exists():
                    file.flush()
                    (HOME / "struck").write_text("once")
                    os.kill(os.getpid(), signal.SIGKILL)
                file.write(line)
        {notes}
executor = stage(copy)
"""
WAYS = {
    "skipping the files that exist": ('os.path.exists(f"{ROOT}/out/{name}")', 'f"{ROOT}/out/{name}", "w"', ""),
    "keeping a list of those done": (
        '(HOME / "notes").exists() and name in (HOME / "notes").read_text()',
        'f"{ROOT}/out/{name}", "w"',
        "note(name)",
    ),
    "appending": ("False", 'f"{ROOT}/out/{rank}.jsonl", "a"', ""),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_step_that_takes_no_documents_is_right_or_gets_an_alert(script, way):
    skips, target, notes = WAYS[way]
    result = script.add_input().write(COPYING.format(skips=skips, target=target, notes=notes)).run()
    assert (result.status, result.stage["recovered"]) == (0, [0])
    assert (script.ids() == script.ids("in"), list(result.alerts)) == {
        "skipping the files that exist": (False, ["output_left_over"]),
        "keeping a list of those done": (True, ["output_left_over"]),
        "appending": (False, ["output_appended"]),
    }[way]
    assert script.files("logs/set_aside") == []


@pytest.mark.parametrize("on_s3", [False, True])
@pytest.mark.parametrize("arrives", [False, True])
def test_a_listing_that_no_pin_can_answer_gets_an_alert_if_it_changes(tmp_path, bucket, on_s3, arrives):
    script = Script(tmp_path, bucket if on_s3 else None).add_input().bug()
    script.write("""
        def read(data, rank, world_size):
            fs, root = fsspec.core.url_to_fs(ROOT)
            for path in sorted(fs.glob(f"{root}/in/*.jsonl"))[rank::world_size]:
                with fs.open(path) as file:
                    yield from (Document(**json.loads(line)) for line in file)
        executor = stage(read, trouble(how="bug"), JsonlWriter(f"{ROOT}/out"))
    """)
    assert script.run().status == 1
    result = script.bug(False).add_input(int(arrives), prefix="late").run()
    assert result.alerts.get("input_unpinned") is False if arrives else result.alerts == {}


def test_a_merger_that_removes_its_input_keeps_what_it_merged_before_a_kill(script):
    script.add_input().write("""
        from datatrove.pipeline.stats import DocStats, StatsMerger
        from datatrove.utils.stats import MetricStatsDict
        def add(self, other, plain=MetricStatsDict.__add__):
            if len(list(Path(ROOT).glob("out/*/*/*"))) == 2 and not (HOME / "struck").exists():
                (HOME / "struck").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return plain(self, other)
        MetricStatsDict.__add__ = add
        counter = DocStats(f"{ROOT}/stats", groups_to_compute=["summary"])
        first = stage(JsonlReader(f"{ROOT}/in"), counter, logs="logs/1")
        merger = StatsMerger(f"{ROOT}/stats", f"{ROOT}/out", remove_input=True)
        executor = stage(merger, logs="logs/2", tasks=1, depends=first)
    """)
    result = script.run()
    assert (result.status, result.alerts, len(script.files("out")), script.files("logs/2/set_aside")) == (0, {}, 7, [])


def test_a_rank_finishes_what_its_step_began_in_the_background(script):
    script.add_input(1).write("""
        import atexit, multiprocessing, threading
        def later(name):
            time.sleep(0.5)
            note(name)
        def step(data, rank, world_size):
            yield from data
            atexit.register(note, "at exit")
            atexit.unregister(atexit.register(later, "withdrawn"))
            (closed := multiprocessing.get_context("fork").Process()).start(), closed.join(), closed.close()
            multiprocessing.get_context("fork").Process(target=later, args=["process"]).start()
            threading.Thread(target=later, args=["thread"]).start()
            threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
        executor = stage(JsonlReader(f"{ROOT}/in"), step, tasks=1, workers=1)
    """)
    assert (script.run().alerts, sorted(script.notes())) == ({}, ["at exit", "process", "thread"])


@pytest.mark.parametrize(("option", "alerts"), [("--least", {"setup_changed": False}), ("--other", {})])
def test_only_the_arguments_that_a_step_uses_count_as_its_setup(script, option, alerts):
    script.add_input().write("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--least", type=int, default=1)
        parser.add_argument("--other")
        args = parser.parse_args()
        stage(JsonlReader(f"{ROOT}/in"), LambdaFilter(lambda document: len(document.text) > args.least)).run()
    """)
    script.as_main("--ranks", "0")
    assert script.as_main("--", option, "2").alerts == alerts


def test_a_step_may_spawn_processes_that_call_a_function_of_the_script(script):
    script.add_input(1).write("""
        import concurrent.futures, multiprocessing
        def same(document):
            return document
        def step(data, rank, world_size):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield from pool.map(same, data)
        if __name__ == "__main__":
            stage(JsonlReader(f"{ROOT}/in"), step, JsonlWriter(f"{ROOT}/out"), tasks=1, workers=1).run()
    """)
    assert (script.as_main().status, script.ids()) == (0, script.ids("in"))


def test_a_step_may_wipe_the_scratch_folder_that_ranks_share(script):
    script.add_input().write("""
        import tempfile
        def step(data, rank, world_size):
            shutil.rmtree(HOME / "scratch", ignore_errors=True)
            (HOME / "scratch").mkdir()
            with fsspec.open(HOME / f"scratch/{rank}", "w") as file:
                file.write("unpacked")
            (HOME / "work").mkdir(exist_ok=True)
            for document in data:
                with tempfile.NamedTemporaryFile("w", dir=HOME / "work") as file:
                    print(document.text * 10, file=file, flush=True)
                    yield document
        steps = step, trouble(how="kill"), JsonlWriter(f"{ROOT}/out")
        executor = stage(JsonlReader(f"{ROOT}/in"), *steps, workers=1)
    """)
    assert (script.run().alerts, script.ids()) == ({}, script.ids("in"))
