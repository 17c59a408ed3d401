"""Lists and tables as people write them, and as spreadsheets save them."""

import subprocess

import pytest

from rankmedic.errors import PipelineError
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.workload import CommandWorkload
from tests.support.night import RANKMEDIC


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Return what each rank would echo, and the text of any alerts."""
    monkeypatch.chdir(tmp_path)

    def plan(text, *words, option="inputs_table", **options):
        (tmp_path / "sheet").write_bytes(text.encode())
        given = CommandDefinition(["echo", *words], logging_dir="logs", **{option: "sheet"}, **options)
        work = CommandWorkload.of(given)
        items_of = work.shares(lambda _: work.source.list_now(), set())
        lines = [line for rank in range(work.world_size) for line in work.commands(rank, items_of(rank))]
        plan.alerts = " ".join(alert.text for alert in work.alerts)
        return [line.removeprefix("echo ").replace(f"{tmp_path}/", "") for line in lines]

    return plan


@pytest.mark.parametrize(
    "text",
    [
        'sample,note\n007,"a, b"\n1e3,\n',
        "Run 12\n\nSAMPLE\tNote\t\r\n\t\t\r\n007\ta, b\t\r\n1e3\t\t\r\n",
        "sep=;\nsample;note\n007; a, b\n;\nsample;note\n1e3;",
        '[Header],\nDate,today\n[Data],\nsample,note\r007,"a, b"\r1e3,',
        '[Data],\nsample,note\n007,"a, b"\n1e3,\n,\n[Cloud_Data],\nsample,project\n007,study\n',
        '[Data],\nsample,note\n007,"a, b"\n[Header],\nDate,today\n[Data],\nsample,note\n1e3,\n',
        '\ufeff"sample",note\n007,"a, b"\n\ufeff"sample",note\n1e3,\n',
        '\ufeffsample,note\n007,"a, b"\ufeffsample,note\n1e3,',
        'Samples of the 5" plate,,\nsample,note,"Volume\n(ml)"\n007,"a, b",1\n1e3,,1\n',
    ],
)
def test_a_sheet_as_it_is_really_saved(planned, text):
    assert planned(text, "{sample}", "{note}") == ["007 'a, b'", "1e3 ''"]


@pytest.mark.parametrize("heading", ["Sample Name", "read-1", "16S", "%GC", "OD260/280", "Conc. (ng/ul)", "Größe"])
def test_a_heading_works_as_it_is_typed(planned, heading):
    field = f"{{{heading}}}"
    assert planned(f"id,{heading}\na,b\n", f"x={field}", output=f"out/{field}.txt", stdout=True) == ["x=b > out/b.txt"]


@pytest.mark.parametrize("heading", ["Name", "name", "INPUT", "stem", "rank", "Rank", "slot", "inputs", "Output"])
def test_a_column_that_is_named_like_a_built_in_field_gives_its_cells(planned, heading):
    assert planned(f"id,{heading}\na,b.c\n", f"{{{heading}}}") == ["b.c"]


def test_headings_that_differ_only_in_a_sign(planned):
    assert planned("id,CD4+,CD4-\na,1,2\n", "{CD4-}", "{CD4+}") == ["2 1"]


def test_other_programs_keep_their_braces(planned):
    words = "{print $1}", "{.id}", "{a,b}", "${HOME}", "{{id}}", "{id}"
    assert planned("id,n\na,1\n", *words) == ["'{print $1}' '{.id}' '{a,b}' '${HOME}' '{id}' a"]


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ("name,note\na,b", "{sample}", "no column sample. Its columns are name, note"),
        ("Sample Name,note\na,b", "{Sample Nmae}", "no column Sample Nmae"),
        ("sample,note\na,b,c", "{sample}", "line 2: it has 3 cells"),
        ('sample,note\na,"b\nc,d', "{sample}", "Check its quotes"),
        ("sample,Sample,note\na,b,c", "{sample}", "two columns"),
        ("sample,output\na,b", "{sample}{output}", "own output or the column"),
        ("sample,note\na,b", "{note}${sample}", "a shell's variable or a column"),
        ("sample,reads\na,1\nb,2\nTotal,3\n", "{sample}", "line 4: it is a row of totals"),
        ("sample,file,reads\na,a.fq,1\nb,b.fq,2\n2 samples,,3\n", "{sample}", "line 4: it is a row of totals"),
        ("sample,reads\na,1\nSubtotal,1\nb,2\n", "{sample}", "line 3: it is a row of totals"),
        ("sample,reads\na,1\nTotal,1\nAverage,1\n", "{sample}", "line 4: it is a row of totals"),
        ("sample,file\na,a.fq\n,\nExported on Monday,\n", "{file}", "line 4: it has one cell"),
        ("sample,file\na,a.fq\n[blank],\nb,b.fq\n", "{sample}", "line 3: it has one cell"),
        ("sample,file\na,a.fq\nfile,sample\nb.fq,b\n", "{sample}", "line 3: it is the header"),
        ('sample\tsize\na\t"5 inch\nb\t3"\n', "{sample}", "line 3: a quote opens above it"),
        ("id,Conc (ng/ul)\na,1\n", "{id}{Conc (ng/ml)}", "no column Conc"),
        ("id,%GC\na,1\n", "{id}{GC%}", "no column GC%"),
        ("id,note\na,1\n", "{id}{Sample Name}", "no column Sample Name"),
    ],
)
def test_a_sheet_that_is_ambiguous_is_refused(planned, text, field, words):
    with pytest.raises(PipelineError, match=words):
        planned(text, field)


def test_a_last_row_that_only_resembles_totals_runs(planned):
    assert len(planned("sample,lane\na,1\nb,2\nTotal RNA,3\n", "{sample}")) == 3


@pytest.mark.parametrize(("option", "text"), [("inputs_from", "a\nb\na\n"), ("inputs_table", "input\na\nb\na\n")])
def test_a_repeat_is_named_and_runs_once_unless_its_rank_tells_it_apart(planned, option, text):
    assert planned(text, "{input}", option=option, output="{input}.txt", stdout=True) == ["a > a.txt", "b > b.txt"]
    assert "more than once: a. It runs once." in planned.alerts
    assert len(planned(text, "{input}", option=option, output="{rank}.txt", stdout=True)) == 3
    assert "more than once: a. Each copy runs" in planned.alerts


def test_the_lanes_of_one_sample_are_no_repeat(planned):
    assert (planned("sample,lane\na,1\na,2\n", "{sample}", "{lane}"), planned.alerts) == (["a 1", "a 2"], "")


@pytest.mark.parametrize("text", ["\ufeffa\n\ufeffb\n", "\ufeffa\ufeffb", "\ufeffa\0\ufeffb\0"])
def test_a_byte_order_mark_is_never_part_of_an_id(planned, text):
    assert planned(text, "{input}", option="inputs_from") == ["a", "b"]


@pytest.mark.parametrize("option", ["--inputs-from <(printf 'a\\nb')", "--inputs-table <(printf 'input\\na\\nb')"])
def test_a_list_may_come_from_a_pipe(each, option):
    line = f'"$@" each logs {option} --output "out/{{input}}" --stdout -- echo {{input}}'
    subprocess.run(["bash", "-c", line, "-", *RANKMEDIC], cwd=each.home, check=True, capture_output=True)
    assert each.files() == {"a": b"a\n", "b": b"b\n"}
