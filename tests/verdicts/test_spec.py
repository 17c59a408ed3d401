import csv

import pytest

from rankmedic.errors import SpecError
from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.describe import as_markdown
from rankmedic.verdicts.spec.load import load_spec
from tests.support.night import rankmedic
from tests.support.servers import ROOT


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "mine.yaml").write_text(text)
        return load_spec(tmp_path / "mine.yaml")

    return load_text


def test_every_built_in_entry_is_explained_and_the_docs_page_is_fresh():
    entries = load_spec().entries
    assert all(entry.reason and entry.repro and entry.solution for entry in entries)
    assert (ROOT / "docs/exit-kinds.md").read_text() == as_markdown(entries), "run `make docs`"


def test_the_openpai_table_agrees_with_its_source(data):
    spec, rows = load_spec("openpai"), list(csv.DictReader((data / "openpai-exit-codes.csv").open()))
    assert len(rows) == len(spec.entries) == 53
    for row in rows:
        entry = spec.find(row["code"])
        for field in ("phrase", "issuer", "causer", "type", "stage", "behavior", "reaction"):
            assert getattr(entry, field) == row[field]
    assert (spec.find(77).code, spec.find(77).phrase) == (77, spec.find(256).phrase)
    assert (spec.find(-77).code, spec.find(-77).phrase) == (-77, spec.find(-8000).phrase)


def test_a_users_entry_goes_first(load):
    spec = load("- {code: 900, phrase: FLAKY, reaction: always retry, pattern: {exception: keyerror, message: lock}}")
    assert classify(Evidence("KeyError: 'lock'"), spec).phrase == "FLAKY"
    assert classify(Evidence("KeyError: 'url'"), spec).phrase == "CODE_BUG"


@pytest.mark.parametrize("space", [" ", "\u00a0"], ids=["plain log", "copied log"])
@pytest.mark.parametrize("key", ["message", "log"])
@pytest.mark.parametrize(
    "value",
    [
        " still\u00a0loading",
        " still\u202floa\u00adding\u200b",
        "\u00a0still loading\u00a0",
        r' "still\u00a0loading"',
        r" still\x{a0}loading",
        " >\n      still loading",
    ],
    ids=ascii,
)
def test_characters_that_cannot_be_seen_do_not_disable_a_rule(load, key, value, space):
    spec = load(f"- code: 900\n\u00a0\u00a0phrase: WARMING\n  pattern:\n    {key}:{value}\n")
    assert classify(Evidence("RuntimeError: model is still loading".replace(" ", space)), spec).phrase == "WARMING"
    assert classify(Evidence("RuntimeError: model is still there"), spec).phrase == "UNKNOWN"


def test_a_namesake_without_a_pattern_amends_the_built_in_entry(load):
    spec = load("- {code: 900, phrase: KILLED, reaction: NEVER_RETRY}")
    assert classify(Evidence(exit_code=137), spec).reaction == "NEVER_RETRY"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- {code: 1, phrase: A, reaction: MAYBE}", "entry 1 (A): reaction"),
        ("- {code: 1, phrase: A, patern: {}}", "patern: no such field"),
        ("- {phrase: A}", "code: Field required"),
        ("- {code: 1, phrase: A}\n- {code: 1, phrase: B}", "entry 2 (B): code"),
        ("- {code: 1, phrase: A, pattern: {log: '(?<=a)('}}", "pattern.log"),
        ("- {code: 1, phrase: A, needs: memory, reaction: ALWAYS_RETRY}", "must be NEVER_RETRY"),
        ("- {code: 1, phrase: A, pattern: {exception: KeyError, message: }}", "message has no value"),
        ("- {code: 1, phrase: A, pattern: {exception: KeyError.}}", "pattern.exception"),
        ("- code: 1\n  code: 2", "line 2"),
        ("version: 2\nentries: []", "version"),
        ("[" * 5000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_refused_with_its_place(load, text, words):
    with pytest.raises(SpecError, match=r"mine\.yaml") as refusal:
        load(text)
    assert words in str(refusal.value)


def test_a_pattern_that_would_backtrack_without_end_just_fails_to_match(load):
    spec = load("- {code: 900, phrase: SLOW, pattern: {log: '(a+)+$'}}")
    assert classify(Evidence("a" * 100_000 + "!"), spec).phrase == "UNKNOWN"


def test_the_command_lists_and_explains():
    assert [entry["code"] for entry in rankmedic("spec", "-77", "--spec", "openpai", "--json").json] == [-77]
    assert "CODE_BUG" in rankmedic("spec", "code_bugs").refusal()
