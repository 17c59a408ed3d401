"""The properties of the machine that a rank runs on, for `rankmedic explain` to compare."""

import os
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = ("datatrove", "fsspec", "s3fs", "botocore", "huggingface_hub", "numpy", "pyarrow", "tokenizers", "torch")


@cache
def host() -> str:
    """Under Slurm, the name by which the scheduler knows the node, which is the one that `--exclude` takes."""
    return os.environ.get("SLURMD_NODENAME") or platform.node()


@cache
def machine() -> dict[str, str | int]:
    facts: dict[str, str | int] = {
        "memory_mb": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        "cpus": os.cpu_count() or 0,
        "architecture": platform.machine(),
        "kernel": platform.release(),
        "python": platform.python_version(),
    }
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            facts[library] = version(library)
    return facts
