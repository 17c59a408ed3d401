"""Runs the commands of docs/guide.md as a reader would type them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT

LOCAL, SLURM = (ROOT / "docs/guide.md").read_text().split("\n## Slurm\n")


def follow(text, folder, env=None):
    variables = os.environ | (env or {}) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            (folder / "pipeline.py").write_text(block)
            continue
        for command in block.replace("\\\n", "").splitlines():
            done = subprocess.run(["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True)
            assert done.returncode == ("# exits 1" in command), (command, done.stderr)
