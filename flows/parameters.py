"""The parameters of `run_pipeline`, which Prefect reads from a function's signature and docstring."""

from collections.abc import Callable
from datetime import date
from inspect import Parameter, Signature
from typing import Any

from rankmedic.model.options import OPTIONS, Shape
from rankmedic.model.policy import Policy
from rankmedic.model.report import Report

_POLICY_FIELDS = ("backoff", "max_retries", "stall_timeout", "skip_bad_documents", "checkpoint_every", "wait_timeout")
_TYPES = {Shape.FLAG: bool, Shape.TEXT: str | None, Shape.LIST: str | list[str] | None}
_OWN: dict[str, tuple[Any, Any, str]] = {
    "pipeline": (
        str | Any,
        Parameter.empty,
        "SCRIPT.py or package.module, to run as a script. Or either followed by :NAME, where NAME is an executor or a "
        "function that returns one. From Python, it may also be an executor or a Command.",
    ),
    "params": (dict[str, Any] | None, None, "Arguments for that function. Prefect stores them in plain text."),
    "args": (list[str] | None, None, "The script's arguments, with {scheduled_date} filled in. Stored in plain text."),
    "scheduled_date": (
        date | str | None,
        None,
        "The date of the night, or FROM..TO for a backfill. By default, the flow run's scheduled date.",
    ),
    "timezone": (str, "UTC", "The time zone of the scheduled date."),
    "policy": (dict[str, Any] | None, None, "Any fields of the retry policy."),
    "resources": (
        dict[str, Any] | None,
        None,
        "Any of workers, cpus, gpus, mem_per_cpu_gb, time and ranks_per_job, for the pods.",
    ),
}
"""The type, default and description of each parameter that is not an option of the command line too."""


def with_run_parameters(function: Callable[..., Report]) -> Callable[..., Report]:
    """Give a function that takes `**options` a parameter for each option of a run."""
    declared = dict(_OWN)
    for name, option in OPTIONS.items():
        description = f"{option.help[0].upper()}{option.help[1:]}."
        if option.choices:
            description += f" One of {', '.join(option.choices)}."
        default = False if option.shape is Shape.FLAG else None
        # Prefect keeps the keyword `wait_for` for itself.
        declared["wait_for_input" if name == "wait_for" else name] = _TYPES[option.shape], default, description
    for name in _POLICY_FIELDS:
        field = Policy.model_fields[name]
        declared[name] = (int | None if field.annotation is int else float | None), None, str(field.description)

    parameters, lines = [], []
    for name, (annotation, default, description) in declared.items():
        kind = Parameter.POSITIONAL_OR_KEYWORD if name in ("pipeline", "params") else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(name, kind, default=default, annotation=annotation))
        lines.append(f"    {name}: {description}")
    function.__signature__ = Signature(parameters, return_annotation=Report)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": Report}
    function.__doc__ = "\n".join([str(function.__doc__), "", "Args:", *lines])
    return function
