"""Logs as users have them: rotated, cut off, overlapping, compressed, and on other clocks."""

import gzip
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankmedic.analysis.condor import files, timelines
from rankmedic.analysis.condor.logs import Logs
from rankmedic.analysis.condor.summary import job_dict
from rankmedic.analysis.condor.table import is_condor_log
from rankmedic.errors import RankmedicError
from tests.analysis.test_condor import DATA, EXECUTING, GOOD_END, TRUTH, events, verdict

OLD, NEW, EVENTS = (
    (DATA / "detours" / name).read_text() for name in ("ShadowLog.20261225T195246", "ShadowLog", "events.log")
)
SHADOW = OLD + NEW
LOGS = {"shadow": SHADOW, "events": EVENTS}
few = settings(max_examples=25)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("condor")

    def load(*texts):
        for number, text in enumerate(texts):
            (folder / str(number)).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Logs([str(folder / str(number)) for number in range(len(texts))])

    return load


@pytest.fixture(scope="module")
def read(load):
    return lambda *texts: [job_dict(job) for job in load(*texts).jobs()]


def shifted(text, pattern, form, **delta):
    return re.sub(pattern, lambda found: f"{datetime.strptime(found[0], form) + timedelta(**delta):{form}}", text)


def shifted_events(**delta):
    return shifted(EVENTS, r"2026-12-25 \d\d:\d\d:\d\d", "%Y-%m-%d %H:%M:%S", **delta)


@pytest.mark.parametrize(
    "texts",
    [(NEW, OLD), (NEW + OLD,), (SHADOW, OLD, NEW), (SHADOW * 3,), (SHADOW, ""), (SHADOW.rstrip(),)],
    ids=["newest first", "cat newest first", "overlapping", "repeated", "with an empty one", "no last newline"],
)
def test_rotated_logs_read_as_one(read, texts):
    assert read(*texts) == read(SHADOW)


def test_both_kinds_of_log_in_one_stream(read):
    assert read(EVENTS + NEW + OLD) == read(SHADOW, EVENTS)


@pytest.mark.parametrize("name", LOGS)
def test_windows_line_ends_a_bom_and_undecodable_bytes(read, name):
    damaged = LOGS[name].replace("\n", "\r\n").encode().replace(b"noUDP", b"no\xff\xfe\0UDP")
    assert read(b"\xef\xbb\xbf" + damaged) == read(LOGS[name])


