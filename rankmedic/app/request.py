"""A run as it is asked for, by the command line, a flow, a task or a program."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar

from rankmedic.app.ranks import parse_choice
from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Leftovers
from rankmedic.model.targets import split_target
from rankmedic.supervision.policy import make_policy
from rankmedic.text.redact import redact, redact_values, redact_words
from rankmedic.text.secrets import remember_secrets, secrets_among, secrets_in, told_secrets
from rankmedic.text.words import some
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.launches import Pipeline
from rankmedic.workloads.pods import RESOURCES, pod_config

E = TypeVar("E", bound=StrEnum)

_NOT_OPTIONS = {
    "pipeline",
    "each",
    "typed",
    "is_given",
    "is_dry_run",
    "directory",
    "prefect",
    "last_date",
    "skips_if_complete",
}
_SYNONYMS = {"output_dir": "output_dirs", "wait_for_input": "wait_for"}
"""Prefect keeps the keyword `wait_for` for itself."""
MAX_NIGHTS = 4000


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
    scheduled_date: date | None = None
    last_date: date | None = None
    """With it, the request is a backfill from `scheduled_date` on."""
    skips_if_complete: bool = False
    only_new: str | None = None
    rewritten: str | None = None
    wait_for: tuple[str, ...] = ()
    engine: str | None = None
    image: str | None = None
    namespace: str | None = None
    pod_template: str | None = None
    resources: Mapping[str, Any] = field(default_factory=dict)
    """Of each pod, by the names in `pods.RESOURCES`."""
    timezone: str = "UTC"
    """That in which a flow run's scheduled time becomes the date."""
    name: str | None = None
    is_given: bool = False
    """The calling program hands over an executor or a command. `pipeline` is then only that program's file."""
    is_dry_run: bool = False
    each: CommandDefinition | None = None
    typed: tuple[str, ...] = ()
    """For `each`, the words before `--` that run it again, in place of the pipeline's name."""
    slack_block: str | None = None
    storage_block: str | None = None
    policy_block: str | None = None
    directory: str | None = None
    """Where the command was typed. With `prefect`, it serves only to give the same command again."""
    prefect: bool | None = None

    @classmethod
    def of(cls, pipeline: str, keywords: Mapping[str, Any], *, is_given: bool = False) -> Self:
        """Read the keyword arguments of `rankmedic.run`, of a task or of a flow."""
        given = {_SYNONYMS.get(name, name): v for name, v in keywords.items() if v is not None}
        policy = dict(given.pop("policy", {})) | {n: given.pop(n) for n in Policy.model_fields.keys() & given.keys()}
        given["resources"] = dict(given.get("resources", {})) | {n: given.pop(n) for n in RESOURCES if n in given}
        known = {each.name for each in fields(cls)} - _NOT_OPTIONS - ({"params", "args"} if is_given else set())
        if unknown := sorted(given.keys() - known):
            raise RankmedicError(
                f"rankmedic.run has no option {unknown[0]}. It has {some(sorted(known), 30)}, and the policy's fields"
            )
        for name in given.keys() & {"spec", "history", "only_new", "pod_template"}:
            given[name] = str(given[name])
        if "ranks" in given:
            given["ranks"] = _ranks_as_text(given["ranks"])
        if "redo" in given:
            redo = given["redo"]
            is_several = isinstance(redo, list | tuple) and all(isinstance(each, str) for each in redo)
            given["redo"] = tuple(redo) if is_several else (_ranks_as_text(redo),)
        for name in given.keys() & {"args", "drop_inputs", "output_dirs", "wait_for"}:
            given[name] = tuple(map(str, given[name] if isinstance(given[name], list | tuple | set) else [given[name]]))
        if isinstance(day := given.get("scheduled_date"), str):
            given["scheduled_date"], given["last_date"] = parse_dates(day)
        if is_given and given.get("last_date"):
            raise RankmedicError("a backfill needs a script or FILE.py:NAME, since an executor is made for one date")
        return cls(pipeline=pipeline, policy=policy, is_given=is_given, **given)

    def as_parameters(self) -> dict[str, Any]:
        """Return it as the parameters of a flow run, which Prefect stores and shows."""
        self.remember_secrets()
        own = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NOT_OPTIONS}
        own["wait_for_input"] = own.pop("wait_for")
        own["scheduled_date"] = self.scheduled_date and self.dates
        return own | {"pipeline": self.pipeline, "params": redact_values(self.params), "args": redact_words(self.args)}

    @property
    def day(self) -> date:
        return self.scheduled_date or date.today()

    @property
    def days(self) -> list[date]:
        return [self.day + timedelta(days) for days in range(((self.last_date or self.day) - self.day).days + 1)]

    @property
    def dates(self) -> str:
        return f"{self.day}..{self.last_date}" if self.last_date else str(self.day)

    @property
    def title(self) -> str:
        return redact(self.name or self.pipeline.rpartition("/")[2])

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
        """Fill in the date, unless there are several."""
        return [word if self.last_date else word.replace("{scheduled_date}", self.dates) for word in words]

    def filled_command(self) -> CommandDefinition:
        assert self.each
        filled: dict[str, Any] = {}
        for name in ("logging_dir", "inputs", "more_inputs", "inputs_from", "inputs_table", "output"):
            if value := getattr(self.each, name):
                filled[name] = self.filled([value])[0] if isinstance(value, str) else self.filled(value)
        return replace(self.each, command=self.filled_args, **filled)

    def command(self) -> str:
        """Return the command that runs the same pipeline in the same way."""
        named = ("spec", "leftovers", "success_file", "history", "name", "slack_block", "storage_block", "policy_block")
        options = {**self.policy, **{name: getattr(self, name) for name in named}, "strict": self.strict}
        options |= self._pod_options | {"engine": self.engine}
        options |= {"prefect": self.prefect, "no_prefect": self.prefect is False}
        folders = (f"--output-dir={url}" for url in self.filled(self.output_dirs))
        waits = (f"--wait-for={pattern}" for pattern in self.filled(self.wait_for))
        options |= {"only_new": self.only_new, "rewritten": self.rewritten}
        options |= {} if "scheduled_date" in self.params else {"scheduled_date": self.dates}
        return self._command((*(self.filled(self.typed) or ("run", self.pipeline)), *folders, *waits), options)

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

    def script(self) -> Pipeline:
        return Pipeline(
            target=self.pipeline,
            args=tuple(self.filled_args),
            params=self.params,
            scheduled_date=self.day.isoformat(),
            pods=self.pods(),
            secrets=told_secrets(),
        )

    def pods(self) -> KubernetesConfig | None:
        engine = (self.engine or "local").lower()
        if engine == "kubernetes":
            return pod_config(self.image, self.namespace, self.pod_template, self.resources)
        if engine != "local":
            raise RankmedicError(f"the engine must be kubernetes, not {engine!r}. Any other follows from the executor")
        if unused := next((name for name, value in self._pod_options.items() if value is not None), None):
            raise RankmedicError(f"--{unused.replace('_', '-')} is for --engine kubernetes. Set it on the executor")
        return None

    @property
    def _pod_options(self) -> dict[str, Any]:
        return {"image": self.image, "namespace": self.namespace, "pod_template": self.pod_template, **self.resources}

    def check(self) -> None:
        """Refuse what is wrong with it at first sight."""
        make_policy(Policy(), self.policy)
        load_spec(self.spec)
        self.pods()
        self.choice("leftovers", Leftovers)
        for text in filter(None, (self.ranks, *self.redo)):
            parse_choice(text)
        file = split_target(self.pipeline)[0]
        if file.endswith(".py") and not self.each and not Path(file).expanduser().is_file():
            raise PipelineError(f"there is no Python file {file}")

    def remember_secrets(self) -> None:
        remember_secrets([*secrets_in(self.params), *secrets_among(self.args)])

    def choice(self, name: str, choices: type[E]) -> E | None:
        text = getattr(self, name)
        try:
            return choices(text.lower().replace("_", "-")) if text else None
        except ValueError:
            raise RankmedicError(f"{name} must be one of {', '.join(choices)}, not {text!r}") from None


def parse_dates(text: str) -> tuple[date, date | None]:
    """Read one date, or FROM..TO."""
    try:
        first, *rest = (date.fromisoformat(each.strip()) for each in text.split("..", 1))
    except ValueError:
        raise RankmedicError(f"the scheduled date must be YYYY-MM-DD or FROM..TO, not {text!r}") from None
    if rest and not 0 <= (rest[0] - first).days < MAX_NIGHTS:
        raise RankmedicError(f"a backfill must go forward in time, over at most {MAX_NIGHTS:,} nights, unlike {text}")
    return first, rest[0] if rest else None


def _ranks_as_text(ranks: Any) -> str:
    return str(ranks) if isinstance(ranks, str | int) else ",".join(map(str, ranks))
