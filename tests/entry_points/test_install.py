"""The package as users get it, outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conftest import require
from tests.support.acceptance import check_the_night
from tests.support.night import rankmedic
from tests.support.servers import MINIO, ROOT

pytestmark = pytest.mark.system
UV = Path(sys.executable).with_name("uv")


def install(folder, requirement):
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder], check=True)
    options = ["-q", "--compile-bytecode", "--python", folder / "bin/python", "-c", ROOT / "requirements.lock"]
    subprocess.run([UV, "pip", "install", *options, requirement], check=True)
    return [str(folder / "bin/rankmedic")]


def test_the_wheel_holds_every_file_under_one_name_and_heals_the_night(tmp_path, s3_night, proxy, slack):
    require(MINIO, "MinIO")
    subprocess.run([UV, "build", "-q", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = subprocess.check_output(["git", "ls-files", "rankmedic", "flows", "tasks", "blocks"], cwd=ROOT, text=True)
    assert held == {f"rankmedic/{n.removeprefix('rankmedic/')}" for n in tracked.split() if (ROOT / n).is_file()}
    check_the_night(s3_night, proxy, slack, command=install(tmp_path / "venv", wheel))


def test_an_install_from_git_runs_a_pipeline(tmp_path, night):
    command = install(tmp_path / "venv", f"rankmedic @ git+file://{ROOT}")
    assert night.script(2, {0: ["kill"]}).run(command=command, prefect=True).stage["recovered"] == [0]


def test_the_demo_goes_as_scripted(tmp_path):
    result = rankmedic("demo", cwd=tmp_path)
    assert result.status == 0, result.out + result.err
    assert "The message that Slack received" in result.out


def test_the_dockerfiles_install_steps_give_what_the_shipped_pipeline_needs(tmp_path):
    context, python = tmp_path / "context", tmp_path / "venv/bin/python"
    context.mkdir()
    for name in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    steps = re.findall(r"RUN pip install --no-cache-dir (.+)", (ROOT / "deployments/kubernetes/Dockerfile").read_text())
    (tmp_path / "raw/2026-01-01").mkdir(parents=True)
    (tmp_path / "raw/2026-01-01/a.jsonl").write_text('{"text": "three whole words"}')
    of_ranks = ["-c", f"import deployments.nightly as n; n.build('{tmp_path}', '2026-01-01', 1).run()"]
    of_supervisor = ["-P", "-c", "import rankmedic.flows"]
    for step, check in zip(steps, [of_ranks, of_supervisor], strict=True):
        words = step.replace("/tmp/", f"{context}/").replace("/opt/rankmedic", str(context)).split()
        subprocess.run([UV, "pip", "install", "-q", "--python", python, *words], check=True)
        subprocess.run([python, *check], cwd=context, check=True)
    assert (tmp_path / "clean/2026-01-01/00000.jsonl.gz").exists()
