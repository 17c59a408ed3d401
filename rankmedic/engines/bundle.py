"""The runner as one file that any Python runs, for nodes that have datatrove and nothing of ours."""

import io
import os
import zipfile
from functools import cache
from pathlib import Path

import cloudpickle

import rankmedic


@cache
def runner_bundle() -> bytes:
    """All of the package goes in, since it hides any copy that the node has. The packed steps need cloudpickle."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("__main__.py", "from rankmedic.runner.nodes.agent import main\nmain()\n")
        for package in (rankmedic, cloudpickle):
            root = Path(package.__path__[0])
            for folder, _, names in os.walk(root, followlinks=True):
                for path in (Path(folder, name) for name in names if name.endswith(".py")):
                    archive.write(path, path.relative_to(root.parent))
    return file.getvalue()
