"""The package as users get it, outside the checkout."""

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
