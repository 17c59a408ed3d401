"""Input that is not simply new: reference data, renamed files, and a folder that every night fills."""

import json
import os

import pytest

import rankmedic as library
from tests.support.script import Script

pytestmark = pytest.mark.system

MONDAY, TUESDAY, WEDNESDAY = "2026-01-05", "2026-01-06", "2026-01-07"


class Nights(Script):
    def add(self, name, *texts):
        lines = (json.dumps({"id": text, "text": text}) + "\n" for text in texts)
        self.fs.pipe_file(self.url(name), "".join(lines).encode())
        return self

    def script(self, body):
        return self.write(f"DAY = sys.argv[1]\n{body}")

    def night(self, date, *options):
        return self.as_main(f"--only-new={self.url('state')}", f"--scheduled-date={date}", *options, "--", date)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


BLOCKLIST = """
if __name__ == "__main__":
    prepared = JsonlWriter(f"{ROOT}/work/{DAY}", compression=None)
    stage(JsonlReader(f"{ROOT}/ref"), prepared, logs=f"logs/{DAY}/ref", tasks=1, workers=1).run()
    blocked = {json.loads(line)["text"] for file in Path(ROOT, "work", DAY).glob("*") for line in file.open()}
    keep = LambdaFilter(lambda document: document.text not in blocked)
    steps = JsonlReader(f"{ROOT}/raw"), keep, JsonlWriter(f"{ROOT}/out/{DAY}")
    stage(*steps, logs=f"logs/{DAY}/main", tasks=1, workers=1).run()
"""


def test_reference_data_that_the_first_night_took_is_reported_and_can_be_read_by_every_night(nights):
    nights.script(BLOCKLIST).add("ref/list.jsonl", "spam").add("raw/1.jsonl", "a", "spam")
    assert nights.night(MONDAY).alerts == {}
    include = f"--include={nights.url('ref')}"
    assert include in nights.add("raw/2.jsonl", "b", "spam").night(TUESDAY).alert_text
    assert nights.night(TUESDAY, include, "--redo=all").alerts == {}
    nights.add("ref/more.jsonl", "junk").add("raw/3.jsonl", "c", "spam", "junk")
    assert nights.night(WEDNESDAY, include).alerts == {}
    assert nights.ids() == ["a", "b", "c"]


@pytest.mark.parametrize("glob", ["ref/*.jsonl", "ref/**.jsonl", "r?f"])
def test_reference_data_may_be_named_by_a_glob(nights, glob):
    include = f"--include={nights.url(glob)}"
    nights.script(BLOCKLIST).add("ref/list.jsonl", "spam").add("raw/1.jsonl", "a", "spam").night(MONDAY, include)
    nights.add("ref/more.jsonl", "junk").add("raw/2.jsonl", "b", "spam", "junk")
    assert (nights.night(TUESDAY, include).alerts, nights.ids()) == ({}, ["a", "b"])


TWO_STREAMS = """
if __name__ == "__main__":
    for name in ("news", "blogs"):
        steps = JsonlReader(f"{ROOT}/{name}"), JsonlWriter(f"{ROOT}/out/{DAY}/{name}")
        stage(*steps, logs=f"logs/{DAY}/{name}", tasks=1, workers=1).run()
"""


def test_one_of_two_streams_may_have_nothing_new(nights):
    nights.script(TWO_STREAMS).add("news/1.jsonl", "a").add("blogs/1.jsonl", "b").night(MONDAY)
    assert nights.add("blogs/2.jsonl", "c").night(TUESDAY).alerts == {}
    assert nights.ids() == ["a", "b", "c"]


SHARED_MIDDLE = """
if __name__ == "__main__":
    writer = JsonlWriter(f"{ROOT}/clean", output_filename=DAY + "_${rank}.jsonl")
    first = stage(JsonlReader(f"{ROOT}/raw"), writer, logs=f"logs/{DAY}/1", tasks=1, workers=1)
    steps = JsonlReader(f"{ROOT}/clean"), JsonlWriter(f"{ROOT}/out/{DAY}")
    stage(*steps, logs=f"logs/{DAY}/2", tasks=1, workers=1, depends=first).run()
"""


def test_a_stage_that_reads_what_earlier_nights_wrote_is_reported(nights):
    assert nights.script(SHARED_MIDDLE).add("raw/1.jsonl", "a").night(MONDAY).alerts == {}
    assert nights.add("raw/2.jsonl", "b").night(TUESDAY).alerts == {"input_repeated": False}
    nights.script(SHARED_MIDDLE.replace("/clean", "/clean/{DAY}"))
    assert nights.night(TUESDAY, "--redo=all").alerts == {}
    assert nights.ids() == ["a", "b"]


COPY = """
if __name__ == "__main__":
    stage(JsonlReader(f"{ROOT}/raw"), JsonlWriter(f"{ROOT}/out/{DAY}"), logs=f"logs/{DAY}", tasks=1, workers=1).run()
"""


def test_claimed_files_beyond_a_readers_limit_are_reported(nights):
    nights.script(COPY.replace('raw"', 'raw", limit=1')).add("raw/1.jsonl", "a").add("raw/2.jsonl", "b")
    assert "2.jsonl" in nights.night(MONDAY).alert_text
    assert nights.script(COPY).night(MONDAY, "--redo=all").alerts == {}
    assert nights.ids() == ["a", "b"]


