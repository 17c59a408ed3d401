"""A real SMTP server on loopback."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.servers import free_port


@contextmanager
def mail_server():
    """Yield its Apprise URL, and the list of the messages that it receives."""
    messages = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    controller = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    controller.start()
    try:
        yield f"mailto://127.0.0.1:{controller.port}?from=night@example.com&to=oncall@example.com", messages
    finally:
        controller.stop()
