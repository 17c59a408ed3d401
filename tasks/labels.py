"""The labels that lead from a flow run to its journals. A hook cannot load the pipeline, since that would run it."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client

from rankmedic.tasks.pacing import pace

PREFIX = "rankmedic.supervise."


@dataclass(frozen=True, slots=True, kw_only=True)
class Supervision:
    """One `supervise` task of a flow run."""

    name: str
    logging_dir: str | None = None
    run: str | None = None
    """Both are None until the work has been loaded."""
    spec: str | None = None
    slack_block: str | None = None
    notify_block: str | None = None
    storage_block: str | None = None
    has_ended: bool = False


_unsent: dict[UUID, dict[str, str]] = defaultdict(dict)
_sending = threading.Lock()


def note(flow_run: UUID, task: str, supervision: Supervision) -> None:
    known = {name: value for name, value in asdict(supervision).items() if value}
    _unsent[flow_run][PREFIX + task] = json.dumps(known)


def send_noted() -> None:
    """The tasks of one flow run share a request."""
    with _sending:
        for flow_run, labels in list(_unsent.items()):
            if not labels:
                continue
            pace.wait()
            sent = dict(labels)
            with suppress(Exception), get_client(sync_client=True) as client:  # Prefect being down stops no rank
                client.update_flow_run_labels(flow_run, dict(sent))
            for name, value in sent.items():
                if labels[name] == value:
                    del labels[name]


def supervisions_in(labels: dict[str, Any]) -> list[Supervision]:
    names = {each.name for each in fields(Supervision)}
    stored = (json.loads(value) for name, value in labels.items() if name.startswith(PREFIX))
    return [Supervision(**{name: each[name] for name in names & each.keys()}) for each in stored]
