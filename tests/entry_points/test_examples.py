"""Scripts in the shape of datatrove's examples give plain datatrove's output, also with ranks and supervisor killed."""

import pytest

from tests.support.examples import Example

pytestmark = pytest.mark.system


@pytest.mark.parametrize("name", ["fineweb", "minhash", "sentences", "urls", "tokens", "summary"])
def test_undisturbed_and_disturbed(name, tmp_path):
    example = Example(name, tmp_path)
    expected = example.plain()
    assert expected.total() >= 10
    calm = example.supervised("calm")
    assert (calm.status, calm.alerts, example.output("calm")) == (0, {}, expected), calm.err
    rough = example.supervised("rough", disturbed=True)
    assert (rough.status, rough.alerts, example.output("rough")) == (0, {}, expected), rough.err
    assert example.ranks_killed
    assert example.verify("rough").status == 0
