"""Any of Prefect's notification blocks, as a recipient of the report."""

from dataclasses import dataclass, field
from typing import Any

import prefect.blocks.notifications  # noqa: F401 - it registers Prefect's own types
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.plugins import load_prefect_collections
from prefect.utilities.dispatch import get_registry_for_type

from rankmedic.blocks.lookup import read_block
from rankmedic.blocks.slack import slack_settings
from rankmedic.errors import RankmedicError
from rankmedic.outputs.notify.letter import Format, Letter
from rankmedic.outputs.notify.recipients import Recipients, recipients_with
from rankmedic.outputs.notify.services import apprise_errors, format_of
from rankmedic.text.secrets import remember_secrets, secrets_in, secrets_of_notify_urls


@dataclass(frozen=True)
class NotificationService:
    """It holds the block's fields, so that the supervisor can send without Prefect's server."""

    name: str
    slug: str
    fields: dict[str, Any] = field(repr=False)

    def send(self, letter: Letter) -> None:
        block_type = _notification_types()[self.slug]
        severity = {"notify_type": letter.severity.value} if "notify_type" in block_type.model_fields else {}
        with apprise_errors():
            block: Any = block_type(**self.fields | severity)
            client = getattr(block, "_apprise_client", None)  # Prefect has no public way to ask for a service's limits
            subject, body = letter.title_and_body(format_of(client) if client else Format())
            with block.raise_on_failure():
                try:
                    block.notify(body, subject or None)
                except Exception as error:
                    raise RankmedicError(getattr(error, "log", "") or repr(error)) from None


def recipients(slack_block: str | None, notify_block: str | None) -> Recipients | None:
    """Return the recipients that these blocks and the environment name."""
    return recipients_with(slack_settings(slack_block), [_service(notify_block)] if notify_block else [])


def _service(block: str) -> NotificationService:
    slug, fields = read_block(block, sorted(_notification_types()))
    remember_secrets([*secrets_in(fields), *secrets_of_notify_urls(str(fields.get("url") or ""))])
    remember_secrets(str(value) for name, value in fields.items() if name.endswith(("_key", "_id")) and value)
    return NotificationService(f"The block {block}", slug, fields)


def _notification_types() -> dict[str, type[Block]]:
    load_prefect_collections()
    registered = get_registry_for_type(Block) or {}
    return {slug: each for slug, each in registered.items() if issubclass(each, NotificationBlock)}
