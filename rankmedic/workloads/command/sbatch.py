"""Reads the `#SBATCH` lines of an array script, as sbatch(1) describes them."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from rankmedic.errors import PipelineError
from rankmedic.model.arrays import ArrayScript
from rankmedic.model.limits import MAX_WORLD_SIZE

MAX_SCRIPT_BYTES = 4 << 20
"""Slurm's own default for `max_script_size`."""

_WITH_VALUE = {
    "a": "array",
    "A": "account",
    "b": "begin",
    "B": "extra-node-info",
    "c": "cpus-per-task",
    "C": "constraint",
    "d": "dependency",
    "D": "chdir",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "i": "input",
    "J": "job-name",
    "L": "licenses",
    "m": "distribution",
    "M": "clusters",
    "n": "ntasks",
    "N": "nodes",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "S": "core-spec",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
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
_READ_BY_US = (
    "array",
    "begin",
    "chdir",
    "clusters",
    "cpus-per-task",
    "dependency",
    "error",
    "exclude",
    "export",
    "hold",
    "input",
    "job-name",
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "nodelist",
    "nodes",
    "ntasks",
    "open-mode",
    "output",
    "partition",
    "quiet",
    "signal",
    "test-only",
    "time",
    "wait",
)
"""sbatch takes any beginning of an option that is not ambiguous, and refuses the script otherwise."""
_FROM_VARIABLES = {
    "SBATCH_OUTPUT": "output",
    "SBATCH_ERROR": "error",
    "SBATCH_INPUT": "input",
    "SBATCH_OPEN_MODE": "open-mode",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_PARTITION": "partition",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_CLUSTERS": "clusters",
}
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


def read_array(path: str, given: Mapping[str, str]) -> ArrayScript:
    """`given` holds sbatch's command-line options. They override its variables, which override the script's lines."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise PipelineError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_SCRIPT_BYTES or not data.startswith(b"#!") or b"\r\n" in data:
        raise PipelineError(f"sbatch would refuse {path}: it needs #! first, Unix line ends, and at most 4 MB")
    first, *lines = os.fsdecode(data).split("\n")
    header = list(takewhile(_is_blank_or_comment, lines))
    given = {_in_full(name): value for name, value in given.items()}
    options = {"job-name": Path(path).name} | dict(_options(header, path))
    from_variables = {name: os.environ[each] for each, name in _FROM_VARIABLES.items() if each in os.environ}
    for overrides in (from_variables, given):
        if not overrides.keys().isdisjoint(_MEMORY):  # one way of asking for memory replaces all the others
            options = {name: value for name, value in options.items() if name not in _MEMORY}
        options |= overrides
    if "array" not in options:
        raise PipelineError(f"{path} has no `#SBATCH --array` line before its first command. Add one, or give --array")
    ids, limit = parse_array(options["array"])
    return ArrayScript(
        path=os.path.abspath(path),
        text=data,
        interpreter=tuple(first[2:].strip().split(None, 1)),
        header=tuple(header),
        options=options,
        given=given,
        ids=tuple(ids),
        limit=limit,
        submitted_from=os.getcwd(),
    )


def _is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def parse_array(text: str) -> tuple[list[int], int | None]:
    """Read `0-15:4,20%2`: the task ids, and how many may run at once."""
    ranges, percent, limit = text.strip().partition("%")
    ids: set[int] = set()
    for part in ranges.strip("[]").split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part.strip())
        own = range(0)
        if match:
            first, last, step = match.groups()
            own = range(int(first), int(last or first) + 1, int(step or 1))
        if not own or (percent and not limit.isdecimal()):
            raise PipelineError(f"--array={text} is no list of ranges, such as 0-15:4,20%2")
        if len(ids) + len(own) > MAX_WORLD_SIZE:
            raise PipelineError(f"--array={text} has more than {MAX_WORLD_SIZE:,} tasks")
        ids.update(own)
    return sorted(ids), int(limit or 0) or None


def _options(lines: list[str], path: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines, 2):
        try:
            words = shlex.split(line.removeprefix("#SBATCH"), comments=True) if line.startswith("#SBATCH") else []
        except ValueError as error:
            raise PipelineError(f"{path}, line {number}: {error}") from None
        while words:
            word = words.pop(0)
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                if not equals and words and not words[0].startswith("-"):
                    value = words.pop(0)
                yield _in_full(name), value
            elif word[0] == "-" and word[1:2] in _WITH_VALUE and (word[2:] or words):
                yield _WITH_VALUE[word[1]], word[2:] or words.pop(0)
            elif word[0] == "-" and word[1:] in _FLAGS:
                yield _FLAGS[word[1:]], ""
            else:
                raise PipelineError(f"{path}, line {number}: {word} is no option of an array job")


def _in_full(name: str) -> str:
    longer = [each for each in _READ_BY_US if each.startswith(name)]
    return longer[0] if len(longer) == 1 else name
