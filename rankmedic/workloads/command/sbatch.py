"""Reads the `#SBATCH` lines of an array script, as sbatch(1) describes them."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rankmedic.errors import PipelineError
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.workloads.command.payload import ArrayScript

MAX_SCRIPT_BYTES = 4 << 20
"""Slurm's own default for `max_script_size`."""

_WITH_VALUE = {
    **{"a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task", "C": "constraint"},
    **{"d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus", "i": "input", "J": "job-name"},
    **{"L": "licenses", "m": "distribution", "M": "clusters", "n": "ntasks", "N": "nodes", "o": "output"},
    **{"p": "partition", "q": "qos", "S": "core-spec", "t": "time", "w": "nodelist", "x": "exclude"},
}
_FLAGS = {
    "H": "hold",
    "k": "no-kill",
    "O": "overcommit",
    "Q": "quiet",
    "s": "oversubscribe",
    "v": "verbose",
    "W": "wait",
}
# They would change what `sbatch` prints or when it returns. The runner sees to the last three.
_NOT_PASSED_ON = ("array", "wait", "quiet", "verbose", "parsable", "test-only", "output", "error", "chdir")


@dataclass(frozen=True, slots=True)
class Array:
    script: ArrayScript
    ids: list[int]
    limit: int | None
    options: dict[str, str]
    working_folder: str


def read_array(path: str) -> Array:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise PipelineError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_SCRIPT_BYTES or not data.startswith(b"#!") or b"\r\n" in data:
        raise PipelineError(f"sbatch would refuse {path}: it needs #! first, Unix line ends, and at most 4 MB")
    first, *lines = os.fsdecode(data).split("\n")
    options = dict(_options(lines, path))
    if "array" not in options:
        raise PipelineError(f"{path} has no `#SBATCH --array` line before its first command")
    ids, limit = parse_array(options["array"])
    steps = {after - before for before, after in pairwise(ids)}
    facts = {"COUNT": len(ids), "MIN": ids[0], "MAX": ids[-1], "STEP": steps.pop() if len(steps) == 1 else 1}
    script = ArrayScript(
        text=data,
        name=Path(path).name,
        interpreter=tuple(first[2:].strip().split(None, 1)),
        variables={f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()},
        out_file=options.get("output"),
    )
    kept = {"job-name": script.name} | {name: value for name, value in options.items() if name not in _NOT_PASSED_ON}
    return Array(script, ids, limit, kept, os.path.abspath(options.get("chdir", ".")))


def parse_array(text: str) -> tuple[list[int], int | None]:
    """Read `0-15:4,20%2`: the task ids, and how many may run at once."""
    ranges, percent, limit = text.strip().partition("%")
    ids: set[int] = set()
    for part in ranges.strip("[]").split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part.strip())
        own = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else range(0)
        if not own or (percent and not limit.isdecimal()):
            raise PipelineError(f"--array={text} is no list of ranges, such as 0-15:4,20%2")
        if len(ids) + len(own) > MAX_WORLD_SIZE:
            raise PipelineError(f"--array={text} has more than {MAX_WORLD_SIZE:,} tasks")
        ids.update(own)
    return sorted(ids), int(limit or 0) or None


def _options(lines: list[str], path: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines, 2):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        try:
            words = shlex.split(line.removeprefix("#SBATCH"), comments=True) if line.startswith("#SBATCH") else []
        except ValueError as error:
            raise PipelineError(f"{path}, line {number}: {error}") from None
        while words:
            word = words.pop(0)
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                yield name, words.pop(0) if not equals and words and not words[0].startswith("-") else value
            elif word[0] == "-" and word[1:2] in _WITH_VALUE and (word[2:] or words):
                yield _WITH_VALUE[word[1]], word[2:] or words.pop(0)
            elif word[0] == "-" and word[1:] in _FLAGS:
                yield _FLAGS[word[1:]], ""
            else:
                raise PipelineError(f"{path}, line {number}: {word} is no option of an array job")
