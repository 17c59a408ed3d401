"""From the parameters of a `run_pipeline` flow run to the run that they ask for."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from rankmedic.app.request import Request
from rankmedic.errors import RankmedicError
from rankmedic.model.policy import Policy


def date_in(timezone: str, moment: datetime) -> date:
    try:
        return moment.astimezone(ZoneInfo(timezone)).date()
    except (ValueError, LookupError):
        raise RankmedicError(f"{timezone!r} is no time zone; write it as in Europe/Paris") from None


def request_of(parameters: Mapping[str, Any], scheduled: datetime) -> Request:
    """`scheduled` stays the same when a flow run starts late or is retried, so that night finds its folder again."""
    given = {name: value for name, value in parameters.items() if value is not None}
    stated = {name: given[name] for name in Policy.model_fields if name in given}
    given |= {
        "policy": {**given.get("policy", {}), **stated},
        "args": tuple(map(str, given.get("args", ()))),
        "drop_inputs": tuple(given.get("drop_inputs", ())),
        "output_dirs": tuple(given.get("output_dirs", ())),
        "redo": tuple([given["redo"]] if isinstance(given.get("redo"), str) else given.get("redo", ())),
        "scheduled_date": date_in(given.get("timezone", "UTC"), scheduled),
    }
    return Request(**{field.name: given[field.name] for field in fields(Request) if field.name in given})
