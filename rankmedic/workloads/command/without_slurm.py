"""Gives an array script what Slurm would, where another engine runs it. It needs only the standard library."""

import os
import zlib
from contextlib import ExitStack
from typing import BinaryIO

from rankmedic.model.arrays import ArrayScript
from rankmedic.runner.shared.machine import host
from rankmedic.text.resources import parse_gigabytes


def cannot_honour(script: ArrayScript) -> str | None:
    """Return an option that changes what the script does, and that only Slurm can carry out."""
    options = script.options
    for name in ("dependency", "begin", "signal", "hold", "test-only"):
        if name in options:
            return name
    for name in ("nodes", "ntasks", "ntasks-per-node"):
        if options.get(name, "1") != "1":
            return name
    if options.get("export", "ALL").upper() != "ALL":
        return "export"
    return None


def variables_of(script: ArrayScript, task: int, logging_dir: str) -> dict[str, str]:
    """The array's id comes from the logging folder, so that all tasks and all attempts have the same."""
    options = script.options
    array = zlib.crc32(os.fsencode(logging_dir)) % 9_000_000 + 1_000_000
    job = array if task == script.ids[-1] else array + task + 1
    node = host()
    values = {
        "ARRAY_JOB_ID": array,
        "ARRAY_TASK_ID": task,
        "JOB_ID": job,
        "JOBID": job,
        "JOB_NAME": options["job-name"],
        "SUBMIT_DIR": script.submitted_from,
        "SUBMIT_HOST": node,
        "JOB_NODELIST": node,
        "NODELIST": node,
        "JOB_NUM_NODES": 1,
        "NNODES": 1,
        "PROCID": 0,
        "LOCALID": 0,
        "NODEID": 0,
        "CPUS_ON_NODE": script.cpus,
        "JOB_CPUS_PER_NODE": script.cpus,
        "CPUS_PER_TASK": options.get("cpus-per-task"),
        "NTASKS": options.get("ntasks"),
        "JOB_PARTITION": options.get("partition"),
        "MEM_PER_NODE": _megabytes(options.get("mem")),
        "MEM_PER_CPU": _megabytes(options.get("mem-per-cpu")),
    }
    given = {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
    return given | script.whole_array() | {"SLURMD_NODENAME": node}


def open_streams(
    script: ArrayScript, variables: dict[str, str], stack: ExitStack
) -> tuple[BinaryIO, BinaryIO | None, BinaryIO]:
    """Open the standard input, the standard output if it has a file of its own, and the standard error."""
    known = variables["SLURM_ARRAY_JOB_ID"], int(variables["SLURM_ARRAY_TASK_ID"]), variables["SLURM_JOB_ID"], host()
    source, output, error = (script.file(stream, *known) for stream in ("input", "output", "error"))

    def for_writing(path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = stack.enter_context(open(path, "ab", buffering=0))  # noqa: SIM115 - the stack closes it
        if not script.appends and os.path.isfile(path):
            file.truncate(0)
        return file

    stdin = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    stdout = None if output == error else for_writing(output)
    return stdin, stdout, for_writing(error)


def _megabytes(text: str | None) -> int | None:
    size = parse_gigabytes(text or "")
    return round(size * 1024) if size else None
