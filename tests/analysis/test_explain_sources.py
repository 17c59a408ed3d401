"""The command, on each kind of file."""

import gzip
import json
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankmedic.analysis.explain import sheet, sources, spelling
from rankmedic.analysis.explain.database import open_database
from rankmedic.analysis.explain.json_table import json_records
from rankmedic.analysis.explain.slurm import expand_nodes
from rankmedic.cli import main
from rankmedic.errors import RankmedicError
from tests.support.night import Finished, rankmedic

FAILED = ("--failed", "status=failed")
SMALL_MEMORY = [{"property": "memory", "op": "<", "value": 4096.5}]


@pytest.fixture
def explain(tmp_path, capsys):
    def run(content, *arguments, name="jobs.txt"):
        path = content
        if isinstance(content, str | bytes):
            (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["explain", str(path), *map(str, arguments)])
        return Finished(status, *capsys.readouterr())

    return run


def jobs():
    """Of twelve hosts, the three with little memory fail nine jobs in ten."""
    for job in range(120):
        host = job % 12
        failed = job >= 12 if host < 3 else job in (5, 55)
        memory = (1024.5, 1536.5, 2048.5, 4096.5, 8192.5)[min(host, 3 + host % 2)]
        yield {"host": f"nœud{host}", "memory": memory, "status": "failed" if failed else "ok"}


def table(separator=",", number=str, cell=str):
    rows = [("host", "memory", "status"), *((j["host"], number(j["memory"]), j["status"]) for j in jobs())]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def best(result):
    finding = result.json["findings"][0]
    return finding["conditions"], finding["failed"], finding["total"]


