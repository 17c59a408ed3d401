"""Sets up a pod's own volume: the copies of the user's files, and folders for what a read-only root cannot hold."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rankmedic.model.engines import POD_CODE, PodFiles


def furnish(files: PodFiles, working_folder: str | None) -> None:
    for original, copy in files.copies.items():
        path = Path(POD_CODE + original)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(copy.content)
        path.chmod(0o755 if copy.is_program else 0o644)
    for original, target in files.symlinks.items():
        _link(POD_CODE + original, to=POD_CODE + target)
    for original in sorted(files.linked):  # a folder comes before its files, so that it is linked whole
        _link(POD_CODE + original, to=original)
        _link(original, to=POD_CODE + original)
    if working_folder and working_folder.startswith(POD_CODE):
        os.makedirs(working_folder, exist_ok=True)
        with suppress(OSError):  # a relative path may also mean a file in the image's working folder
            if os.getcwd() != "/":
                for name in os.listdir():
                    _link(f"{working_folder}/{name}", to=os.path.abspath(name))
    for original, time in files.times.items():
        with suppress(OSError):
            os.utime(POD_CODE + original, ns=(time, time))
    _point_caches_at(Path(sys.path[0]).parent)
    for original in sorted(files.linked):
        if original.startswith(f"{files.home}/"):
            _link(os.path.expanduser("~" + original.removeprefix(files.home)), to=POD_CODE + original)


def _link(path: str, to: str) -> None:
    with suppress(OSError):  # the root may be read-only
        if os.path.exists(to) and not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(to, path)


def _point_caches_at(volume: Path) -> None:
    """What the image or the template has set stays, and so does a model that the image holds in its cache."""
    folders = {"TMPDIR": Path("/tmp") if os.path.ismount("/tmp") else volume / "tmp"}
    home = os.path.expanduser("~")
    if not os.access(home, os.W_OK):
        folders |= {"XDG_CACHE_HOME": volume / "cache", "NLTK_DATA": volume / "nltk_data"}
        models = f"{home}/.cache/huggingface/hub"
        if os.path.isdir(models) and not {"HF_HOME", "XDG_CACHE_HOME"} & os.environ.keys():
            os.environ.setdefault("HF_HUB_CACHE", models)
        if home in ("/", "~") or not os.access(home, os.R_OK):  # the image does not know this user
            os.environ.pop("HOME", None)
            os.environ.setdefault("USER", "rankmedic")
            folders["HOME"] = volume / "home"
    for name, folder in folders.items():
        if name not in os.environ:
            folder.mkdir(exist_ok=True)
            os.environ[name] = str(folder)
    tempfile.tempdir = None
