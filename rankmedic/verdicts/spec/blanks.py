"""Fills the blanks in the built-in solutions, whose wording depends on the workload and the engine. Pure."""

from dataclasses import dataclass

from rankmedic.model.usage import EngineKind


@dataclass(frozen=True, slots=True)
class Circumstances:
    """Where a failure happened. The defaults are for a log of which nothing else is known."""

    engine: EngineKind | None = None
    is_command: bool = False
    can_drop_input: bool = True


def filled(template: str, where: Circumstances) -> str:
    has_options = where.is_command or where.engine is EngineKind.KUBERNETES
    blanks = {
        "workers": "`--workers`" if where.is_command else "`workers`",
        "more_memory": _more_memory(where, has_options=has_options),
        "more_time": _more_time(where, has_options=has_options),
        "ask_for_gpu": _ask_for_gpu(where, has_options=has_options),
        "job_setup": "`--setup`" if where.is_command else "`env_command`, `venv_path` or `condaenv`",
        "shorter_ranks": "" if where.is_command else "For later nights, more `tasks` make each rank shorter.",
        "spread_starts": "" if where.is_command else "Setting `randomize_start_duration` helps too.",
        "or_drop": ", or leave it out with `--drop-input FILE`" if where.can_drop_input else "",
    }
    return " ".join(template.format_map(blanks).split())


def _more_memory(where: Circumstances, *, has_options: bool) -> str:
    if where.engine is None:
        return "Run fewer `workers` on one machine. On a cluster, raise `mem_per_cpu_gb`."
    if where.engine is EngineKind.LOCAL:
        return f"Run fewer {'`--workers`' if where.is_command else '`workers`'}, or use a machine with more memory."
    if where.engine is EngineKind.ARRAY:
        return "Raise `--mem` in the script."
    return "Raise `--mem-per-cpu-gb`." if has_options else "Raise `mem_per_cpu_gb`."


def _more_time(where: Circumstances, *, has_options: bool) -> str:
    if where.engine is None:
        return "Raise `--rank-timeout` if you set it. On a cluster, raise the job's `time`."
    if where.engine is EngineKind.LOCAL:
        return "Raise `--rank-timeout`."
    if where.engine is EngineKind.ARRAY:
        return "Raise `--time` in the script."
    return f"Raise {'`--time`' if has_options else '`time` on the executor'}, and `--rank-timeout` if you set it."


def _ask_for_gpu(where: Circumstances, *, has_options: bool) -> str:
    if where.engine is EngineKind.LOCAL:
        return ""
    return f"On a cluster, set {'`--gpus`' if has_options else '`gpus_per_task`'}."
