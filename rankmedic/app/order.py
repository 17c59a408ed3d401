"""A request with its blocks read, which is all that a supervisor needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from rankmedic.app.request import Request
from rankmedic.errors import RankmedicError, describe
from rankmedic.model.policy import Policy
from rankmedic.outputs.slack.notifier import Notifier
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.storage.access import S3Access
from rankmedic.supervision.policy import make_policy


class Blocks(Protocol):
    """Reads stored settings by name. The module `rankmedic.blocks.settings` does so from Prefect."""

    def retry_policy(self, block: str) -> Policy: ...

    def s3_access(self, block: str) -> S3Access: ...

    def slack_settings(self, block: str | None) -> SlackSettings | None: ...


@dataclass(frozen=True, kw_only=True)
class Orchestration:
    """The Prefect flow run that a run is a part of."""

    flow_run: str | None = None
    link: str | None = None
    is_deployed: bool = False
    """Its page has a Retry button, and a command would name the paths of a worker."""
    has_hooks: bool = False
    """They tell Slack of a run that is stopped before it has a journal."""


@dataclass(frozen=True)
class Order:
    request: Request
    policy: Policy
    slack: SlackSettings | None
    orchestration: Orchestration
    fetch_access: Callable[[], S3Access] | None = field(default=None, repr=False)
    """Gives the storage block's credentials, afresh each time."""


def order_of(request: Request, blocks: Blocks | None, orchestration: Orchestration | None = None) -> Order:
    slack, orchestration = None, orchestration or Orchestration()
    with refusal_posted(request, lambda: slack, orchestration.link):
        slack = blocks.slack_settings(request.slack_block) if blocks else SlackSettings.from_environment()
        base = blocks.retry_policy(request.policy_block) if blocks and request.policy_block else Policy()
        fetch = partial(blocks.s3_access, request.storage_block) if blocks and request.storage_block else None
        return Order(request, make_policy(base, request.policy), slack, orchestration, fetch)


@contextmanager
def refusal_posted(request: Request, slack: Callable[[], SlackSettings | None], link: str | None) -> Iterator[None]:
    """On an error, say that the night did not start, since silence would pass for a good one."""
    try:
        yield
    except Exception as error:
        with suppress(RankmedicError):  # the Slack settings may be what is wrong
            if not request.is_dry_run and {"-h", "--help"}.isdisjoint(request.args) and (settings := slack()):
                problem = str(error if isinstance(error, RankmedicError) else RankmedicError(describe(error)))
                Notifier(settings).send_one_line(request.title, "could not start", link, problem, request.dates)
        raise
