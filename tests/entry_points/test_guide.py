import pytest

from tests.support.guide import LOCAL, follow


@pytest.mark.system
def test_the_guide(tmp_path):
    follow(LOCAL, tmp_path)
    assert [len(list((tmp_path / name).iterdir())) for name in ("out", "out/tuesday", "sorted")] == [5, 3, 4]
    assert "KeyError" in (tmp_path / "tuesday.html").read_text()
