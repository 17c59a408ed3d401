"""Turns the name of a block into the settings that a run takes."""

from rankmedic.blocks.policy import retry_policy
from rankmedic.blocks.slack import slack_settings
from rankmedic.blocks.storage import s3_access

__all__ = ["retry_policy", "s3_access", "slack_settings"]
