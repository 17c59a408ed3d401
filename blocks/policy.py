"""How hard a run tries."""

from prefect.blocks.core import Block

from rankmedic.blocks.lookup import read_block
from rankmedic.model.policy import Policy, PolicyFields
from rankmedic.supervision.rules.policy import make_policy


class RetryPolicy(Block, PolicyFields):
    """The budgets, waits and limits of a supervised run.

    Example:
        ```python
        from rankmedic.blocks import RetryPolicy

        policy = RetryPolicy.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "Rankmedic Retry Policy"
    _block_type_slug = "rankmedic-retry-policy"


def retry_policy(block: str) -> Policy:
    fields = read_block(block, ("rankmedic-retry-policy",))[1]
    return make_policy(Policy(), {name: fields[name] for name in fields.keys() & Policy.model_fields.keys()})
