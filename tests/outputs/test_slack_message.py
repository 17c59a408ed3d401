"""Whatever the run, the message keeps to Slack's limits, and no log text is read as markup."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankmedic.demo.receiver import as_plain_text
from rankmedic.errors import RankmedicError
from rankmedic.model.report import Group, Outcome, Recovery, Report, StageReport
from rankmedic.model.verdict import Evidence
from rankmedic.outputs import markdown
from rankmedic.outputs.lateness import late_from
from rankmedic.outputs.slack.message import render, render_details, render_short
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec

HOSTILE = "<!channel> @here <@U012> ``` <https://evil.example|x> https://evil.example <img src=x> ![a](b) & \x1b[2J"
BUG = classify(Evidence("KeyError: 'url'"), load_spec())
TEXTS = st.builds(
    lambda text, times: text * times, st.sampled_from([HOSTILE, "x", "\n", '"', "語"]), st.sampled_from([1, 70, 6000])
)
RANKS = st.builds(
    lambda size, step: tuple(range(0, size * step, step)), st.sampled_from([1, 30, 2000]), st.integers(1, 3)
)


def group(text="a", ranks=(1,)):
    return Group.of(replace(BUG, excerpt=text, line=text, reason=text, solution=text), ranks=ranks, input_files=(text,))


def stage(text, ranks, causes, notes):
    return StageReport(
        logging_dir=text,
        world_size=50_000,
        completed=3,
        groups=(group(text, ranks),) * causes,
        recoveries=(Recovery("KILLED", ranks, 2, 3.0),) * notes,
        **dict.fromkeys(("never_started", "interrupted", "recovered"), ranks),
        **dict.fromkeys(("warnings", "decisions", "findings"), (text,) * notes),
    )


STAGES = st.builds(stage, TEXTS, RANKS, st.sampled_from([0, 1, 5, 60]), st.sampled_from([0, 1, 20]))
REPORTS = st.builds(
    Report,
    name=TEXTS,
    outcome=st.just(Outcome.INCOMPLETE),
    stages=st.lists(STAGES, min_size=1, max_size=3).map(tuple),
    command=TEXTS,
    link=st.just("https://prefect.example/runs/1"),
)


def nodes(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from nodes(child)


@given(REPORTS)
@settings(max_examples=60)
def test_limits_and_markup(report):
    for message in filter(None, (render(report, ["U0ONCALL"]), render_short(report), render_details(report))):
        assert len(message.blocks) <= 50
        assert len(message.text) <= 4000
        assert len(json.dumps(message.blocks, ensure_ascii=False)) < 11_000
        markup = [message.text]
        for node in nodes(message.blocks):
            if isinstance(node.get("text"), str):
                assert 0 < len(node["text"]) <= 3000
            if node.get("type") == "mrkdwn":
                assert node["verbatim"]
                markup.append(node["text"])
            assert node.get("url") in (None, report.link)
            assert node.get("type") not in ("broadcast", "user", "usergroup")
        for text in markup:
            assert not re.search(r"[<>`\x1b]|@\w|://", text.replace("<@U0ONCALL>", ""))


def test_what_is_left_out_is_counted():
    report = Report(
        name="n", outcome=Outcome.INCOMPLETE, stages=(stage("e" * 6000, tuple(range(0, 20_000, 2)), 60, 0),)
    )
    text = as_plain_text({"blocks": render(report).blocks})
    assert text.count("CODE_BUG") + int(re.search(r"(\d+) more causes", text)[1]) == 60
    assert "and 9,988 more" in text


def test_a_clean_night_is_one_line_and_mentions_no_one():
    stages = (StageReport(logging_dir="logs", world_size=4, completed=4, verified=True),)
    message = render(Report(name="crawl", outcome=Outcome.COMPLETE, stages=stages), ["here"])
    assert (
        as_plain_text({"blocks": message.blocks})
        == ":white_check_mark: crawl: 4 of 4 ranks complete. No action needed. (logs)"
    )


def test_markdown_keeps_log_text_in_its_block():
    text = markdown.render(Report(name=HOSTILE, outcome=Outcome.INCOMPLETE, stages=(stage(HOSTILE, (1,), 1, 1),)))
    outside = re.sub(r"(?ms)^````text\n.*?\n````$", "", text)
    assert not re.search(r"(?<!\\)[<\[`]", outside)


def test_lateness():
    began = datetime(2026, 3, 28, 23, tzinfo=UTC).timestamp()  # the night in which Paris moves its clocks
    assert late_from(began, None, "7:00 Europe/Paris") - began == 6 * 3600
    assert [late_from(0, text, None) for text in ("90", "90m", "1h 30min", "1.5 Hours")] == [90, 5400, 5400, 5400]
    assert late_from(began, "1h", "07:00 UTC") - began == 3600
    for after, at in (("soon", None), (None, "25:00"), (None, "07:00 Mars/Olympus")):
        with pytest.raises(RankmedicError, match="write it as in"):
            late_from(0, after, at)
