"""Finds the cluster, the user and the namespace, by kubectl's rules."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rankmedic.errors import PipelineError, describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    cluster: Mapping[str, Any]
    user: Mapping[str, Any]
    """Both as a kubeconfig has them, with absolute paths."""
    namespace: str


def current_context() -> Context:
    """Take that of `KUBECONFIG`, or else of the pod's service account, or else of `~/.kube/config`."""
    try:
        if listed := os.environ.get("KUBECONFIG"):
            return _from_files([Path(each).expanduser() for each in listed.split(os.pathsep) if each])
        if "KUBERNETES_SERVICE_HOST" in os.environ and (SERVICE_ACCOUNT / "token").exists():
            return _of_service_account()
        return _from_files([Path("~/.kube/config").expanduser()])
    except yaml.YAMLError as error:  # its own text would quote the file, which holds credentials
        place = getattr(error, "problem_mark", None)
        problem = f"line {place.line + 1} of {place.name} is not valid YAML" if place else "it is not valid YAML"
    except ValueError as error:
        problem = str(error)
    except (OSError, LookupError, TypeError, AttributeError) as error:
        problem = describe(error)
    raise PipelineError(f"there is no usable Kubernetes configuration: {problem}")


def _of_service_account() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Context(
        cluster={"server": f"https://{address}", "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
        namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
    )


def _from_files(files: list[Path]) -> Context:
    """The first file that has a name, or a current context, wins. A file that is not there is passed over."""
    present = [file for file in files if file.exists()]
    if not present:
        raise ValueError(f"there is no file {' or '.join(map(str, files))}")
    current = None
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for file in present:
        with file.open("rb") as stream:
            content = yaml.safe_load(stream) or {}
        current = current or content.get("current-context")
        for kind in ("context", "cluster", "user"):
            for each in content.get(f"{kind}s") or ():
                entries.setdefault((kind, each["name"]), _with_absolute_paths(each.get(kind) or {}, file.parent))
    if not current:
        raise ValueError("no context is current. Choose one with `kubectl config use-context`")

    def entry(kind: str, name: str) -> dict[str, Any]:
        if (kind, name) not in entries:
            raise ValueError(f"it has no {kind} named {name!r}")
        return entries[kind, name]

    context = entry("context", current)
    cluster = entry("cluster", context.get("cluster", ""))
    if not cluster.get("server"):
        raise ValueError(f"the cluster {context['cluster']!r} has no server")
    user = entry("user", context["user"]) if context.get("user") else {}
    return Context(cluster, user, context.get("namespace") or "default")


def _with_absolute_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    for name in _FILE_FIELDS:
        if entry.get(name):
            entry[name] = str(folder.absolute() / entry[name])
    plugin = entry.get("exec") or {}
    if "/" in plugin.get("command", ""):  # a bare name is looked for on the PATH
        plugin["command"] = str(folder.absolute() / plugin["command"])
    return entry
