"""Writers that work on their files by name leave what they leave under plain datatrove."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.script import Script

pytestmark = pytest.mark.system

WRITER = """
class Writer(JsonlWriter):
    def close(self):
        paths = [file.name for file in self.output_mg.get_open_files().values()]
        super().close()
        for path in paths:
            {rework}
executor = stage(JsonlReader(f"{{ROOT}}/in"), {fault}, Writer(f"{{ROOT}}/out", compression=None), workers=1)
"""
REWORKS = {
    "an index": "Path(path + '.size').write_text(str(os.path.getsize(path)))",
    "a link": "os.symlink(path, path + '.latest')",
    "a compressed copy": "subprocess.run(['gzip', '--no-name', '--force', path], check=True)",
    "a new name": "os.rename(path, path + '.done')",
}


def stored(script):
    return {path.name: (path.is_symlink(), path.read_bytes()) for path in Path(script.url("out")).iterdir()}


@pytest.mark.parametrize("has_older_file", [False, True])
@pytest.mark.parametrize("rework", REWORKS)
def test_what_a_writer_derives_from_its_handle_is_committed(tmp_path, player, rework, has_older_file):
    def prepared(fault):
        for folder in ("logs", "out"):
            shutil.rmtree(script.url(folder), ignore_errors=True)
        if has_older_file:
            script.fs.pipe_file(script.url("out/00000.jsonl"), b"older\n")
        return script.write(WRITER.format(rework=REWORKS[rework], fault=fault))

    script = Script(tmp_path).add_input()
    prepared("trouble(-1)").plain()
    expected = stored(script)
    result = prepared("trouble(0)").play(player)
    assert (result.status, result.alerts, result.stage["recovered"]) == (0, {}, [0])
    assert stored(script) == expected


def test_a_file_that_appears_under_a_drafts_name_is_reported_and_kept(tmp_path, player):
    script = Script(tmp_path).add_input(files=1)
    script.write("""
        def other_job(data, rank, world_size):
            for number, document in enumerate(data):
                if number == 5:
                    subprocess.run(f"mkdir -p {ROOT}/out; echo theirs > {ROOT}/out/00000.jsonl", shell=True)
                yield document
        executor = stage(JsonlReader(f"{ROOT}/in"), other_job, JsonlWriter(f"{ROOT}/out", compression=None), tasks=1)
    """)
    assert script.play(player).alerts == {"output_shared": False}
    assert script.ids() == script.ids("in")
    assert [script.fs.cat_file(path) for path in script.files("logs/set_aside")] == [b"theirs\n"]
    assert os.listdir(script.url("out")) == ["00000.jsonl"]