@pytest.mark.parametrize("how", ["renamed", "renamed on S3", "moved folder", "link"])
def test_a_file_that_is_taken_again_by_another_path_is_reported(tmp_path, bucket, how):
    nights = Nights(tmp_path, bucket if how == "renamed on S3" else None)
    nights.script(COPY).add("raw/old.jsonl", "a").night(MONDAY)
    name, folder = ("new.jsonl", "raw") if how.startswith("renamed") else ("old.jsonl", "current")
    if how == "link":
        os.symlink(nights.url("raw"), nights.url("current"))
    elif how == "moved folder":
        os.rename(nights.url("raw"), nights.url("current"))
    else:
        nights.fs.mv(nights.url("raw/old.jsonl"), nights.url("raw/new.jsonl"))
    nights.script(COPY.replace("/raw", f"/{folder}")).add(f"{folder}/more.jsonl", "b")
    assert f"`--redo all --drop-input={name}`" in nights.night(TUESDAY).alert_text
    assert nights.night(TUESDAY, "--redo=all", f"--drop-input={name}").alerts == {}
    assert nights.ids() == ["a", "b"]
    assert len(library.manifest(nights.url("state"))) == 2


def test_a_rotated_file_is_reported_and_may_be_the_only_input_that_is_dropped(nights):
    nights.script(COPY).add("raw/current.jsonl", "a").night(MONDAY)
    os.rename(nights.url("raw/current.jsonl"), nights.url("raw/monday.jsonl"))
    nights.add("raw/current.jsonl", "later")
    assert nights.night(TUESDAY, "--rewritten=ignore").alerts == {"input_repeated": False}
    assert nights.night(TUESDAY, "--rewritten=ignore", "--redo=all", "--drop-input=monday.jsonl").alerts == {}
    assert nights.ids() == ["a"]


def test_two_files_with_the_same_bytes_are_both_input(tmp_path, bucket):
    nights = Nights(tmp_path, bucket)
    nights.script(COPY).add("raw/1.jsonl", "a").night(MONDAY)
    assert nights.add("raw/2.jsonl", "a").night(TUESDAY).alerts == {}
    assert nights.ids() == ["a", "a"]


def test_a_commands_renamed_input_is_reported_until_its_old_output_is_withdrawn(each):
    def copy(*options):
        return each("--inputs=in/*", "--output=out/{name}", *options, "--", "cp", "{input}", "{output}")

    each.add("in/a").add("in/old").add("in/archived")
    assert copy().status == 0
    (each.home / "in/old").rename(each.home / "in/new")
    (each.home / "in/archived").unlink()
    for _ in range(2):
        assert "renamed: old to new." in copy().alert_text
    assert copy("--drop-input=old").alerts == {}
    assert set(each.files()) == {"a", "new", "archived"}


def test_a_row_that_was_allowed_to_fail_runs_again_when_its_file_is_repaired(each):
    each.add("in/a", b"bad\n").add("in/b", b"good\n").add("rows.csv", b"sample,reads\na,in/a\nb,in/b\n")
    each.add("w.sh", b'! grep -q bad "$1" || { echo "ValueError: bad" >&2; exit 2; }; cp "$1" "$2"')
    options = "--inputs-table=rows.csv", "--output=out/{sample}", "--allow-failures=1"
    words = *options, "--", "sh", "w.sh", "{reads}", "{output}"
    assert each(*words).alerts == {"inputs_failed": False}
    each.add("in/a", b"repaired\n")
    assert each(*words).alerts == {}
    assert each.files() == {"a": b"repaired\n", "b": b"good\n"}


RESUMES = b"""
echo $MODEL >> "$2/lines"
[ "$(basename $1)" = a ] || [ ! -e broken ] || { echo "ValueError: too long" >&2; exit 2; }
cp "$2/lines" "$3"
"""


@pytest.mark.parametrize(
    ("variable", "lines", "alerts"),
    [("MODEL=large-model-2", b"large-model-2\n", {"setup_changed": False}), ("API_TOKEN=s3cret-two-0123", None, {})],
)
def test_another_value_of_a_variable_is_another_setup_unless_it_is_a_secret(each, variable, lines, alerts):
    def run(*more):
        options = "--inputs=in/*", "--output=out/{name}", "--env=MODEL=large-model-1", "--env=API_TOKEN=s3cret-one-0123"
        return each(*options, *more, "--", "sh", "w.sh", "{input}", "{checkpoint}", "{output}")

    each.add("w.sh", RESUMES).add("in/a").add("in/b").add("broken")
    assert run().status == 1
    (each.home / "broken").unlink()
    assert run(f"--env={variable}").alerts == alerts
    assert each.files()["b"] == (lines or b"large-model-1\n" * 2)
    assert b"large-model" not in b"".join(each.files("logs").values())


@pytest.mark.parametrize(("exported", "alerts"), [({}, {"setup_changed": False}), ({"MODEL": "large"}, {})])
def test_a_variable_that_a_resumed_run_is_not_given_again_is_still_compared(each, exported, alerts):
    def run(*more):
        words = "sh", "w.sh", "{input}", "{checkpoint}", "{output}"
        return each("--inputs=in/*", "--output=out/{name}", *more, "--", *words)

    each.add("w.sh", RESUMES).add("in/a").add("in/b").add("broken")
    assert run("--env=MODEL=large").status == 1
    (each.home / "broken").unlink()
    each.env |= exported
    assert run().alerts == alerts
