"""Turns the options for Kubernetes into the configuration of its engine."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from rankmedic.errors import PipelineError, describe
from rankmedic.model.engines import MAIN_CONTAINER, KubernetesConfig
from rankmedic.storage.files import is_local
from rankmedic.text.resources import parse_minutes

RESOURCES = ("workers", "cpus", "gpus", "mem_per_cpu_gb", "time", "ranks_per_job")
MAX_PODS = 1000
"""How many pods run at once, unless the user says otherwise."""
MAX_TEMPLATE_BYTES = 1 << 20


def pod_config(
    image: str | None, namespace: str | None, template_file: object, resources: Mapping[str, Any]
) -> KubernetesConfig:
    """The configuration's `workers` is 0 if the user gave no number."""
    template = _read_template(str(template_file)) if template_file else {"metadata": {}, "spec": {}}
    containers = template["spec"]["containers"] = template["spec"].get("containers") or [{}]
    image = image or containers[0].get("image")
    if not image:
        raise PipelineError("the kubernetes engine needs --image, or a --pod-template that names one")
    containers[0]["image"] = image
    unknown = next((name for name in resources if name not in RESOURCES), None)
    if unknown:
        raise PipelineError(f"the resources of a pod are {', '.join(RESOURCES)}, and not {unknown}")
    numbers = {name: value for name, value in resources.items() if name != "time" and value is not None}
    for name, value in numbers.items():
        if not isinstance(value, int | float) or value <= 0:
            raise PipelineError(f"--{name.replace('_', '-')} must be a number above 0, not {value!r}")
    return KubernetesConfig(
        namespace=namespace or template["metadata"].pop("namespace", None) or None,
        template=template,
        workers=numbers.get("workers", 0),
        cpus=numbers.get("cpus"),
        gpus=numbers.get("gpus"),
        memory_gb=numbers.get("mem_per_cpu_gb"),
        minutes=minutes_of(resources.get("time")),
        ranks_per_job=numbers.get("ranks_per_job", 1),
    )


def minutes_of(time: str | float | None) -> int | None:
    if time is None:
        return None
    text = f"{time:g}" if isinstance(time, float) else str(time)
    minutes = parse_minutes(text)
    if minutes is None:
        raise PipelineError(f"--time must be minutes, H:M:S or D-H:M:S, not {time!r}")
    return minutes


def for_stage(config: KubernetesConfig, workers: int, written: Iterable[str]) -> KubernetesConfig:
    """Refuse a folder whose content would vanish with the pod."""
    for folder in written:
        if is_local(folder) and not config.is_shared(folder):
            raise PipelineError(
                f"pods cannot reach {folder}, which is on this machine. Use a URL such as s3://..., or mount a shared "
                "volume at that path with --pod-template"
            )
    return replace(config, workers=config.workers or min(workers, MAX_PODS))


def _read_template(file: str) -> dict[str, Any]:
    """Take a Pod, a pod template with `metadata` and `spec`, or a bare pod spec."""
    try:
        path = os.path.expanduser(file)
        if os.path.getsize(path) > MAX_TEMPLATE_BYTES:
            raise PipelineError(f"the pod template {file} is over {MAX_TEMPLATE_BYTES >> 20} MB")
        documents = [_without_nulls(each) for each in _documents(Path(path).read_bytes()) if each is not None]
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise PipelineError(f"cannot read the pod template {file}: {' '.join(describe(error).split())}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise PipelineError(f"the pod template {file} must hold one Pod, as YAML or JSON")
    given = documents[0]
    kind = given.get("kind", "Pod")
    if kind not in ("Pod", "PodTemplate"):
        raise PipelineError(f"the pod template {file} holds a {kind}, and must hold a Pod")
    given = given.get("template") or given
    is_bare = given.keys().isdisjoint({"spec", "metadata", "kind"})
    spec = given if is_bare else given.get("spec", {})
    metadata = given.get("metadata", {})
    containers = spec.get("containers", []) if isinstance(spec, dict) else None
    if not (isinstance(containers, list) and all(isinstance(each, dict) for each in (metadata, *containers))):
        raise PipelineError(f"in the pod template {file}, `spec` must be a mapping and `containers` a list of them")
    kept = {name: metadata[name] for name in ("labels", "annotations", "namespace") if metadata.get(name)}
    if main := kept.get("annotations", {}).get(MAIN_CONTAINER):
        containers.sort(key=lambda each: each.get("name") != main)
    return {"metadata": kept, "spec": spec}


def _documents(content: bytes) -> list[Any]:
    """PyYAML refuses some valid JSON, such as that indented with tabs."""
    try:
        return [json.loads(content)]
    except ValueError:
        return list(yaml.safe_load_all(content))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    return value.isoformat() if isinstance(value, date) else value  # JSON has no type for a date
