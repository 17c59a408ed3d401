"""Where a summary goes, and when."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from rankmedic.errors import RankmedicError
from rankmedic.model.report import Report
from rankmedic.outputs.slack.lateness import late_from
from rankmedic.text.secrets import remember_secrets

API_URL = "https://slack.com/api/"


class When(StrEnum):
    ALWAYS = "always"
    TROUBLE = "trouble"
    """Anything but a clean night: a failure, a recovery, a warning or an alert."""
    FAILURE = "failure"


def is_clean(report: Report) -> bool:
    return (
        report.ok
        and not (report.warnings or report.alerts)
        and not any(stage.recovered or stage.warnings or stage.moved for stage in report.stages)
    )


@dataclass(frozen=True, kw_only=True)
class SlackSettings:
    webhook_url: str | None = field(default=None, repr=False)
    bot_token: str | None = field(default=None, repr=False)
    channel: str | None = None
    api_url: str = API_URL
    when: When = When.ALWAYS
    mention: tuple[str, ...] = ()
    """Ids of members (`U…`) and user groups (`S…`), or `here` or `channel`."""
    late_after: str | None = None
    late_at: str | None = None

    def __post_init__(self) -> None:
        path = (self.webhook_url or "").partition("//")[2].partition("/")[2]  # an HTTP client's errors show it alone
        remember_secrets([self.bot_token, self.webhook_url, path if "/" in path else None])
        late_from(0, self.late_after, self.late_at)  # refuses now what it could not read in the night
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
        when = (value("SLACK_WHEN") or When.ALWAYS).lower()
        if when not in tuple(When):
            raise RankmedicError(f"SLACK_WHEN must be one of {', '.join(When)}, not {when!r}")
        return cls(
            webhook_url=value("SLACK_WEBHOOK_URL"),
            bot_token=value("SLACK_BOT_TOKEN"),
            channel=value("SLACK_CHANNEL"),
            api_url=value("SLACK_API_URL") or API_URL,
            when=When(when),
            late_after=value("SLACK_LATE_AFTER"),
            late_at=value("SLACK_LATE_AT"),
            mention=tuple(re.findall(r"[^\s,;@<>]+", value("SLACK_MENTION") or "")),
        )

    @property
    def uses_bot(self) -> bool:
        return bool(self.bot_token and self.channel)

    def wants(self, report: Report) -> bool:
        if report.follows_a_bad_night or report.follows_a_bad_run:
            return True
        return {When.ALWAYS: True, When.TROUBLE: not is_clean(report), When.FAILURE: not report.ok}[self.when]
