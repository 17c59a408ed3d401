"""A run as it is asked for: plain values that may be stored as flow parameters, and so hold no secret."""

import logging
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, Protocol

from rankmedic.analysis.explain.journal import insights
from rankmedic.analysis.history.load import load_history
from rankmedic.analysis.history.record import History
from rankmedic.app.engines import engine_for
from rankmedic.app.ranks import parse_choice
from rankmedic.diagnosis.stages import open_stages
from rankmedic.errors import RankmedicError, StorageError
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Leftovers
from rankmedic.model.targets import split_target
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.storage.access import S3Access
from rankmedic.storage.folder import Folder
from rankmedic.storage.renewal import forget_clients, s3_credentials
from rankmedic.supervision.policy import make_policy
from rankmedic.supervision.run import Run
from rankmedic.supervision.settings import Settings
from rankmedic.text.redact import redact, redact_values, redact_words
from rankmedic.text.secrets import remember_secrets, secrets_among, secrets_in
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.base import Plan
from rankmedic.workloads.loading.load import load_plan

log = logging.getLogger(__name__)


class Blocks(Protocol):
    """Reads stored settings by name. The module `rankmedic.blocks.settings` does so from Prefect."""

    def retry_policy(self, block: str) -> Policy: ...

    def s3_access(self, block: str) -> S3Access: ...

    def slack_settings(self, block: str | None) -> SlackSettings | None: ...


@dataclass(frozen=True)
class Prepared:
    run: Run
    slack: SlackSettings | None


@dataclass(frozen=True, kw_only=True)
class Request:
    pipeline: str
    params: Mapping[str, Any] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    """A script's own arguments, in which `{scheduled_date}` is filled in."""
    policy: Mapping[str, object] = field(default_factory=dict)
    """Fields of `Policy`, which go before the block's."""
    spec: str | None = None
    ranks: str | None = None
    drop_inputs: tuple[str, ...] = ()
    redo: tuple[str, ...] = ()
    strict: bool = False
    output_dirs: tuple[str, ...] = ()
    leftovers: str | None = None
    success_file: bool = False
    history: str | None = None
    scheduled_date: date = field(default_factory=date.today)
    name: str | None = None
    typed: tuple[str, ...] = ()
    """For `each`, the words before `--` that run it again, in place of the pipeline's name."""
    slack_block: str | None = None
    storage_block: str | None = None
    policy_block: str | None = None
    directory: str | None = None
    """Where the command was typed. With `prefect`, it serves only to give the same command again."""
    prefect: bool | None = None

    @property
    def uses_blocks(self) -> bool:
        return bool(self.slack_block or self.storage_block or self.policy_block)

    @property
    def is_script(self) -> bool:
        return bool(self.typed) or split_target(self.pipeline)[1] is None

    @property
    def filled_args(self) -> list[str]:
        return self.filled(self.args)

    def filled(self, words: Sequence[str]) -> list[str]:
        return [word.replace("{scheduled_date}", self.scheduled_date.isoformat()) for word in words]

    def command(self) -> str:
        """Return the command that runs the same pipeline in the same way."""
        named = ("spec", "leftovers", "success_file", "history", "name", "slack_block", "storage_block", "policy_block")
        options = {**self.policy, **{name: getattr(self, name) for name in named}, "strict": self.strict}
        options |= {"prefect": self.prefect, "no_prefect": self.prefect is False}
        folders = (f"--output-dir={url}" for url in self.filled(self.output_dirs))
        return self._command((*(self.typed or ("run", self.pipeline)), *folders), options)

    def replay_command(self) -> str:
        return self._command(("replay", self.pipeline), {"storage_block": self.storage_block})

    def _command(self, beginning: Sequence[str], options: Mapping[str, object]) -> str:
        words = ["rankmedic", *beginning]
        for key, shown in redact_values(self.params).items():
            words += ["--param", f"{key}={shown}"]
        for option, value in {**options, "directory": self.directory}.items():
            if value is not None and value is not False:
                text = f"{value:g}" if isinstance(value, float) else str(value)
                words += [f"--{option.replace('_', '-')}", *([] if value is True else [text])]
        tail = f" {shlex.join(['--', *redact_words(self.filled_args)])}" if self.args else ""
        return redact(shlex.join(words)) + tail

    @contextmanager
    def storage_access(
        self, blocks: Blocks | None, jobs_go_on: Callable[[], bool] = bool
    ) -> Iterator[Callable[[], Mapping[str, str | None]]]:
        """Put the storage block's credentials in force, and yield a function that gives them as variables."""
        if not (blocks and self.storage_block):
            yield dict
            return
        fetch = partial(blocks.s3_access, self.storage_block)
        with s3_credentials(self.storage_block, fetch, jobs_go_on) as credentials:
            forget_clients()
            try:
                yield credentials
            finally:
                forget_clients()

    @contextmanager
    def prepared(self, blocks: Blocks | None = None, plan: Callable[[], Plan] | None = None) -> Iterator[Prepared]:
        """Load the pipeline, unless `plan` gives it, and check its folders. Named blocks are read through `blocks`."""
        remember_secrets([*secrets_in(self.params), *secrets_among(self.args)])
        with ExitStack() as stack:
            policy = Policy()
            if blocks and self.policy_block:
                policy = blocks.retry_policy(self.policy_block)
            run: Run | None = None
            credentials = stack.enter_context(self.storage_access(blocks, lambda: bool(run and run.leaves_jobs)))
            slack = blocks.slack_settings(self.slack_block) if blocks else SlackSettings.from_environment()
            policy = make_policy(policy, self.policy)
            settings = Settings(
                engine_for=partial(engine_for, policy=policy, credentials=credentials),
                policy=policy,
                spec=load_spec(self.spec),
                ranks=None if self.ranks is None else parse_choice(self.ranks),
                drop_inputs=self.drop_inputs,
                redo=tuple(map(parse_choice, self.redo)),
                strict=self.strict,
                output_dirs=tuple(Folder.open(url).url for url in self.filled(self.output_dirs)),
                leftovers=_leftovers(self.leftovers),
                success_file=self.success_file,
                find_patterns=insights,
                name=self.name,
            )
            loaded = plan() if plan else load_plan(self.pipeline, self.params, self.scheduled_date, self.filled_args)
            if plan is None or self.typed:
                exact = replace(self, params=loaded.params)
                settings = replace(settings, command=exact.command(), replay_command=exact.replay_command())
            run = Run(loaded, replace(settings, history=_history(self.history)))
            yield Prepared(run, slack)


def _leftovers(text: str | None) -> Leftovers | None:
    try:
        return Leftovers(text.lower().replace("_", "-")) if text else None
    except ValueError:
        raise RankmedicError(f"leftovers must be alert, keep or set-aside, not {text!r}") from None


def _history(root: str | None) -> History | None:
    """Load the earlier nights. The first night has none, and no night is lost for want of them."""
    try:
        return load_history(open_stages(root, nested=True)[1]) if root else None
    except StorageError as error:
        log.warning("Going on without a history: %s", error)
        return None
