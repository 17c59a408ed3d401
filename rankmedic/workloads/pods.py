"""Turns the options for Kubernetes into the configuration of its engine."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from rankmedic.errors import PipelineError, describe
from rankmedic.model.engines import POD_CODE, KubernetesConfig
from rankmedic.storage.files import is_local
from rankmedic.text.resources import parse_minutes

RESOURCES = ("workers", "cpus", "gpus", "mem_per_cpu_gb", "time", "ranks_per_job")
MAX_PODS = 1000
"""At once, unless the user says otherwise."""
MAX_TEMPLATE_BYTES = 1 << 20
MAX_CODE_BYTES = 64 << 20


def pod_config(
    image: str | None, namespace: str | None, template_file: object, resources: Mapping[str, Any]
) -> KubernetesConfig:
    """`workers` is 0 where the user gave none."""
    template = _read_template(str(template_file)) if template_file else {"spec": {}}
    containers = template["spec"]["containers"] = template["spec"].get("containers") or [{}]
    if not (image := image or containers[0].get("image")):
        raise PipelineError("the kubernetes engine needs --image, or a --pod-template that names one")
    containers[0]["image"] = image
    if unknown := next((name for name in resources if name not in RESOURCES), None):
        raise PipelineError(f"the resources of a pod are {', '.join(RESOURCES)}, and not {unknown}")
    numbers = {name: value for name, value in resources.items() if name != "time" and value is not None}
    if bad := next((name for name, value in numbers.items() if not isinstance(value, int | float) or value <= 0), None):
        raise PipelineError(f"--{bad.replace('_', '-')} must be a number above 0, not {numbers[bad]!r}")
    return KubernetesConfig(
        namespace=namespace or template.get("metadata", {}).pop("namespace", None),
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
    if (minutes := parse_minutes(f"{time:g}" if isinstance(time, float) else str(time))) is None:
        raise PipelineError(f"--time must be minutes, H:M:S or D-H:M:S, not {time!r}")
    return minutes


def for_stage(config: KubernetesConfig, workers: int, code: Iterable[str], written: Iterable[str]) -> KubernetesConfig:
    """Add the user's own files, and refuse a folder whose content would vanish with the pod."""
    mounts = [each.get("mountPath", "") for each in config.template["spec"]["containers"][0].get("volumeMounts", ())]
    for folder in filter(is_local, written):
        if not any(Path(folder).is_relative_to(mount) for mount in mounts):
            raise PipelineError(
                f"pods cannot reach {folder}, which is on this machine. Use a URL such as s3://..., or mount a shared "
                "volume at that path with --pod-template"
            )
    paths = [Path(each) for each in code if os.path.isfile(each)]
    if sum(path.stat().st_size for path in paths) > MAX_CODE_BYTES:
        raise PipelineError(f"the pipeline's own files are over {MAX_CODE_BYTES >> 20} MB. Put them into the image")
    files = {in_pod(str(path)): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}
    return replace(config, workers=config.workers or min(workers, MAX_PODS), files=files)


def in_pod(path: str) -> str:
    return POD_CODE + os.path.abspath(path)


def _read_template(file: str) -> dict[str, Any]:
    """Take a Pod, a pod template with `metadata` and `spec`, or a bare pod spec."""
    try:
        if os.path.getsize(path := os.path.expanduser(file)) > MAX_TEMPLATE_BYTES:
            raise PipelineError(f"the pod template {file} is over {MAX_TEMPLATE_BYTES >> 20} MB")
        documents = [each for each in yaml.safe_load_all(Path(path).read_bytes()) if each is not None]
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise PipelineError(f"cannot read the pod template {file}: {' '.join(describe(error).split())}") from None
    if len(documents) != 1 or not isinstance(given := documents[0], dict):
        raise PipelineError(f"the pod template {file} must hold one Pod, as YAML or JSON")
    if (kind := given.get("kind", "Pod")) not in ("Pod", "PodTemplate"):
        raise PipelineError(f"the pod template {file} holds a {kind}, and must hold a Pod")
    given = given.get("template") or given
    is_bare = given.keys().isdisjoint({"spec", "metadata", "kind"})
    spec, metadata = given if is_bare else given.get("spec") or {}, given.get("metadata") or {}
    containers = (spec.get("containers") or []) if isinstance(spec, dict) else None
    if not (isinstance(containers, list) and all(isinstance(each, dict) for each in (metadata, *containers))):
        raise PipelineError(f"in the pod template {file}, `spec` must be a mapping and `containers` a list of them")
    kept = {name: metadata[name] for name in ("labels", "annotations", "namespace") if metadata.get(name)}
    return {"metadata": kept, "spec": {name: value for name, value in spec.items() if value is not None}}
