"""A run as it is asked for: plain values that may be stored as flow parameters, and so hold no secret."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.record import History
from rankmedic.app.ranks import parse_ranks
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import StorageError
from rankmedic.model.policy import Policy
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.storage.renewal import s3_credentials
from rankmedic.supervision.policy import make_policy
from rankmedic.supervision.run import Run
from rankmedic.supervision.settings import Settings
from rankmedic.text.redact import redact
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.datatrove.load import load_plan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    run: Run
    slack: SlackSettings | None


@dataclass(frozen=True, kw_only=True)
class Request:
    pipeline: str
    params: Mapping[str, Any] = field(default_factory=dict)
    policy: Mapping[str, object] = field(default_factory=dict)
    """Fields of `Policy`, which go before the block's."""
    spec: str | None = None
    ranks: str | None = None
    drop_inputs: tuple[str, ...] = ()
    history: str | None = None
    scheduled_date: date = field(default_factory=date.today)
    """For a factory that has a parameter of this name."""
    name: str | None = None
    slack_block: str | None = None
    storage_block: str | None = None
    policy_block: str | None = None

    @property
    def uses_blocks(self) -> bool:
        return bool(self.slack_block or self.storage_block or self.policy_block)

    def command(self) -> str:
        """The command that runs the same pipeline in the same way."""
        words = ["rankmedic", "run", self.pipeline]
        for key, value in self.params.items():
            words += ["--param", f"{key}={value}"]
        named = ("spec", "history", "name", "slack_block", "storage_block", "policy_block")
        for option, value in {**self.policy, **{name: getattr(self, name) for name in named}}.items():
            if value is not None:
                words += [f"--{option.replace('_', '-')}", f"{value:g}" if isinstance(value, float) else str(value)]
        return redact(shlex.join(words))

    @contextmanager
    def prepared(self) -> Iterator[Prepared]:
        """Loads the pipeline and checks its folders. The run is not yet entered."""
        with ExitStack() as stack:
            # Prefect is imported only for a block.
            policy, s3 = Policy(), Settings().s3
            if self.policy_block:
                from rankmedic.blocks.policy import retry_policy

                policy = retry_policy(self.policy_block)
            if self.storage_block:
                from rankmedic.blocks.storage import s3_access

                s3 = stack.enter_context(s3_credentials(self.storage_block, partial(s3_access, self.storage_block)))
                _forget_clients()
                stack.callback(_forget_clients)
            if self.slack_block:
                from rankmedic.blocks.slack import slack_settings

                slack = slack_settings(self.slack_block)
            else:
                slack = SlackSettings.from_environment()
            settings = Settings(
                policy=make_policy(policy, self.policy),
                spec=load_spec(self.spec),
                ranks=None if self.ranks is None else parse_ranks(self.ranks),
                drop_inputs=self.drop_inputs,
                name=self.name,
                s3=s3,
            )
            plan = load_plan(self.pipeline, self.params, self.scheduled_date)
            command, history = replace(self, params=plan.params).command(), _history(self.history)
            yield Prepared(Run(plan, replace(settings, command=command, history=history)), slack)


def _history(root: str | None) -> History | None:
    """The first night has none, and no night is lost for want of one."""
    try:
        return load_history(open_stages(root)[1]) if root else None
    except StorageError as error:
        log.warning("Going on without a history: %s", error)
        return None


def _forget_clients() -> None:
    """fsspec reuses clients, and each keeps the credentials of the environment that it was made in."""
    from datatrove.io import DataFolder
    from s3fs import S3FileSystem

    S3FileSystem.clear_instance_cache()
    DataFolder.clear_instance_cache()
