"""`{checkpoint}`, and the retry of a batch."""

import pytest

from tests.nights.test_night_after_night import ran
from tests.support.each import COUNTING

RESUMING = 'echo line >> "$4"; cat "$1" >> "$2/seen"; [ -e cured ] || exec no-such-tool; cp "$2/seen" "$3"'
WORDS = (
    "--inputs=in/*",
    "--output=out/{name}",
    "--",
    "sh",
    "work.sh",
    "{input}",
    "{checkpoint}",
    "{output}",
    "{name}.log",
)


def test_a_checkpoint_on_an_object_store(each, bucket):
    each.logs = f"{bucket}/logs"
    result = each(
        "--tasks=1", "--max-retries=0", "--output=out/a", "--", "sh", "-c", COUNTING, "-", "{checkpoint}", "{output}"
    )
    assert (result.status, each.files(), each.remote(f"{bucket}/logs/rankmedic/checkpoints")) == (0, {"a": b"3\n"}, {})


def test_it_is_stored_while_the_command_runs_since_its_node_may_be_lost(each, bucket):
    script = '[ ! -e "$1/done" ] || exec cp "$1/done" "$2"; echo early > "$1/done"; sleep 2; kill -9 $PPID $$'
    each.logs = f"{bucket}/logs"
    words = "--tasks=1", "--checkpoint-every=0.2", "--output=out/a", "--", "sh", "-c", script, "-"
    assert (each(*words, "{checkpoint}", "{output}").status, each.files()) == (0, {"a": b"early\n"})


@pytest.mark.parametrize(
    ("change", "options", "output", "alerts"),
    [
        ({}, [], b"aaa", {}),
        ({"in/a": b"bb"}, [], b"bb", {}),
        ({}, ["--redo=all"], b"a", {}),
        ({"work.sh": f"{RESUMING} # mended".encode()}, [], b"aaa", {"setup_changed": False}),
    ],
)
def test_it_outlives_a_failed_night_unless_the_input_has_changed(each, player, change, options, output, alerts):
    def run(*more):
        return player("each", "logs", "--json", *more, *WORDS, cwd=each.home)

    each.add("work.sh", RESUMING.encode()).add("in/a", b"a")
    assert (run().status, run().status) == (1, 1)
    for name, data in {**change, "cured": b""}.items():
        each.add(name, data)
    result = run(*options)
    assert (each.files(), {k: v for k, v in result.alerts.items() if not k.startswith("input_")}) == (
        {"a": output},
        alerts,
    )


def test_a_retry_of_a_batch_leaves_out_what_is_committed(each):
    faults = "case ${1##*/}$ATTEMPT in b1) kill -9 $$;; d*) [ -e cured ] || exec no-tool;; esac"
    script = f'echo "$1" >> ran; {faults}; cp "$1" "$2"'
    words = "--inputs=in/*", "--output=out/{name}", "--batch=4", "--", "sh", "-c", script, "-", "{input}", "{output}"
    assert (each.add("in/a").add("in/b").add("in/c").add("in/d")(*words).status, ran(each)) == (1, [*"abbcdd"])
    (each.home / "out/a").unlink()
    result = each.add("cured").add("in/c", b"new")(*words)
    assert (result.stage["verified"], result.stage["files"]["written"], ran(each)) == (True, 4, [*"acd"])
    assert (each.files()["c"], each.files("logs/rankmedic/checkpoints")) == (b"new", {})


def test_a_checkpoint_is_not_used_by_a_command_with_other_arguments(each):
    script = 'echo "$3" >> "$1/seen"; [ "$3" = new ] || exec no-such-tool; cp "$1/seen" "$2"'
    words = "--tasks=1", "--output=out/a", "--", "sh", "-c", script, "-", "{checkpoint}", "{output}"
    assert each(*words, "old").status == 1
    assert (each(*words, "new").status, each.files()) == (0, {"a": b"new\n"})
