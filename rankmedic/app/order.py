"""A request with its blocks read, which is all that a supervisor needs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from rankmedic.app.request import Request
from rankmedic.errors import RankmedicError, describe
from rankmedic.model.policy import Policy
from rankmedic.outputs.archive import store_refusal
from rankmedic.outputs.notify.notifier import Notifier, one_line_report
from rankmedic.outputs.notify.recipients import Recipients, recipients_from_environment, recipients_with
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.storage.access import S3Access
from rankmedic.storage.folder import Folder
from rankmedic.supervision.rules.policy import make_policy

log = logging.getLogger(__name__)


class Blocks(Protocol):
    """Reads stored settings by name. The module `rankmedic.blocks.settings` does so from Prefect."""

    def retry_policy(self, block: str) -> Policy: ...

    def s3_access(self, block: str) -> S3Access: ...

    def recipients(self, slack_block: str | None, notify_block: str | None) -> Recipients | None: ...


@dataclass(frozen=True, kw_only=True)
class Orchestration:
    """The Prefect flow run that a run is a part of."""

    flow_run: str | None = None
    is_retry: bool = False
    """The flow run or the task is being tried again."""
    link: str | None = None
    is_deployed: bool = False
    """Its page has a Retry button, and a command would name the paths of a worker."""
    has_hooks: bool = False
    """They report a run that is stopped before it has a journal."""


@dataclass(frozen=True)
class Order:
    request: Request
    policy: Policy
    recipients: Recipients | None
    orchestration: Orchestration
    fetch_access: Callable[[], S3Access] | None = field(default=None, repr=False)
    """Gives the storage block's credentials, afresh each time."""


def order_of(request: Request, blocks: Blocks | None, orchestration: Orchestration | None = None) -> Order:
    orchestration = orchestration or Orchestration()
    recipients = None
    with refusal_reported(request, lambda: recipients or _usable_recipients(), orchestration.link):
        if blocks is None:
            recipients = recipients_from_environment()
            return Order(request, make_policy(Policy(), request.policy), recipients, orchestration)
        recipients = blocks.recipients(request.slack_block, request.notify_block)
        base = blocks.retry_policy(request.policy_block) if request.policy_block else Policy()
        fetch = partial(blocks.s3_access, request.storage_block) if request.storage_block else None
        return Order(request, make_policy(base, request.policy), recipients, orchestration, fetch)


def _usable_recipients() -> Recipients | None:
    """If the settings of one notifier are the reason for a refusal, another can still tell of it."""
    with suppress(RankmedicError):
        return recipients_from_environment()
    with suppress(RankmedicError):
        return recipients_with(None)
    slack = SlackSettings.from_environment()
    return Recipients(slack, slack, ()) if slack else None


@contextmanager
def refusal_reported(
    request: Request, find_recipients: Callable[[], Recipients | None], link: str | None
) -> Iterator[None]:
    """On an error, say and record that the night did not start, since silence would pass for a good night."""
    try:
        yield
    except Exception as error:
        if request.is_dry_run or not {"-h", "--help"}.isdisjoint(request.args):
            raise
        problem = str(error if isinstance(error, RankmedicError) else RankmedicError(describe(error)))
        report = one_line_report(request.title, "could not start", link, problem, request.dates)
        with suppress(RankmedicError):  # the notifier's settings may be what is wrong
            recipients = find_recipients()
            if recipients and (unsent := Notifier(recipients).send(report)):
                log.warning("%s", unsent)
        if (root := request.history or request.only_new) and not request.last_date:
            with suppress(RankmedicError):  # so may the storage
                store_refusal(Folder.open(root), report)
        raise
