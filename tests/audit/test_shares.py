"""Each pinned file is read, and gives output as the others do."""

import pytest

from tests.support.script import Script

pytestmark = pytest.mark.system

READER = """
class Reader(JsonlReader):
    def read_files_shard(self, shard):
        return super().read_files_shard(shard[:1])
executor = stage(Reader(f"{ROOT}/in"), JsonlWriter(f"{ROOT}/out"), workers=1)
"""


def test_a_reader_that_passes_over_a_part_of_its_share_is_not_verified(tmp_path, player):
    script = Script(tmp_path).add_input().write(READER)
    result = script.play(player)
    assert script.ids() != script.ids("in")
    assert ("input_unread" in result.alerts, result.stage["verified"]) == (True, False)


@pytest.mark.parametrize(("empty", "alerts"), [("a", {"output_empty": False}), ("abc", {})])
def test_an_empty_output_is_reported_only_among_full_ones(each, empty, alerts):
    for name in "abcd":
        each.add(f"in/{name}", b"comment" if name in empty else b"text")
    command = "sh", "-c", 'sed /comment/d "$0" > "$1"', "{input}", "{output}"
    assert each("--inputs=in/*", "--output=out/{name}", "--", *command).alerts == alerts