COPIES = {
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "narrow and zero-width spaces": lambda text: text.replace(" ", "\u202f\u200b"),
    "coloured lines": lambda text: re.sub(r"(?m)^.+$", "\x1b[32m\\g<0>\x1b[0m", text),
    "grep's colours": lambda text: re.sub(r"Job|failed|\d+", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", text),
    "a BOM on each line": lambda text: text.replace("\n", "\n\ufeff"),
}


@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("name", ["five/ShadowLog", "five/events.log", "detours/ShadowLog", "detours/events.log"])
def test_a_log_copied_from_a_terminal_or_a_web_page_reads_the_same(read, monkeypatch, name, copied):
    text = (DATA / name).read_text()
    expected = read(text)
    assert any("held" in job["states"] for job in expected) or "five" not in name
    monkeypatch.setattr(files, "PIECE", 4999)
    assert read(copied(text)) == expected
    assert is_condor_log(copied(text).encode())


@pytest.mark.parametrize("name", LOGS)
def test_the_size_of_the_pieces_does_not_matter(read, monkeypatch, name):
    expected = read(LOGS[name])
    monkeypatch.setattr(files, "PIECE", 1499)
    assert read(LOGS[name]) == expected


def test_an_endless_line_is_skipped(read, monkeypatch):
    monkeypatch.setattr(files, "PIECE", 5000)
    assert read(OLD + "x" * 50_000 + "\n" + NEW) == read(SHADOW)


@few
@given(st.data())
def test_a_rotation_may_fall_anywhere(read, data):
    for text, start in ((SHADOW, r"(?m)^\S+ \S+ \(\d"), (EVENTS, r"(?m)^\d")):
        cut = data.draw(st.sampled_from([found.start() for found in re.finditer(start, text)][30:]))
        assert read(text[cut:], text[:cut]) == read(text)


@few
@given(st.sampled_from(list(LOGS)), st.floats(0.05, 0.85))
def test_a_job_that_began_before_the_log_is_marked_and_not_misjudged(read, name, share):
    text = LOGS[name]
    whole = {job["id"]: job for job in read(text)}
    for job in read(text[int(share * len(text)) :]):
        assert job["outcome"] in (whole[job["id"]]["outcome"], "unfinished")
        assert len(job["errors"]) <= len(whole[job["id"]]["errors"])
        if not job["began_before_log"]:  # A ShadowLog cannot show that a job had runs before it.
            assert job["states"] == whole[job["id"]]["states"][-len(job["states"]) :]


@few
@given(st.sampled_from(list(LOGS)), st.floats(0.05, 1))
def test_a_log_that_is_still_being_written_invents_nothing(read, name, share):
    text = LOGS[name]
    whole = {job["id"]: job for job in read(text)}
    for job in read(text[: int(share * len(text))]):
        assert job["outcome"] in (whole[job["id"]]["outcome"], "unfinished")
        assert len(job["errors"]) <= len(whole[job["id"]]["errors"])


@few
@given(st.booleans(), st.booleans(), st.floats(0.05, 0.85))
def test_part_of_one_log_adds_no_error_to_the_whole_of_the_other(load, cut_shadow, keep_start, share):
    whole, other = (EVENTS, SHADOW) if cut_shadow else (SHADOW, EVENTS)
    cut = int(share * len(other))
    found = list(load(whole, other[:cut] if keep_start else other[cut:]).jobs())
    assert [job.id for job in found] == list(TRUTH["detours"])
    for job in found:
        outcome, *errors = TRUTH["detours"][job.id].split()
        assert job.outcome == outcome
        assert len(errors) - (job.id in ("11.0", "18.0")) <= len(job.errors) <= len(errors)


def test_a_cut_date_is_not_taken_for_another(read):
    text = SHADOW[SHADOW.index("12/25/26 19:52:36 (13.0)") :]
    assert read(text[1:]) == read(text[4:]) == read(text.partition("\n")[2])


def test_an_event_log_in_another_zone_is_lined_up(load, read):
    logs = load(SHADOW, shifted_events(hours=-5, minutes=-30))
    assert [job_dict(job) for job in logs.jobs()] == read(SHADOW, EVENTS)
    assert "5 h 30 min behind" in logs.warnings()[0]


def test_dates_without_a_year_borrow_one(read):
    dated = EVENTS.replace("2026-12-25 ", "2017-12-25 ")
    yearless, shadow = EVENTS.replace("2026-12-25 ", "12/25 "), SHADOW.replace("12/25/26", "12/25/17")
    assert read(yearless, shadow) == read(yearless, dated, shadow) == read(dated, shadow)


def test_dates_without_a_year_run_on_into_the_next(load):
    text = re.sub(r"(?<=\) )20\d\d-(\d\d)-(\d\d)", r"\1/\2", shifted_events(days=6, hours=4, minutes=7, seconds=20))
    cut = re.search(r"(?m)^\S+ \S+ 01/01", text).start()
    assert [verdict(job) for job in load(text[cut:], text[:cut]).jobs()] == [
        verdict(job) for job in load(EVENTS).jobs()
    ]


def test_the_end_of_summer_time(load):
    text = events(EXECUTING, "004 Job was evicted.", EXECUTING, GOOD_END, gap=10)
    text = text.replace("12:00:", "10:00:").replace("12:30:", "11:31:").replace("12:40:", "11:41:")
    assert [verdict(job) for job in load(text).jobs()] == ["succeeded evicted/unknown"]


@pytest.mark.parametrize("name", ["ShadowLog", "events.log"])
def test_jobs_of_two_queues_that_share_an_id_stay_apart(load, name):
    logs = load(LOGS["shadow" if name == "ShadowLog" else "events"], (DATA / "five" / name).read_text())
    assert [job.outcome for job in logs.jobs() if job.id == "1.0"] == ["succeeded"] * 2
    assert logs.warnings()[0].startswith("1 id stood for more than one job")


def test_a_job_that_flaps_keeps_its_first_and_last_entries(load, monkeypatch):
    monkeypatch.setattr(timelines, "MAX_ENTRIES", 40)
    logs = load(events(*[EXECUTING, "007 Shadow exception!\n\tAssertion ERROR"] * 500, EXECUTING, GOOD_END))
    (job,) = logs.jobs()
    assert job.outcome == "succeeded"
    assert {error.kind for error in job.errors} == {"shadow_error"}
    assert 10 <= len(job.errors) <= 20
    assert "errors are missing from the middle of 7.0" in logs.warnings()[0]


@few
@given(st.lists(st.sampled_from(SHADOW.splitlines(True) + EVENTS.splitlines(True)), min_size=20, max_size=200))
def test_lines_in_any_order_are_read(read, lines):
    for job in read(events(), "".join([NEW[:200], "\n", *lines])):
        assert job["states"]
        assert job["outcome"] != "failed" or any(error["fatal"] for error in job["errors"])


def test_compressed_logs_and_urls(read, tmp_path):
    (tmp_path / "Shadow[1].gz").write_bytes(gzip.compress(SHADOW.encode()))
    assert [job_dict(job) for job in Logs([f"file://{tmp_path}/Shadow[1].gz"]).jobs()] == read(SHADOW)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing", None, "does not exist"),
        (".", None, "is a folder"),
        ("empty", b"\n", "is empty"),
        ("SchedLog", b"12/25/26 17:08:34 (pid:7) Started shadow for job 1.0\n", "neither a ShadowLog nor"),
        ("log.xml", (DATA / "restart/xml.log").read_bytes(), "in XML or JSON"),
        ("history.json", b'[{"ClusterId": 1}]', "rankmedic explain"),
        ("utf16", NEW.encode("utf-16"), "not UTF-8"),
        ("cut.gz", gzip.compress(NEW.encode())[:500], "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_log_is_refused_by_name(tmp_path, name, content, message):
    path = Path(tmp_path, name)
    if content:
        path.write_bytes(content)
    with pytest.raises(RankmedicError, match=message) as refusal:
        Logs([str(path)])
    assert str(path) in str(refusal.value)
