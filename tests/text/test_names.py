import pytest

from rankmedic.text.names import KnownNames, identity_of, name_of


def test_lines_that_read_the_same_once_redacted_are_different_inputs():
    names = [name_of(f"get?key=part{number}") for number in range(4)]
    assert len(set(map(identity_of, names))) == 4
    assert not any("part" in name for name in names)


@pytest.mark.parametrize("signing", ["X-Amz-Date={0}&X-Amz-Signature={0}", "se={0}&sig={0}"])
def test_a_signed_url_keeps_its_name_when_it_is_signed_anew(signing):
    first, second = (f"https://host/a?part=1&{signing.format(text * 8)}" for text in ("0f", "1e"))
    known = KnownNames([name_of(first)])
    assert (known.find(second), known.find(second.replace("part=1", "part=2"))) == (name_of(first), None)
