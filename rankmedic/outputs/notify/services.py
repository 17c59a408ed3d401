"""The services other than Slack, which are reached through Apprise."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from rankmedic.errors import RankmedicError
from rankmedic.outputs.notify.letter import Format, Letter, Markup
from rankmedic.text.secrets import NOTIFY_URL, remember_secrets, secrets_of_notify_urls


class Service(Protocol):
    """It is pickled on its way to the supervisor's process."""

    @property
    def name(self) -> str: ...

    def send(self, letter: Letter) -> None:
        """Raise any error if the letter was not delivered."""


@dataclass(frozen=True)
class AppriseUrl:
    url: str = field(repr=False)
    name: str

    def send(self, letter: Letter) -> None:
        from apprise import Apprise, NotifyType

        client = Apprise(self.url)
        title, body = letter.title_and_body(format_of(client))
        with apprise_errors() as errors:
            is_delivered = client.notify(body, title, NotifyType(letter.severity.value))
        if not is_delivered:
            raise RankmedicError(" ".join(errors) or "it was refused")


def services_at(urls: str) -> tuple[AppriseUrl, ...]:
    """Read Apprise URLs that are separated by spaces, and refuse one that Apprise cannot use."""
    if not urls.strip():
        return ()
    from apprise import Apprise

    remember_secrets(secrets_of_notify_urls(urls))
    services = []
    for number, url in enumerate(urls.split(), 1):
        with apprise_errors():
            service = Apprise.instantiate(url)
        if service is None:
            raise RankmedicError(f"URL {number} of {NOTIFY_URL} is not one that Apprise can use. Check its form")
        services.append(AppriseUrl(url, str(service.service_name)))
    return tuple(services)


def format_of(client: Any) -> Format:
    """Return what the service of an Apprise client takes, when it is sent text that needs no conversion."""
    service = client[0]
    formats = service.notify_format  # from Apprise 2 on, a service may list several, with its default first
    default = formats[0] if isinstance(formats, tuple | list) else formats
    markup = Markup[str(getattr(default, "value", default)).upper()]
    return Format(markup, service.body_maxlen, service.title_maxlen)


@contextmanager
def apprise_errors() -> Iterator[list[str]]:
    """Collect Apprise's warnings, and keep its log from being shown, since that may quote a URL."""
    errors: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            errors.append(record.getMessage())

    logger, collector = logging.getLogger("apprise"), Collector(logging.WARNING)
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(collector)
    try:
        yield errors
    finally:
        logger.removeHandler(collector)
        logger.propagate = propagates
