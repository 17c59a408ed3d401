"""A commit is killed at each of its system calls: rank 0 at the first, rank 1 at the second, and so on."""

import json
import subprocess
import tempfile

import pytest
from datatrove.pipeline.readers import JsonlReader

from tests.conftest import require
from tests.support.night import RANKMEDIC, rankmedic
from tests.support.script import Script
from tests.support.servers import ROOT

pytestmark = pytest.mark.system

PIPELINE = """
import threading
from rankmedic.runner.inside.commit import Drafts
from rankmedic.runner.inside.files import untracked
from tests.support.tracer import kill_at

def source(data, rank, world_size):
    attempt = uuid.uuid4().hex[:8]
    for number in range(4):
        yield Document("text", f"{{rank}}/{{number}}", metadata={{"tag": f"{{attempt}}-{{number // 2}}"}})

def sabotage(data, rank, world_size):
    def keep_what_a_reader_would_find():
        fs, path = fsspec.core.url_to_fs(f"{{ROOT}}/out", skip_instance_cache=True)
        if fs.exists(f"{{ROOT}}/logs/completions/{{rank:05d}}"):
            return False
        # Whatever lies directly in the output folder counts too.
        for file in (*fs.find(f"{{path}}/{{rank:05d}}"), *fs.find(path, maxdepth=1)):
            (HOME / f"seen/{{rank}}" / os.path.basename(file)).write_bytes(fs.cat_file(file))
        (HOME / f"killed-{{rank}}").touch()
        return True

    def commit(drafts, plain=Drafts.commit):
        Drafts.commit = plain
        with untracked():
            if not (seen := HOME / f"seen/{{rank}}").exists():
                seen.mkdir(parents=True)
                # On S3, another thread makes the requests.
                others = [each.native_id for each in threading.enumerate() if each.name == "fsspecIO" and "://" in ROOT]
                kill_at(rank, [os.getpid(), *others][-1], keep_what_a_reader_would_find)
        return plain(drafts)

    Drafts.commit = commit
    {preparation}
    return data

writer = JsonlWriter(f"{{ROOT}}/out", "${{rank}}/${{tag}}.jsonl", compression=None)
executor = stage(source, sabotage, writer, tasks={tasks})
"""
TASKS = {"disk": 200, "bind mount": 280, "other file system": 280, "no unnamed files": 280, "s3": 160}


@pytest.mark.parametrize("place", TASKS)
def test_a_reader_finds_only_whole_files_and_the_retry_is_clean(place, tmp_path, request):
    script, tasks = Script(tmp_path, request.getfixturevalue("bucket") if place == "s3" else None), TASKS[place]
    preparation = "os.O_TMPFILE = os.O_RDONLY" if place == "no unnamed files" else ""  # as on NFS
    script.write(PIPELINE.format(tasks=tasks, preparation=preparation))
    with tempfile.TemporaryDirectory(dir=tmp_path if place == "bind mount" else "/dev/shm") as volume:
        command, out = RANKMEDIC, script.url("out")
        if place not in ("disk", "s3"):
            require(subprocess.run(["unshare", "-m", "true"]).returncode == 0, "A mount namespace, which needs root,")
            script.fs.makedirs(out)
            mounting = f'mount --bind {volume} {out} && exec "$@"'
            command, out = ["unshare", "-m", "sh", "-c", mounting, "-", *RANKMEDIC], volume
        options = ["--no-prefect", "--json", "--backoff=0", "--outage-patience=0"]
        result = rankmedic("run", f"{script.file}:executor", *options, command=command, env={"PYTHONPATH": str(ROOT)})
        ids = sorted(document.id for document in JsonlReader(out)())
        assert len(script.fs.find(out)) == 2 * tasks
    assert (result.status, result.alerts, result.stage["verified"]) == (0, {}, True), result.alert_text
    assert ids == sorted(f"{rank}/{number}" for rank in range(tasks) for number in range(4))
    assert not (tmp_path / f"killed-{tasks - 1}").exists(), "the commit has more calls than there are ranks"
    counts = set()
    for folder in (tmp_path / "seen").iterdir():
        files = list(folder.iterdir())
        assert all(file.suffix == ".jsonl" for file in files)
        if files and place != "no unnamed files":
            assert {len(list(map(json.loads, file.read_text().splitlines()))) for file in files} == {2}
            assert len({document.id for document in JsonlReader(str(folder))()}) == 2 * len(files)
        counts.add(len(files))
    assert counts == {0, 1, 2}
