"""The properties of the machine that a rank runs on, for `rankmedic explain` to compare."""

import os
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = ("datatrove", "fsspec", "s3fs", "botocore", "huggingface_hub", "numpy", "pyarrow", "tokenizers", "torch")


@cache
def host() -> str:
    """On a cluster, the name by which the scheduler knows the node, so that it can be told to avoid it."""
    return os.environ.get("RANKMEDIC_NODE") or os.environ.get("SLURMD_NODENAME") or platform.node()


def memory_kills() -> int | None:
    """Return how many processes of this container the kernel has killed for lack of memory."""
    for name in ("memory.events", "memory/memory.oom_control"):  # cgroup v2 and v1
        with suppress(OSError, LookupError), open(f"/sys/fs/cgroup/{name}") as file:
            counters = {words[0]: words[1] for words in map(str.split, file)}
            return int(counters["oom_kill"])
    return None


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
