"""A worker lives on after a rank succeeds, as in datatrove's pool."""

import sys

import pytest

from tests.support.night import rankmedic

MODEL = """
import functools, threading
@functools.cache
def model():
    note(f"loaded {{os.getpid()}}")
table = None
def step(data, rank, world_size):
    global table
    if table is None:
        table = note("built") or {{}}
    model()
    print("only rank", rank)
    {more}
    yield from data
def go():
    steps = JsonlReader(f"{{ROOT}}/in"), step, {fault}, JsonlWriter(f"{{ROOT}}/out")
    stage(*steps, tasks=8, workers=2).run()
{launch}
"""
GUARDED = 'if __name__ == "__main__":\n    go()'


def loads(script):
    return sum(line.startswith("loaded") for line in script.notes())


@pytest.mark.parametrize("launch", ["go()", GUARDED])
def test_each_worker_loads_once_and_each_attempt_has_its_own_records(script, launch):
    result = script.add_input(8).write(MODEL.format(more="", fault="trouble(-1)", launch=launch)).as_main()
    assert (loads(script), script.notes().count("built"), script.ids()) == (2, 2, script.ids("in"))
    assert (result.alerts, result.stage["verified"], result.stage["documents"]["written"]) == ({}, True, 80)
    for rank in range(8):
        assert script.fs.cat_file(script.url(f"logs/rankmedic/evidence/{rank:05d}.1.log")) == b"only rank %d" % rank
        assert script.fs.cat_file(script.url(f"logs/logs/task_{rank:05d}.log")).count(b"Launching pipeline") == 1


def test_a_worker_is_replaced_after_a_failure(script, player):
    script.add_input(8).write(MODEL.format(more='note(f"ran {rank} {os.getpid()}")', fault="trouble(2)", launch="go()"))
    assert (script.play(player, name=None).stage["recovered"], script.ids()) == ([2], script.ids("in"))
    attempts = [line.split()[1:] for line in script.notes() if line.startswith("ran")]
    failed = next(place for place, (rank, _) in enumerate(attempts) if rank == "2")
    assert attempts[failed][1] not in [process for _, process in attempts[failed + 1 :]]
    assert loads(script) <= 3


@pytest.mark.parametrize(
    "more", ["threading.Thread(target=time.sleep, args=[60], daemon=True).start()", 'subprocess.Popen(["sleep", "60"])']
)
def test_a_worker_is_replaced_if_its_rank_leaves_something_running(script, player, more):
    script.add_input(8).write(MODEL.format(more=more, fault="trouble(-1)", launch="go()"))
    assert (script.play(player, name=None).status, loads(script)) == (0, 8)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_process_gathers_no_descriptors_from_rank_to_rank(script, player, workers):
    script.write(f"""
        def step(data, rank, world_size):
            note(len(os.listdir("/proc/self/fd")))
            yield Document("text", str(rank))
        stage(step, JsonlWriter(f"{{ROOT}}/out"), tasks=40, workers={workers}).run()
    """)
    assert script.play(player, name=None).status == 0
    assert max(counts := list(map(int, script.notes()))) - min(counts) < 8


def test_ranks_go_on_while_another_stage_is_audited(script):
    """The supervisor's audit of the small stage waits until all ranks of the other have run."""
    script.add_input().write("""
        import threading
        def wait(data, rank, world_size):
            while not (HOME / "auditing").exists():
                time.sleep(0.02)
            yield from data
        if __name__ == "__main__":
            slow = stage(JsonlReader(f"{ROOT}/in"), wait, logs="slow", tasks=6)
            threading.Thread(target=slow.run).start()
            while not os.path.exists(f"{ROOT}/slow/logs"):
                time.sleep(0.02)
            stage(JsonlReader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), logs="small").run()
    """)
    program = """
import pathlib, sys, time
from rankmedic.cli import main
from rankmedic.runner.inside.patches import around
from rankmedic.supervision.running import auditing
@around(auditing, "audit")
def audit(original, stage, *arguments):
    pathlib.Path("auditing").touch()
    deadline = time.monotonic() + 60
    while stage.url.endswith("small") and not pathlib.Path("store/slow/completions/00005").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return original(stage, *arguments)
sys.exit(main())
"""
    result = rankmedic(
        "run", script.file, "--no-prefect", "--json", command=[sys.executable, "-c", program], cwd=script.home
    )
    assert (result.status, [each["verified"] for each in result.json["stages"]]) == (0, [False, True]), result.err


def test_commands_that_are_given_out_ahead_keep_to_their_workers(each):
    busy = 'mkdir "slot$0" || exit 1; echo $1 >> ran; rmdir "slot$0"'
    result = each("--tasks=200", "--workers=2", "--", "sh", "-c", busy, "{slot}", "{rank}")
    assert (result.status, result.stage["recovered"]) == (0, [])
    assert sorted(map(int, (each.home / "ran").read_text().split())) == list(range(200))


def test_a_chain_past_the_limit_is_refused_before_any_stage(script, player):
    script.write("""
        executor = None
        for number in range(3000):
            executor = stage([], logs=f"logs/{number}", depends=executor)
    """)
    assert "at most 1,000 stages" in script.play(player).refusal()


CACHED_FILE = """
import functools
@functools.cache
def handle():
    os.makedirs(f"{{ROOT}}/out", exist_ok=True)
    return open(f"{{ROOT}}/out/{name}", {mode!r}, buffering=1)
def step(data, rank, world_size):
    for document in data:
        {call}().write(document.id + "\\n")
        yield document
stage(JsonlReader(f"{{ROOT}}/in"), step, {fault}, tasks=6).run()
"""


@pytest.mark.parametrize(
    ("name", "mode", "call"),
    [("{os.getpid()}", "w", "handle"), ("all", "a", "handle"), ("{os.getpid()}", "a", "handle.__wrapped__")],
)
def test_a_failed_attempts_lines_in_a_file_of_its_worker_are_reported(script, player, name, mode, call):
    script.add_input(6).write(CACHED_FILE.format(name=name, mode=mode, call=call, fault="trouble(4)"))
    result = script.play(player, name=None)
    assert ("output_appended" in result.alerts, result.stage["verified"]) == (True, False)


def test_a_redo_never_moves_the_file_that_a_worker_kept_open_for_other_ranks(script, player):
    script.add_input(6).write(CACHED_FILE.format(name="{os.getpid()}", mode="w", call="handle", fault="trouble(-1)"))
    assert script.play(player, name=None).alerts == {}
    files = script.files("out")
    result = script.play(player, "--redo=0", "--leftovers=set-aside", name=None)
    assert (set(files) <= set(script.files("out")), result.alerts) == (True, {"output_appended": False})