SPELLINGS = {
    "plain": table(),
    "tabs, CRLF and a BOM": "\ufeff" + table("\t").replace("\n", "\r\n"),
    "old Mac lines": table().replace("\n", "\r"),
    "semicolons and decimal commas": table(";", lambda n: f"{n:_}".replace(".", ",").replace("_", ".")),
    "quotes and thousands": table(number="{:,}".format, cell='"{}"'.format),
    "a title and empty rows": "Status\nExported on 1 March, 2026\n\n" + table().replace("ok\n", "ok\n,,\n\n"),
    "capitals and padding": table(", ").replace("status", " STATUS ").replace("failed", "Failed "),
    "a unit": table(number="{} mb".format),
    "a spreadsheet's error": table().replace("8192.5", "#DIV/0!", 1),
    "a repeated header": table().replace("ok\n", "ok\nhost,memory,status\n", 1),
    "aligned quotes": table(",   ", cell='"{}"'.format),
    "separators after the last field": table().replace("ok\n", "ok,, \n"),
    "quotes that are part of a value": table("\t").replace("nœud3", '"a b" --fast'),
    "quotes behind backslashes": table(cell='"{}"'.format).replace("nœud3", r"a \"b\" c"),
    "a value of two lines": table().replace("nœud3", '"a,\nb"'),
    "two files in one": table().replace("ok\n", "ok\n\ufeffhost,memory,status\n", 1),
    "two JSON lists": json.dumps(list(jobs())[:50], indent=2) + json.dumps(list(jobs())[50:], indent=2),
    "a comma after the last record": json.dumps(list(jobs()))[:-1] + ",\n]",
    "half a surrogate pair": json.dumps(list(jobs())).replace(r"\u0153", r"\ud83d"),
    "JSON Lines": "".join(json.dumps(job) + "\n\n" for job in jobs()),
    "a JSON list": json.dumps(list(jobs()), indent=2),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_a_table_gives_one_result(explain, text):
    result = explain(text, *FAILED, "--json")
    assert best(result) == (SMALL_MEMORY, 27, 30)
    assert (result.status, result.json["failed"], result.json["total"]) == (0, 29, 120)


def test_compressed_piped_and_otherwise_encoded_tables(explain, tmp_path):
    assert best(explain(gzip.compress(table().encode()), *FAILED, "--json", name="a.csv.gz"))[0] == SMALL_MEMORY
    assert best(explain(table().encode("cp1252"), *FAILED, "--json", "--encoding", "cp1252"))[0] == SMALL_MEMORY
    excel = table("\t").replace("\n", "\r\n").encode("utf-16")
    assert best(explain(excel, *FAILED, "--json", "--encoding", "utf-16"))[0] == SMALL_MEMORY
    (tmp_path / "in.csv").write_text(table())
    with (tmp_path / "in.csv").open() as file:
        assert best(rankmedic("explain", "-", *FAILED, "--json", stdin=file))[0] == SMALL_MEMORY


def test_the_text_gives_the_counts_and_the_caveat(explain):
    out = explain(table(), *FAILED).out
    assert out.startswith("29 of 120 jobs failed.\n")
    assert "1. memory < 4096.5: 27 of 30 failed, against 2% elsewhere (2 of 90)\n   These jobs ran on 3 hosts." in out
    assert "association" in out


@pytest.mark.parametrize(
    ("values", "tests", "failed", "total"),
    [
        (["0", "1", "137", "0.0", ""], ["x!=0"], 2, 4),
        (["TRUE", "false", "yes", "0"], ["x=1"], 2, 4),
        (["ok", "oom", "lost", "running", ""], ["x=oom", "X == lost"], 2, 3),
        (["oom", "", ""], ["x=oom"], 1, 3),
        (["ok", "ok"], ["x=failed"], 0, 2),
    ],
)
def test_ways_to_say_what_failed(explain, values, tests, failed, total):
    text = "x,y\n" + "".join(f"{value},a\n" for value in values)
    result = explain(text, "--json", *(f"--failed={test}" for test in tests)).json
    assert (result["failed"], result["total"], result["findings"]) == (failed, total, [])


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", FAILED, "it is empty"),
        ("host,status\n", FAILED, "no rows"),
        (table(), (), "--failed COLUMN=VALUE; its columns are host, memory, status"),
        (table(), ("--failed", "status"), "takes COLUMN=VALUE"),
        (table(), ("--failed", "state=failed"), "'state', but its columns are host, memory, status"),
        (table(), ("--failed", "status=faild"), "no row has status=faild; that column holds ok, failed"),
        (table(), (*FAILED, "--ignore", "disk"), "--ignore: there is no column 'disk'"),
        (table(), (*FAILED, "--limit", "0"), "--limit"),
        (table(), (*FAILED, "--encoding", "klingon"), "no known text encoding"),
        (table().encode("utf-16"), FAILED, "--encoding"),
        (table() + "a,b,c,d\n", FAILED, "line 122 has more fields than the header's 3"),
        (table().replace("nœud3", '"nœud3', 1), FAILED, "line 5 opens a quote"),
        (table().replace("nœud3", '"', 2), FAILED, "the line above 'nœud4,4096.5,ok' opens a quote"),
        ('a,status\n"two\nlines",ok\n\n1,2,3\n', FAILED, "line 5 has more fields"),
        (table().encode("utf-16-le"), FAILED, "--encoding"),
        (table() + "x" * (17 << 20), FAILED, "line 122 is longer than 16 MB"),
        (json.dumps({"status": "x" * (40 << 20)}), FAILED, "larger than 16 MB"),
        ("".join(f'{{"status": "ok", "c{n}": 1}}\n' for n in range(1001)), FAILED, "more than 1,000 columns"),
        ("size;status\n1.024;ok\n512;failed\n", FAILED, "1.024 may be a fraction"),
        ('{"status": "ok"}\n{"status": oops}\n{"status": "ok"}\n', FAILED, "not valid JSON, near line 2"),
        ('{"status": "ok"}\n7\n', FAILED, "record 2 is no JSON object"),
        ('[{"status": "failed"},\n', FAILED, "cut short"),
        ('{"jobs": [{"status": "ok"}]}', FAILED, "jq .jobs"),
        ('{"a":' * 100_000 + "1" + "}" * 100_000, FAILED, "nested too deeply"),
        ("[]", (), "no jobs"),
        ("JobID   State\n------ ------\n1 FAILED\n", (), "--parsable2"),
        (",".join(f"c{n}" for n in range(1001)) + ",status\n", FAILED, "more than 1,000 columns"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_in_one_line(explain, content, arguments, cause):
    assert cause in explain(content, *arguments).refusal()


def test_a_missing_a_damaged_and_an_overlong_file_are_refused(explain, tmp_path, monkeypatch):
    assert "does not exist" in explain(tmp_path / "absent.csv").refusal()
    assert "cannot read" in explain(gzip.compress(table().encode())[:-20], *FAILED, name="a.csv.gz").refusal()
    monkeypatch.setattr(sheet, "MAX_ROWS", 100)
    for text in (table(), SPELLINGS["JSON Lines"]):
        assert "more than 100 rows" in explain(text, *FAILED).refusal()
    monkeypatch.setattr(sources, "MAX_BYTES", 1000)
    assert "is larger than" in explain(gzip.compress(table().encode()), *FAILED, name="a.csv.gz").refusal()


def test_dates_are_read_unless_day_and_month_are_in_doubt(explain):
    def days(last):
        rows = (f"{day:02d}/03/2026 1:00 PM,{'failed' if day > 8 else 'ok'}\n" for day in range(1, last + 1))
        return explain("started,status\n" + "".join(rows) * 3, *FAILED, "--json")

    assert best(days(20))[0] == [{"property": "started", "op": ">=", "value": "2026-03-09T00:00:00"}]
    assert "either number may be the month" in days(12).json["notes"][0]


@pytest.mark.parametrize("as_json", [[], ["--json"]])
@pytest.mark.parametrize(
    ("column", "value", "secret"),
    [("input", "https://u:hunter2hunter2@h/\x1b[2J[bold]x", "hunter2"), ("db_password", "letmein", "letmein")],
)
def test_values_are_redacted_and_shown_as_text(explain, column, value, secret, as_json):
    rows = [{column: value if n < 20 else f"v{n % 3}", "status": "failed" if n < 22 else "ok"} for n in range(60)]
    out = explain("\n".join(map(json.dumps, rows)), *FAILED, *as_json).out
    assert "[redacted]" in out
    assert not any(text in out for text in (secret, "\x1b", "u001b"))
    assert ("[bold]" in out) == ("[bold]" in value)


TEXTS = st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=4)


@settings(deadline=None, max_examples=40)
@given(st.lists(st.dictionaries(TEXTS, TEXTS, min_size=1), min_size=1), st.sampled_from([None, 1]))
def test_json_keeps_any_name_and_value(records, indent):
    blank = {name: "" for record in records for name in record}
    assert list(json_records([json.dumps(records, indent=indent)])) == [blank | record for record in records]


def test_json_gives_nested_columns_and_keeps_versions_as_written():
    text = '{"python": 3.10, "machine": {"os": {"name": "a"}, "gpu": true}, "tags": {}}\n{"machine": "none"}\n{}'
    first, second, third = json_records([text])
    assert first == {"python": "3.10", "machine.os.name": "a", "machine.gpu": "true", "machine": ""}
    assert (second["machine"], set(third.values())) == ("none", {""})


@pytest.mark.parametrize("query", ["FROM read_csv('{other}')", "LOAD httpfs"])
def test_the_database_reaches_only_its_copy_of_the_table_and_removes_it(tmp_path, query):
    (other := tmp_path / "other.csv").write_text(table())
    with open_database(["a"]) as (database, path):
        assert database.execute("SELECT content FROM read_text(?)", [str(path)]).fetchall() == [("a",)]
        for setting in ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"):
            assert database.execute("SELECT current_setting(?)", [setting]).fetchall() == [(False,)]
    assert not path.parent.exists()
    with pytest.raises(RankmedicError, match="Permission Error"), open_database(["a"]) as (database, _):
        database.execute(query.format(other=other))


def test_duckdb_is_imported_only_for_a_table(data):
    code = "import sys, rankmedic.cli as c; c.main(sys.argv[1:]); print('duckdb' in sys.modules)"
    for source, imported in (("htcondor/five/events.log", "False"), ("explain/condor_history.json", "True")):
        done = subprocess.run([sys.executable, "-c", code, "explain", data / source], capture_output=True, text=True)
        assert done.stdout.split()[-1] == imported


@pytest.mark.parametrize(
    ("text", "value"),
    [("1-02:03:04", 93784), ("02:03:04", 7384), ("03:04.5", 184.5), ("90 min", 5400), ("2 days, 0:00:01", 172801)],
)
def test_durations(text, value):
    assert spelling.seconds(text) == value


def test_node_lists():
    assert expand_nodes("gpu[08-10,12],r[1-2]n[1,3],login") == [
        *("gpu08", "gpu09", "gpu10", "gpu12", "r1n1", "r1n3", "r2n1", "r2n3", "login")
    ]
    assert expand_nodes("None assigned") == expand_nodes("n[1-999999999]") == []


def sacct(rows):
    text = "JobID|JobName|NodeList|NCPUS|ReqMem|Timelimit|Elapsed|MaxRSS|State|ExitCode\n"
    for job, nodes, memory, state in rows:
        elapsed, code = ("1-00:10:00", "0:0") if state == "COMPLETED" else ("00:00:03", "1:0")
        text += f'{job}|"dedup|{nodes}|2|{memory}|2-00:00:00|{elapsed}||{state}|{code}\n'
        text += f"{job}.batch|batch|{nodes}|2|||{elapsed}|5124K|{state}|{code}\n"
        text += f"{job}.0|python|{nodes}|2|||{elapsed}||FAILED|\n"
    return text


def test_sacct_counts_jobs_and_not_steps_and_reads_every_spelling_of_memory(explain):
    small, large = ["2000M", "1000Mc", "2000Mn"], ["4G", "4Gn", "2Gc"]
    rows = [(f"7_{n}", f"n{n % 7}", small[n % 3], "OUT_OF_MEMORY") for n in range(12)]
    rows += [(f"8_{n}", f"n{n % 7}", large[n % 3], "COMPLETED" if n else "TIMEOUT") for n in range(40)]
    rows += [("9", "n1", "4G", "CANCELLED by 0"), ("10_[3-9%2]", "None assigned", "4G", "PENDING")]
    result = explain(sacct(rows) + "11|a|b|n1|2|4G|UNLIMITED|00:00:01||FAILED|1:0\n", "--json")
    assert best(result) == ([{"property": "ReqMem", "op": "<", "value": 4096}], 12, 12)
    assert (result.json["failed"], result.json["total"]) == (13, 52)
    assert result.json["findings"][0]["kinds"] == {"OUT_OF_MEMORY": 12}
    assert "1 CANCELLED, 1 PENDING" in result.json["notes"][0]
    assert "1 row with a |" in result.json["notes"][1]


def test_sacct_takes_the_users_word_on_what_failed_and_may_have_no_ended_job(explain):
    text = sacct([(1, "n1", "4G", "CANCELLED by 7"), (2, "n1", "4G", "COMPLETED")])
    result = explain(text, "--json", "--failed", "State=cancelled").json
    assert (result["failed"], result["total"]) == (1, 2)
    assert "No job has failed or succeeded" in explain(sacct([(1, "n1", "4G", "RUNNING")])).out


def test_sacct_finds_the_node_that_jobs_of_several_nodes_share(explain):
    pairs = [(a, b) for a in range(12) for b in range(a)]
    rows = [
        (n, f"n[{a:02d},{b:02d}]", "4G", "FAILED" if 7 in (a, b) else "COMPLETED") for n, (a, b) in enumerate(pairs)
    ]
    assert best(explain(sacct(rows), "--json")) == ([{"property": "NodeList", "op": "==", "value": "n07"}], 11, 11)


def test_sacct_with_duplicates_gives_retries(explain):
    rows = [(n, "bad", "4G", "NODE_FAIL") for n in range(8)] + [(n, f"n{n % 3}", "4G", "COMPLETED") for n in range(30)]
    result = explain(sacct(rows), "--json").json
    assert result["black_holes"] == [{"host": "bad", "failed": 8, "total": 8, "seconds": 3, "usual_seconds": 87000}]
    assert (result["total"], result["blamed_hosts"][0]["recovered_elsewhere"]) == (30, 8)


def accounting(fields, separator="|", steps=False):
    """Jobs with little memory fail early, and so do a few others. What failed used little energy."""
    rows = []
    for n in range(200):
        failed = n < 30 or n % 10 == 0
        used = n % 40 if failed else 30 + n
        job = {"JobName": "dedup", "Partition": "cpu", "ReqMem": "2000M" if n < 30 else "4000M", "NCPUS": 2}
        job |= {"State": "FAILED" if failed else "COMPLETED", "ExitCode": f"{int(failed)}:0", "job_id": n}
        job |= dict.fromkeys(("ConsumedEnergyRaw", "CPUTimeRAW", "AveDiskRead", "TotalCPU"), used * 10)
        rows += [job, job | {"JobName": "batch", "Partition": ""}][: 1 + steps]
    lines = [fields, *([row.get(field, "x") for field in fields] for row in rows)]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


USAGE = ["ConsumedEnergyRaw", "CPUTimeRAW", "AveDiskRead"]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (accounting([*USAGE, "TotalCPU", "ReqMem", "NCPUS", "State"]), ()),
        (accounting([*USAGE, "TotalCPU", "ReqMem", "State"], ","), ("--failed", "State!=COMPLETED")),
        (accounting([*USAGE, "Partition", "ReqMem", "State"], ";", steps=True).lower(), ()),
        (accounting([*USAGE, "JobName", "ReqMem", "State"], steps=True), ()),
        (accounting([*USAGE, "TotalCPU", "ReqMem", "ExitCode"]), ("--failed", "ExitCode!=0:0")),
        (accounting([*USAGE, "job_id", "team", "site", "ReqMem", "State"], ","), ("--failed", "State=FAILED")),
    ],
    ids=["bars", "commas", "steps by partition", "steps by name", "no state", "joined with other data"],
)
def test_what_slurm_measured_is_no_cause_whichever_columns_an_export_has(explain, text, arguments):
    result = explain(text, *arguments, "--json").json
    assert (result["failed"], result["total"]) == (47, 200)
    assert [name.lower() for name in result["properties"]] == ["reqmem"]
    assert {name.lower() for name, why in result["left_out"].items() if why == "outcome"} >= set(map(str.lower, USAGE))


