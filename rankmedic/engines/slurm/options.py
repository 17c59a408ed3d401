"""Turns a stage's configuration into a batch script and the arguments of `sbatch`."""

import math
import os
import re
import sys
from collections.abc import Iterable, Mapping

from rankmedic.engines.jobs import Allowance
from rankmedic.model.engines import SlurmConfig
from rankmedic.model.events import Resources

# Only the user's `setup` is shell text. Every name and path is an argument.
_SCRIPT = """\
#!/bin/bash
rankmedic_python=$1 rankmedic_env=$2 rankmedic_runner=("${{@:3:3}}") rankmedic_srun=("${{@:6}}")
set --
rankmedic_before=$(command -v python3)
{activate}
[ "$(command -v python3)" = "$rankmedic_before" ] || rankmedic_python=python3
export PYTHONUNBUFFERED=TRUE
exec "${{rankmedic_srun[@]}}" "$rankmedic_python" "${{rankmedic_runner[@]}}"
"""
_VENV = 'source "$rankmedic_env" || exit 1'
_CONDA = """\
command -v conda >/dev/null || source ~/.bashrc
eval "$(conda shell.bash hook)" && conda activate "$rankmedic_env" || exit 1"""


class JobOptions:
    def __init__(self, config: SlurmConfig) -> None:
        self._config, self.given = config, config.sbatch
        cpus = self.given["cpus-per-task"]
        self.cpus = int(cpus) if cpus.isdecimal() else 1
        self.asked = Allowance(parse_gigabytes(self.given["mem-per-cpu"]), parse_minutes(self.given["time"]))

    @property
    def output(self) -> str:
        """Where Slurm's own messages go, with `%A` and `%a` yet to be filled in."""
        return os.path.abspath(self.given["error"].replace("%x", self.given["job-name"].replace("%", "%%")))

    def script(self) -> str:
        config = self._config
        activate = config.setup or (_CONDA if config.conda else _VENV if config.venv else "")
        return _SCRIPT.format(activate=activate)

    def sbatch(self, jobs: int, resources: Resources, exclude: Iterable[str], *, held_by_parent: bool) -> list[str]:
        # A requeued job must not overwrite the message that says why it was requeued.
        options = {"export": "ALL", "open-mode": "append", **self.given, "array": f"0-{jobs - 1}"}
        if "requeue" not in options or "no-requeue" in options:
            options = {key: value for key, value in options.items() if key != "requeue"} | {"no-requeue": ""}
        if memory := resources.memory_gb or self.asked.memory_gb:
            options["mem-per-cpu"] = f"{int(memory * 1024)}M"
        if resources.minutes:
            options["time"] = str(math.ceil(resources.minutes))
        if excluded := [*filter(None, [options.get("exclude")]), *sorted(exclude)]:
            options["exclude"] = ",".join(excluded)
        if held_by_parent and self._config.dependency:
            options["dependency"] = self._config.dependency
        return _flags(options)

    def script_arguments(self, runner: str, spool: str, batch: int) -> list[str]:
        config = self._config
        srun = [] if config.srun is None else ["srun", *_flags(config.srun), "-l", "-n", str(config.nodes_per_rank)]
        env = os.path.expandvars(os.path.expanduser(str(config.conda or config.venv or "-")))
        return [sys.executable, env, runner, spool, str(batch), *srun]


def _flags(options: Mapping[str, str]) -> list[str]:
    return [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]


def parse_minutes(text: str) -> int | None:
    """sbatch(1): M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, rounded up. None for no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text.strip())
    if not match:
        return None
    days, first, second, third = (int(part or 0) for part in match.groups())
    seconds = (days * 24 + first) * 3600 + second * 60 + third if match[1] or match[4] else first * 60 + second
    return math.ceil(seconds / 60) or None


def parse_gigabytes(text: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)B?", text.strip().upper())
    return float(match[1]) * 1024.0 ** ("KMGT".index(match[2] or "M") - 2) or None if match else None
