"""A run as it is asked for, by the command line, a flow, a task or a program."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar

from rankmedic.app.ranks import parse_choice
from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.journal.nights import Arguments
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.options import OPTIONS, RunOptions, Section, Shape, words_for
from rankmedic.model.policy import Policy
from rankmedic.model.receipts import Leftovers
from rankmedic.model.targets import split_target
from rankmedic.supervision.rules.policy import make_policy
from rankmedic.text.redact import redact, redact_values, redact_words
from rankmedic.text.secrets import remember_secrets, secrets_among, secrets_in, told_secrets
from rankmedic.text.words import some
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.launches import Pipeline
from rankmedic.workloads.pods import RESOURCES, pod_config

E = TypeVar("E", bound=StrEnum)

_KEYWORDS = {*OPTIONS, "params", "args", "policy", "resources", "scheduled_date", "timezone"}
_SYNONYMS = {"output_dir": "output_dirs", "wait_for_input": "wait_for"}
"""Prefect keeps the keyword `wait_for` for itself."""
MAX_NIGHTS = 4000


@dataclass(frozen=True, kw_only=True)
class Request(RunOptions):
    pipeline: str
    params: Mapping[str, Any] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    """A script's own arguments, in which `{scheduled_date}` is filled in."""
    policy: Mapping[str, object] = field(default_factory=dict)
    """Fields of `Policy`, which override those of the policy block."""
    resources: Mapping[str, Any] = field(default_factory=dict)
    """What each pod asks for, by the names in `pods.RESOURCES`."""
    scheduled_date: date | None = None
    timezone: str = "UTC"
    """The time zone in which a flow run's scheduled time becomes the date."""
    last_date: date | None = None
    """With it, the request is a backfill from `scheduled_date` on."""
    skips_if_complete: bool = False
    is_backfill: bool = False
    is_last_night: bool = True
    """False for a night of a series that others follow, which may yet bring the dataset up to date."""
    is_given: bool = False
    """The calling program hands over an executor or a command. `pipeline` is then only that program's file."""
    is_dry_run: bool = False
    each: CommandDefinition | None = None
    typed: tuple[str, ...] = ()
    """For `each`, the words before `--` that run it again, in place of the pipeline's name."""
    directory: str | None = None
    """Where the command was typed. With `prefect`, it serves only to give the same command again."""
    prefect: bool | None = None

    def __post_init__(self) -> None:
        for name in self.env_names:
            if not name.isidentifier():
                raise RankmedicError(f"--env takes NAME or NAME=VALUE, and {name!r} is not the name of a variable")

    @classmethod
    def of(cls, pipeline: str, keywords: Mapping[str, Any], *, is_given: bool = False) -> Self:
        """Read the keyword arguments of `rankmedic.run`, of a task or of a flow."""
        given = {_SYNONYMS.get(name, name): v for name, v in keywords.items() if v is not None}
        policy = dict(given.pop("policy", {})) | {n: given.pop(n) for n in Policy.model_fields.keys() & given.keys()}
        given["resources"] = dict(given.get("resources", {})) | {n: given.pop(n) for n in RESOURCES if n in given}
        known = _KEYWORDS - {"params", "args"} if is_given else _KEYWORDS
        if unknown := sorted(given.keys() - known):
            raise RankmedicError(
                f"rankmedic.run has no option {unknown[0]}. It has {some(sorted(known), 30)}, and the policy's fields"
            )
        if "ranks" in given:
            given["ranks"] = _ranks_as_text(given["ranks"])
        if "redo" in given:
            redo = given["redo"]
            is_several = isinstance(redo, list | tuple) and all(isinstance(each, str) for each in redo)
            given["redo"] = tuple(redo) if is_several else (_ranks_as_text(redo),)
        for name, value in given.items():
            shape = OPTIONS[name].shape if name in OPTIONS else None
            if shape is Shape.TEXT:
                given[name] = str(value)
            elif shape is Shape.LIST or name == "args":
                given[name] = tuple(map(str, value if isinstance(value, list | tuple | set) else [value]))
        if isinstance(day := given.get("scheduled_date"), str):
            given["scheduled_date"], given["last_date"] = parse_dates(day)
        if is_given and given.get("last_date"):
            raise RankmedicError("a backfill needs a script or FILE.py:NAME, since an executor is made for one date")
        if is_given and given.get("catch_up"):
            raise RankmedicError("catch_up needs a script or FILE.py:NAME, since an executor is made for one date")
        return cls(pipeline=pipeline, policy=policy, is_given=is_given, **given)

    def as_parameters(self) -> dict[str, Any]:
        """Return it as the parameters of a flow run, which Prefect stores and shows."""
        self.remember_secrets()
        own = {name: getattr(self, name) for name in sorted(_KEYWORDS)}
        own["wait_for_input"], own["env"] = own.pop("wait_for"), self.env_names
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
    def env_names(self) -> tuple[str, ...]:
        return tuple(text.partition("=")[0] for text in self.env)

    @property
    def env_values(self) -> dict[str, str]:
        """The variables that were given as NAME=VALUE."""
        parts = (text.partition("=") for text in self.env)
        return {name: value for name, equals, value in parts if equals}

    @property
    def uses_blocks(self) -> bool:
        return any(getattr(self, name) for name, option in OPTIONS.items() if option.section is Section.BLOCKS)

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
        words = self.filled(self.typed) or ["run", self.pipeline]
        for name, option in OPTIONS.items():
            value = self.env_names if name == "env" else getattr(self, name)
            if option.is_repeated_to_resume:
                words += words_for(option, self.filled(value) if option.shape is Shape.LIST else value)
        others = {**self.policy, **self.resources, "prefect": self.prefect, "no_prefect": self.prefect is False}
        if "scheduled_date" not in self.params:
            others["scheduled_date"] = self.dates
        return self._command(words, others)

    def arguments(self) -> Arguments:
        return Arguments(redact(self.pipeline), tuple(redact_words(self.filled_args)), redact_values(self.params))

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
