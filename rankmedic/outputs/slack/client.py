"""Delivers a message through slack-sdk, which by itself retries neither a 429 nor a 5xx."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, stop_before_delay

from rankmedic.errors import describe
from rankmedic.outputs.slack.message import Message
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact

if TYPE_CHECKING:
    from slack_sdk import WebClient

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 1.0
TOTAL_SECONDS = 180
REQUEST_SECONDS = 60

_PASSING = ("ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout")
_REVOKED_WEBHOOK = "the webhook was revoked or its URL is wrong; make a new one"
_BAD_TOKEN = "Slack does not accept the bot token; reinstall the app and copy its xoxb- token"
_CAUSES = {
    "channel_not_found": "no such channel, or it is private and the bot is not in it; use its id, and /invite the bot",
    "not_in_channel": "the bot is not a member of the channel; /invite it there",
    "missing_scope": "the token lacks a scope; add chat:write and files:write, then reinstall the app",
    "is_archived": "the channel is archived",
    "channel_is_archived": "the channel is archived",
    "action_prohibited": "an administrator has forbidden posting this way",
    **dict.fromkeys(("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"), _BAD_TOKEN),
    **dict.fromkeys(("no_service", "no_service_id", "no_active_hooks", "invalid_token", "no_team"), _REVOKED_WEBHOOK),
}

# The clients log their URL, and a webhook's URL is a secret.
_silent = logging.Logger("slack", logging.CRITICAL + 1)


@dataclass
class SlackFailure(Exception):
    error: str
    status: int | None = None
    """None if there was no answer."""
    retry_after: float | None = None
    final: bool = False

    @property
    def passes(self) -> bool:
        return not self.final and (self.status in (None, 429) or (self.status or 0) >= 500 or self.error in _PASSING)

    def __str__(self) -> str:
        status = f"HTTP {self.status} " if self.status not in (None, 200) else ""
        return f"{status}{self.error}".strip() + (f": {_CAUSES[self.error]}" if self.error in _CAUSES else "")


class Slack:
    def __init__(self, settings: SlackSettings) -> None:
        self._settings = settings
        from slack_sdk import WebClient  # only a run that posts need wait for this import

        self._web = WebClient(
            settings.bot_token, settings.api_url.rstrip("/") + "/", REQUEST_SECONDS, retry_handlers=[], logger=_silent
        )

    def send(self, message: Message, **options: Any) -> Mapping[str, Any]:
        """Returns Slack's answer, which is empty from a webhook."""
        content: dict[str, Any] = {
            "text": message.text,
            "blocks": list(message.blocks) or None,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        if self._settings.uses_bot:
            return self.call(
                lambda web: web.chat_postMessage(channel=str(self._settings.channel), **content, **options)
            )
        return self._retrying(lambda: self._to_webhook(content))

    def call(self, method: "Callable[[WebClient], Any]", *, is_idempotent: bool = False) -> Mapping[str, Any]:
        return self._retrying(lambda: method(self._web).data, is_idempotent=is_idempotent)

    def _to_webhook(self, content: dict[str, Any]) -> Mapping[str, Any]:
        from slack_sdk import WebhookClient

        client = WebhookClient(str(self._settings.webhook_url), REQUEST_SECONDS, retry_handlers=[], logger=_silent)
        answer = client.send_dict({key: value for key, value in content.items() if value is not None})
        if answer.status_code != 200:
            raise self._failure(answer.body, answer.status_code, answer.headers)
        if answer.body.lstrip().startswith("<"):
            # Slack redirects a webhook URL that it does not know to its documentation, and urllib follows.
            raise SlackFailure(f"the answer was a web page, so {_REVOKED_WEBHOOK}", answer.status_code)
        return {}

    def _retrying(self, request: Callable[[], Mapping[str, Any]], *, is_idempotent: bool = False) -> Mapping[str, Any]:
        from slack_sdk.errors import SlackApiError

        def once() -> Mapping[str, Any]:
            try:
                return request()
            except SlackFailure:
                raise
            except SlackApiError as error:
                answer = error.response
                if isinstance(answer, dict):  # the body was not JSON
                    raise self._failure("", answer["status"], answer["headers"]) from None
                raise self._failure(str(answer.get("error", "")), answer.status_code, answer.headers) from None
            except TimeoutError:
                # urllib wraps a time-out while connecting or sending in a URLError, so this request went out whole.
                words = f"no answer in {REQUEST_SECONDS} s, though the message may have arrived"
                raise SlackFailure(words, final=not is_idempotent) from None
            except Exception as error:
                raise SlackFailure(self._safe(describe(error)), final=not isinstance(error, OSError)) from None

        return Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, SlackFailure) and error.passes),
            stop=stop_after_attempt(ATTEMPTS) | stop_before_delay(TOTAL_SECONDS),
            wait=_wait,
            reraise=True,
        )(once)

    def _failure(self, error: str, status: int, headers: Mapping[str, Any]) -> SlackFailure:
        after = next((str(value) for name, value in headers.items() if name.lower() == "retry-after"), "")
        return SlackFailure(self._safe(error), status, float(after) if after.isdecimal() else None)

    def _safe(self, text: str) -> str:
        return " ".join(redact(printable(text)).split())[:200]


def _wait(state: RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    assert isinstance(failure, SlackFailure)
    return FIRST_WAIT_SECONDS * 2 ** (state.attempt_number - 1) if failure.retry_after is None else failure.retry_after
