"""Where the summary goes."""

from typing import Literal, Self

from prefect.blocks.core import Block
from pydantic import ConfigDict, Field, SecretStr, ValidationError, model_validator

from rankmedic.blocks.lookup import read_block
from rankmedic.errors import RankmedicError
from rankmedic.outputs.slack.settings import API_URL, SlackSettings
from rankmedic.outputs.timing import When


class SlackNotifier(Block):
    """Where rankmedic posts the summary of a run: an incoming webhook, or a bot token with a channel.

    Example:
        ```python
        from rankmedic.blocks import SlackNotifier

        slack = SlackNotifier.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "Rankmedic Slack"
    _block_type_slug = "rankmedic-slack"
    model_config = ConfigDict(hide_input_in_errors=True)

    webhook_url: SecretStr | None = Field(None, description="An incoming webhook. It gets one message for each run.")
    bot_token: SecretStr | None = Field(None, description="An xoxb- token with chat:write and files:write.")
    channel: str | None = Field(
        None, max_length=100, description="The id or name of the channel that the bot posts to."
    )
    when: Literal["always", "trouble", "failure"] = Field(
        "always", description="Post always, on trouble (a failure, a recovery or a warning), or only on failure."
    )
    mention: list[str] = Field(
        default_factory=list,
        max_length=20,
        description="Member ids (U…), group ids (S…) or `here`, mentioned only when someone must act.",
    )
    late_after: str | None = Field(None, max_length=30, description="Send a notice if a run takes this long, as in 6h.")
    late_at: str | None = Field(
        None, max_length=60, description="Send a notice if a run is still going at this hour, as in 07:00 Europe/Paris."
    )
    api_url: str = Field(API_URL, title="API URL", description="Slack's Web API. Change it for GovSlack or a proxy.")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        try:
            self.settings()
        except RankmedicError as error:
            raise ValueError(str(error)) from None
        return self

    def settings(self) -> SlackSettings:
        return SlackSettings(
            webhook_url=self.webhook_url.get_secret_value() if self.webhook_url else None,
            bot_token=self.bot_token.get_secret_value() if self.bot_token else None,
            channel=self.channel,
            api_url=self.api_url,
            late_after=self.late_after,
            late_at=self.late_at,
            when=When(self.when),
            mention=tuple(self.mention),
        )


def slack_settings(block: str | None) -> SlackSettings | None:
    """From the named block, ours or Prefect's own Slack webhook, or else from the environment."""
    if block is None:
        return SlackSettings.from_environment()
    slug, fields = read_block(block, ("rankmedic-slack", "slack-webhook", "slack-incoming-webhook"))
    try:
        return (
            SlackNotifier(**fields) if slug == "rankmedic-slack" else SlackNotifier(webhook_url=fields["url"])
        ).settings()
    except ValidationError as error:
        raise RankmedicError(f"the block {block} is not usable: {error.errors()[0]['msg']}") from None
