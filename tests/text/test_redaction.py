import json
import os
import re
from datetime import date
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankmedic.text.clean import clean, printable
from rankmedic.text.redact import MASK, redact, redact_values, redact_words
from rankmedic.text.secrets import is_secret

# Built from parts, so that secret scanners do not take this file for a leak.
SECRETS = [
    ("key {}", "AKIA" + "Q7X2" * 4),
    ("aws_secret_access_key={}", "wJ4lrXUtnF/K7MDENG" * 2),
    ("token {} was refused", "hf_" + "aB3" * 11),
    ("{}", "xoxb" + "-1234-5678-abcdefGHIJ"),
    ("https://hooks.slack.com/services/{}", "T012/B034/" + "zY9" * 8),
    ("Authorization: Bearer {}", "abc.def-123456"),
    ("https://b.s3.amazonaws.com/k?X-Amz-Signature={}&x=1", "0f" * 32),
    ("https://a.blob.core.windows.net/c?sv=1&sig={}", "Zm9v%2Bbar"),
    ("https://discord.com/api/webhooks/123456789012345678/{}", "aB3-x_9Z" * 8),
    ("https://api.telegram.org/bot123456789:{}/sendMessage", "AAH" + "dq7-Tc" * 6),
    ("https://etl.azurewebsites.net/api/notify?name=a&code={}", "Zx9_" * 10 + "=="),
    ("key {} is wrong", "gsk_" + "aB3d" * 13),
    ("postgres://user:{}@db/x", "p@ss/w0rd"),
    ("{{'secret': '{}'}}", "short one"),
]


@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_secrets_are_masked(template, secret):
    assert secret not in redact(f"before {template.format(secret)} after")


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/CC-MAIN-2026-04/000_00012.jsonl.gz",
        "Invalid token: expected a name",
        "http://127.0.0.1:9000/a@b",
        "s3://corpus/fw_edu_filtered_2026_shard_0001",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def test_the_environments_own_secrets_are_masked_wherever_they_stand(monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "correct horse")
    assert redact("login with correct horse failed") == "login with [redacted] failed"


@given(st.lists(st.sampled_from([t.format(s) for t, s in SECRETS]) | st.text(max_size=20)).map("\n".join))
def test_redacting_twice_changes_nothing(text):
    assert redact(redact(text)) == redact(text)


@given(st.text())
def test_no_control_character_reaches_a_terminal(text):
    for shown in (printable(f"\x1b]0;{text}\x07\x1b[2J"), clean(f"\x1b[31m{text}\x9b")):
        assert not {"\x1b", "\x07", "\x9b", "\r"} & set(shown)


IN_MESSAGES = [
    "curl -u bob:{} https://example.org",
    "['curl', '-u', 'bob:{}']",
    "mysql -h db -p{} crawl",
    "https://{}0123456789abcdef@example.org/repo.git",
    "postgres://user:123/{}@db/x",
    "Cookie: theme=dark; session={}",
    "get(url, auth=('bob', '{}'))",
    "[(b'api-key', b'{}')]",
    "password=ab;{}",
    "db_pass={}",
]
VALUES = st.text("abcdefXYZ0123456789", min_size=6, max_size=30).map("Qz7{}".format)


@given(st.sampled_from(IN_MESSAGES), VALUES)
def test_a_secret_is_known_by_where_it_stands(template, secret):
    assert secret not in redact(f"failed: {template.format(secret)} at last")


@given(
    st.sampled_from(["DB_PASS", "OPENAI_API_KEY_2", "MINIO_SECRET_KEY", "GH_TOKEN", "PGPASSWORD", "apiToken"]),
    st.sampled_from(["{}", "/{}", "{}\n", "{} p@ss/w+rd", "{}'\"\\"]),
    VALUES,
    st.sampled_from([str, repr, json.dumps, quote_plus, lambda text: quote(text, safe="")]),
)
def test_a_variables_secret_is_masked_in_its_usual_encodings(name, shape, secret, spell):
    with mock.patch.dict(os.environ, {name: shape.format(secret)}):
        assert secret not in redact(f"refused {spell(shape.format(secret).strip())} today")


@given(
    st.sampled_from(
        ["PARTITION_KEY", "SORT_KEY", "TEXT_KEY", "S3_KEY", "TOKEN_FILE", "EOS_TOKEN", "MAX_TOKENS", "BYPASS"]
    ),
    st.dates(date(2000, 1, 1), date(2099, 1, 1)).map("dt={}/part-00001".format)
    | st.sampled_from(["2026-01-05", "content"]),
)
def test_a_variable_that_holds_no_secret_blanks_nothing(name, value):
    with mock.patch.dict(os.environ, {name: value}):
        assert redact(f"s3://bucket/{value}/x") == f"s3://bucket/{value}/x"


def test_the_words_of_a_command_and_the_values_of_parameters():
    words = ["curl", "-u", "bob:pw", "--api-key", "k", "--password=a b", "-H", "X-Auth: v", "--text-key", "body"]
    masked = ["curl", "-u", f"bob:{MASK}", "--api-key", MASK, f"--password={MASK}", "-H", f"X-Auth: {MASK}"]
    assert redact_words(words) == [*masked, "--text-key", "body"]
    assert redact_values({"db_pass": "first second", "day": 5}) == {"db_pass": MASK, "day": "5"}


@pytest.mark.system
def test_the_secrets_of_parameters_and_of_a_list_of_paths_reach_no_output(script):
    script.add_input(1).fs.mv(script.url("in/part0.jsonl"), script.url("in/a.jsonl?access_token=t0k3n-in-list"))
    script.fs.pipe_file(script.url("paths.txt"), b"a.jsonl?access_token=t0k3n-in-list\n")
    script.write("""
        def executor(db_pass):
            def step(data, rank, world_size):
                print("read", len(list(data)))
                assert rank == 0, f"cannot log in with {db_pass}"
            return stage(JsonlReader(f"{ROOT}/in", paths_file=f"{ROOT}/paths.txt"), step)
    """)
    result = script.run("--param", "db_pass=first second")
    kept = result.out + result.err + "".join(script.fs.cat_file(f).decode() for f in script.files("logs/rankmedic"))
    assert (result.groups, result.alerts, "read 10" in kept) == ({"CODE_BUG": [1]}, {}, True)
    assert not re.search("first second|t0k3n", kept)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("API_TOKEN_EU", "Zq9x7Kp2", True),
        ("DB_PASSWORD_REPLICA", "horsebattery", True),
        ("openaiApiKeyBackup", "abcdefgh", True),
        ("max_tokens", "1000000", False),
        ("TOKEN_LIMIT", "1000000", False),
        ("TOKENIZERS_PARALLELISM", "Zq9x7Kp2", False),
        ("token_column", "input_ids2", False),
        ("end_token", "<|endoftext|>", False),
    ],
)
def test_a_name_is_judged_by_all_its_words(name, value, expected):
    assert is_secret(name, value) is expected
