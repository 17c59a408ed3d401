"""Turns the name of a block into the settings that a run takes."""

from rankmedic.blocks.notification import recipients
from rankmedic.blocks.policy import retry_policy
from rankmedic.blocks.storage import s3_access

__all__ = ["recipients", "retry_policy", "s3_access"]