def test_a_table_with_a_state_and_names_of_its_own_is_not_taken_for_sacct(explain):
    text = table().replace("status", "state").replace("ok", "COMPLETED").replace("memory", "max_length")
    assert "say which rows failed" in explain(text).refusal()
    assert explain(text, "--failed", "state=failed", "--json").json["properties"] == ["host", "max_length"]


def test_a_real_condor_history_and_queue(explain, data):
    result = explain(data / "explain/condor_history.json", "--json").json
    # The vacated job has a stale ExitSignal, and succeeded. Only the arguments differed before the jobs ran.
    assert (result["failed"], result["total"], result["properties"]) == (2, 4, ["Args"])
    assert explain(data / "explain/condor_q-held.json", "--json").json["failed"] == 1


@pytest.mark.parametrize("form", ["json", "long"])
def test_condor_history_names_the_machine_attribute(explain, data, form):
    _, killed, _, good = json.loads((data / "explain/condor_history.json").read_text())
    ads = [
        (killed if job["status"] == "failed" else good)
        | {"ProcId": n, "Args": "a", "LastRemoteHost": f"slot1_{n}@{job['host']}", "MachineAttrMemory0": job["memory"]}
        for n, job in enumerate(jobs())
    ]
    long = "\n".join("".join(f"{name} = {json.dumps(value)}\n" for name, value in ad.items()) for ad in ads)
    result = explain(json.dumps(ads, indent=2) if form == "json" else long, "--json")
    assert best(result) == ([{"property": "MachineAttrMemory0", "op": "<", "value": 4096.5}], 27, 30)
    assert result.json["properties"] == ["LastRemoteHost", "MachineAttrMemory0"]
    assert result.json["findings"][0]["kinds"] == {"signal 9": 27}


def test_an_event_log_names_the_black_hole(explain):
    text = ""
    for job in range(40):
        host, start = f"node{job % 4}", datetime(2026, 3, 1) + timedelta(minutes=job)
        code, end = (1, start + timedelta(seconds=2)) if host == "node2" else (0, start + timedelta(seconds=50))
        text += (
            f"000 (005.{job:03d}.000) {start} Job submitted from host: <10.0.0.1:9618>\n...\n"
            f"001 (005.{job:03d}.000) {start} Job executing on host: <10.0.1.{job % 4}:9618?alias={host}>\n"
            f"\tSlotName: slot1_1@{host}\n...\n"
            f"005 (005.{job:03d}.000) {end} Job terminated.\n\t(1) Normal termination (return value {code})\n...\n"
        )
    result = explain(text, "--json")
    assert best(result) == ([{"property": "host", "op": "==", "value": "node2"}], 10, 10)
    assert [hole["host"] for hole in result.json["black_holes"]] == ["node2"]
