"""The shortlist never drops an entry that matches."""

import random
import string
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rankmedic.model.messages import State
from rankmedic.model.verdict import Evidence
from rankmedic.verdicts.classify.matching import Matcher
from rankmedic.verdicts.classify.shortlist import shortlist_of
from rankmedic.verdicts.classify.verdict import classify, read_ending
from rankmedic.verdicts.spec.load import load_spec

LOGS = [
    "",
    *(path.read_text() for path in sorted(Path(__file__).parents[1].joinpath("data").glob("*failure-logs/*.log"))),
]


def own_spec(folder, patterns):
    entries = [{"code": 9000 + n, "phrase": f"OWN_{n}", "pattern": pattern} for n, pattern in enumerate(patterns)]
    (folder / "spec.yaml").write_text(yaml.safe_dump({"entries": entries}))
    return load_spec(folder / "spec.yaml")


@pytest.mark.parametrize("name", [None, "openpai"])
@settings(max_examples=300)
@given(
    log=st.sampled_from(LOGS),
    exit_code=st.sampled_from([None, 0, 1, 127, 134, 137, 139, 143, -9, -11, -15]),
    state=st.none() | st.sampled_from(State),
)
def test_it_finds_what_trying_every_entry_finds(name, log, exit_code, state):
    spec, evidence = load_spec(name), Evidence(log, exit_code, state)
    matcher = Matcher(evidence, read_ending(evidence))
    matching = [entry for entry in spec.entries if matcher.first(entry.pattern)]
    assert [entry for entry in matcher.candidates(shortlist_of(spec)) if entry in matching] == matching


@pytest.mark.parametrize(
    "pattern",
    [
        {"log": "ÜBERLAST İ"},
        {"log": "(?i)überlast"},
        {"log": r"\d{3}"},
        {"message": "^.{5}"},
        {"exception": "SHOPERROR"},
        {"exit_code": 134},
        {"ran_for": 1},
        {"none": {"log": "absent"}},
        {"all": [{"ran_for": 1}, {"log": "Shop"}]},
        {"any": [{"errno": 5}, {"all": [{"signal": "ABRT"}]}]},
    ],
    ids=str,
)
def test_each_shape_of_a_users_pattern_gets_through(tmp_path, pattern):
    evidence = Evidence("ShopError: ÜBERLAST İ 123", exit_code=-6, seconds=2)
    assert classify(evidence, own_spec(tmp_path, [pattern])).phrase == "OWN_0"


def test_a_spec_with_more_words_than_a_filter_holds(tmp_path):
    luck = random.Random(0)
    words = ["".join(luck.choices(string.ascii_lowercase, k=3000)) for _ in range(200)]
    spec = own_spec(tmp_path, [{"log": word} for word in words])
    assert shortlist_of(spec)._filter is None
    assert classify(Evidence(words[150]), spec).phrase == "OWN_150"
