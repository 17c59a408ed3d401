"""Turns a stage's configuration into a batch script and the arguments of `sbatch`."""

import math
import os
import sys
from collections.abc import Iterable, Mapping

from rankmedic.engines.jobs import Allowance
from rankmedic.model.engines import SlurmConfig
from rankmedic.model.events import Resources
from rankmedic.text.resources import parse_gigabytes, parse_minutes

# Only the user's `setup` is shell text. Every name and path is an argument.
_SCRIPT = """\
#!/bin/bash
rankmedic_python=$1 rankmedic_env=$2 rankmedic_runner=("${{@:3:3}}") rankmedic_srun=("${{@:6}}")
set --
rankmedic_before=$(command -v python3)
{activate}
{choose_python}
export PYTHONUNBUFFERED=TRUE
exec "${{rankmedic_srun[@]}}" "$rankmedic_python" "${{rankmedic_runner[@]}}"
"""
_ACTIVATED_PYTHON = '[ "$(command -v python3)" = "$rankmedic_before" ] || rankmedic_python=python3'
_VENV = 'source "$rankmedic_env" || exit 1'
_CONDA = """\
command -v conda >/dev/null || source ~/.bashrc
eval "$(conda shell.bash hook)" && conda activate "$rankmedic_env" || exit 1"""


class JobOptions:
    def __init__(self, config: SlurmConfig) -> None:
        self._config = config
        self.given = config.sbatch
        cpus = self.given.get("cpus-per-task", "")
        self.cpus = int(cpus) if cpus.isdecimal() else 1
        self.asked = allowance_in(self.given, self.cpus)

    @property
    def output(self) -> str:
        """Where Slurm's own messages go, with `%A` and `%a` yet to be filled in."""
        return os.path.abspath(self.given["error"].replace("%x", self.given["job-name"].replace("%", "%%")))

    def script(self) -> str:
        config = self._config
        if config.setup:
            activate = config.setup
        elif config.conda:
            activate = _CONDA
        elif config.venv:
            activate = _VENV
        else:
            activate = ""
        return _SCRIPT.format(activate=activate, choose_python="" if config.keeps_python else _ACTIVATED_PYTHON)

    def sbatch(self, jobs: int, resources: Resources, exclude: Iterable[str], *, held_by_parent: bool) -> list[str]:
        # A requeued job must not overwrite the message that says why it was requeued.
        options = {"export": "ALL", "open-mode": "append", **self.given, "array": f"0-{jobs - 1}"}
        if "requeue" not in options or "no-requeue" in options:
            options.pop("requeue", None)
            options["no-requeue"] = ""
        if memory := resources.memory_gb or self.asked.memory_gb:
            name, megabytes = memory_in_megabytes(options, self.cpus, memory)
            options[name] = f"{math.floor(round(megabytes, 3))}M"
        if resources.minutes:
            options["time"] = str(math.ceil(resources.minutes))
        excluded = sorted(exclude)
        if options.get("exclude"):
            excluded.insert(0, options["exclude"])
        if excluded:
            options["exclude"] = ",".join(excluded)
        if held_by_parent and self._config.dependency:
            options["dependency"] = self._config.dependency
        return flags(options)

    def script_arguments(self, runner: str, spool: str, batch: int) -> list[str]:
        config = self._config
        srun = [] if config.srun is None else ["srun", *flags(config.srun), "-l", "-n", str(config.nodes_per_rank)]
        env = os.path.expandvars(os.path.expanduser(str(config.conda or config.venv or "-")))
        return [sys.executable, env, runner, spool, str(batch), *srun]


def flags(options: Mapping[str, str]) -> list[str]:
    return [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]


def memory_in_megabytes(options: Mapping[str, str], cpus: int, per_cpu_gb: float) -> tuple[str, float]:
    """Return the name of the option by which the job asks for memory, and its value for so much per CPU."""
    if "mem" in options:
        return "mem", per_cpu_gb * cpus * 1024
    return "mem-per-cpu", per_cpu_gb * 1024


def allowance_in(options: Mapping[str, str], cpus: int) -> Allowance:
    for_node = parse_gigabytes(options.get("mem", ""))
    memory = for_node / cpus if for_node else parse_gigabytes(options.get("mem-per-cpu", ""))
    return Allowance(memory, parse_minutes(options.get("time", "")))
