import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankmedic.text.clean import clean, printable
from rankmedic.text.redact import redact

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
    ("postgres://user:{}@db/x", "p@ss/w0rd"),
    ("{{'secret': '{}'}}", "short one"),
]


@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_secrets_are_masked(template, secret):
    assert secret not in redact(f"before {template.format(secret)} after")


@pytest.mark.parametrize(
    "text",
    ["s3://bucket/CC-MAIN-2026-04/000_00012.jsonl.gz", "Invalid token: expected a name", "http://127.0.0.1:9000/a@b"],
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
