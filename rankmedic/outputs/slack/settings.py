"""Where a summary goes, and when."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from rankmedic.errors import RankmedicError
from rankmedic.outputs.timing import Timing, timing_from
from rankmedic.text.secrets import remember_secrets

API_URL = "https://slack.com/api/"


@dataclass(frozen=True, kw_only=True)
class SlackSettings(Timing):
    webhook_url: str | None = field(default=None, repr=False)
    bot_token: str | None = field(default=None, repr=False)
    channel: str | None = None
    api_url: str = API_URL
    mention: tuple[str, ...] = ()
    """Ids of members (`U…`) and user groups (`S…`), or `here` or `channel`."""

    def __post_init__(self) -> None:
        path = (self.webhook_url or "").partition("//")[2].partition("/")[2]  # an HTTP client's errors show it alone
        remember_secrets([self.bot_token, self.webhook_url, path if "/" in path else None])
        super().__post_init__()
        if not self.webhook_url and not (self.bot_token and self.channel):
            raise RankmedicError("Slack needs a webhook URL, or a bot token together with a channel (SLACK_CHANNEL)")
        for name in self.mention:
            if not re.fullmatch(r"[UWS][A-Z0-9]{2,20}|here|channel", name):
                raise RankmedicError(
                    f"cannot mention {name!r} in Slack: give a member id (U…), a group id (S…) or here"
                )

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self | None:
        """None if no variable names a place to post to."""
        value = {name: text.strip() for name, text in environment.items() if name.startswith("SLACK_")}.get
        if not value("SLACK_WEBHOOK_URL") and not value("SLACK_BOT_TOKEN"):
            return None
        timing = timing_from(environment)
        return cls(
            webhook_url=value("SLACK_WEBHOOK_URL"),
            bot_token=value("SLACK_BOT_TOKEN"),
            channel=value("SLACK_CHANNEL"),
            api_url=value("SLACK_API_URL") or API_URL,
            when=timing.when,
            late_after=timing.late_after,
            late_at=timing.late_at,
            mention=tuple(re.findall(r"[^\s,;@<>]+", value("SLACK_MENTION") or "")),
        )

    @property
    def uses_bot(self) -> bool:
        return bool(self.bot_token and self.channel)
