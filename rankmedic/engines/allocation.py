"""Says how many cores and GPUs each attempt is given. Pure."""

import re
from collections.abc import Mapping

from rankmedic.model.engines import ArrayConfig, EngineConfig, KubernetesConfig, RayConfig, SlurmConfig
from rankmedic.model.usage import Allocation, EngineKind


def allocation_of(config: EngineConfig) -> Allocation:
    if isinstance(config, SlurmConfig):
        return _of_sbatch(EngineKind.SLURM, config.sbatch)
    if isinstance(config, ArrayConfig):
        return _of_sbatch(EngineKind.ARRAY, config.script.options)
    if isinstance(config, RayConfig):
        return Allocation(EngineKind.RAY, config.cpus * config.nodes_per_rank, config.gpus * config.nodes_per_rank)
    if isinstance(config, KubernetesConfig):
        from rankmedic.engines.kubernetes.spec import PodWriter

        limits = (config.template["spec"]["containers"][0].get("resources") or {}).get("limits") or {}
        of_template = sum(_count(str(amount)) for name, amount in limits.items() if name.endswith("/gpu"))
        cpus = PodWriter(config=config, pipeline="", night=None).cpus
        return Allocation(EngineKind.KUBERNETES, cpus, config.gpus or of_template)
    return Allocation(EngineKind.LOCAL)


def _of_sbatch(engine: EngineKind, options: Mapping[str, str]) -> Allocation:
    def number(name: str) -> int:
        return _count(options.get(name, ""))

    nodes = _count(options.get("nodes", "").partition("-")[0]) or 1
    tasks = number("ntasks") or nodes * (number("ntasks-per-node") or 1)
    gres = [each for each in options.get("gres", "").split(",") if each.partition(":")[0] == "gpu"]
    per_node = number("gpus-per-node") or sum(_count(each) or 1 for each in gres)
    gpus = number("gpus") or per_node * nodes or number("gpus-per-task") * tasks
    cpus = number("cpus-per-task") * tasks or number("cpus-per-gpu") * gpus or tasks
    return Allocation(engine, cpus, gpus)


def _count(text: str) -> int:
    """Add up the counts in a value such as `2`, `a100:2` or `a100:2,v100:1`."""
    return sum(map(int, re.findall(r"(?:^|[:,])(\d+)(?=,|$)", text)))
