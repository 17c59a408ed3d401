"""The parts of the command workload."""

import pytest

from rankmedic.errors import PipelineError
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import fill
from rankmedic.workloads.command.lists import lines_of, read_text
from rankmedic.workloads.command.sbatch import parse_array, read_array
from rankmedic.workloads.command.workload import CommandWorkload


@pytest.mark.parametrize(
    ("word", "filled"),
    [
        ("--in={input}", "--in={rank}"),
        ("{{input}}", "{input}"),
        ("{{{rank}}}", "{3}"),
        ("{print $1}", "{print $1}"),
        ("${HOME} ${file}", "${HOME} ${file}"),
        ('{"a": {"b": {rank}}}', '{"a": {"b": 3}}'),
    ],
)
def test_fields(word, filled):
    assert fill(word, {"input": "{rank}", "rank": "3"}) == filled


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("no-such-program", {"tasks": 1}, "not on the PATH"),
        (["cat {input} > copy"], {"inputs": "in/*"}, "No shell is used"),
        ("cat {inptu}", {"inputs": "in/*"}, "{inptu} is not a field"),
        ("cat {input}", {"tasks": 2}, "needs --inputs"),
        ("cat {input}", {"inputs": "none/*"}, "there is no input"),
        ("cp {input} {output}", {"inputs": "in/*"}, "need --output"),
        ("cat {input}", {"inputs": "in/*", "output": "out/{name}"}, "either {output}"),
        ("cp {input} {output}", {"inputs": "in/*", "output": "out/{stem}"}, "a.csv and a.txt would both write"),
        ("touch {output}", {"tasks": 2, "output": "out"}, "Put {rank} into --output"),
        ("cp {input} {output}", {"inputs": "in/*", "output": "in/{name}"}, "would replace the input"),
        ("cp {input} {output}", {"inputs": ["../x"], "output": "out/{input}"}, "outside"),
        ("gzip -k", {"inputs": "in/*"}, "uses no field of its input"),
        ("gzip -c {/.}", {"inputs": "in/*"}, "Write {stem} in place of {/.}"),
        ("sh -c 'echo $RANK' {input}", {"inputs": "in/*"}, "Use RANKMEDIC_RANK"),
        ("cp {input} {output}", {"inputs": "in/*", "output": ["a/{name}", "b/{name}"]}, "a name of their own"),
        ("cp {input} {output.a}", {"inputs": "in/*", "output": {"a": "a/{name}", "b": "b/{name}"}}, "write {output.b}"),
        ("echo {slot}", {"tasks": 1, "engine": "ray"}, "for the local engine"),
        ("true", {"tasks": 1, "ok_exit": "0-1"}, "from 0 to 255"),
        ("true", {"tasks": 0}, "above 0"),
        ("true", {}, "give one of"),
        ("true", {"tasks": 1, "partition": "main"}, "means nothing to the local engine"),
        ("true", {"tasks": 2_000_000}, "at most 1,000,000"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(each, monkeypatch, command, options, words):
    monkeypatch.chdir(each.add("in/a.txt").add("in/a.csv").home)
    with pytest.raises(PipelineError) as refusal:
        CommandWorkload.of(CommandDefinition(command, logging_dir="logs", **options))
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "data", [b"a b\nc", b"\xef\xbb\xbfa b\r\nc\r\n", b"\n a b \n\n\nc\n", b"a b\0c\0", b"a b\rc\r"]
)
def test_a_list_as_it_is_really_saved(each, data):
    assert lines_of(read_text(str(each.add("list", data).home / "list"))) == ["a b", "c"]


def test_a_list_in_utf_16_is_named(each):
    with pytest.raises(PipelineError, match="UTF-16"):
        read_text(str(each.add("list", "a\nb\n".encode("utf-16")).home / "list"))


def test_arrays():
    assert parse_array("0-15:4,20,1%2") == ([0, 1, 4, 8, 12, 20], 2)
    for text in ("5-1", "1-4:0", "1%x", "", "0-999999999"):
        with pytest.raises(PipelineError):
            parse_array(text)


def test_sbatch_lines_count_until_the_first_command(each):
    lines = ["#!/usr/bin/env bash", "#SBATCH --mem 4G -c2 --exclusive", "##SBATCH -p old", "", "#SBATCH --array=1-2"]
    each.add("job.sh", "\n".join([*lines, "date", "#SBATCH -p late"]).encode())
    script = read_array(str(each.home / "job.sh"), {"out": "%x-%3a.txt"})
    assert script.options == {
        **{"job-name": "job.sh", "mem": "4G", "cpus-per-task": "2", "exclusive": ""},
        **{"array": "1-2", "output": "%x-%3a.txt"},
    }
    assert script.file("error", "9", 2, "10", "node").endswith("/job.sh-002.txt")
    assert script.interpreter == ("/usr/bin/env", "bash")
