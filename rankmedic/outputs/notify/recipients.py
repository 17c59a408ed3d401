"""Who is told of a run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from rankmedic.outputs.notify.services import Service, services_at
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.outputs.timing import Timing, timing_from
from rankmedic.text.secrets import NOTIFY_URL


@dataclass(frozen=True)
class Recipients:
    timing: Timing
    slack: SlackSettings | None
    services: tuple[Service, ...]


def recipients_with(slack: SlackSettings | None, blocks: Sequence[Service] = ()) -> Recipients | None:
    """Add the services of `RANKMEDIC_NOTIFY_URL`. Return None if nobody listens."""
    services = (*services_at(os.environ.get(NOTIFY_URL, "")), *blocks)
    if slack is None and not services:
        return None
    return Recipients(slack or timing_from(), slack, services)


def recipients_from_environment() -> Recipients | None:
    return recipients_with(SlackSettings.from_environment())
