"""One sharded command as a workload."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from rankmedic.errors import PipelineError
from rankmedic.journal import upgrade
from rankmedic.journal.launch import last_launch
from rankmedic.journal.pins import read_pin
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.engines import KubernetesConfig
from rankmedic.model.events import Setup
from rankmedic.model.layout import checkpoint_folder
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import EMPTY_PIN, Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, make_contact
from rankmedic.text.clean import printable
from rankmedic.text.names import shown_name
from rankmedic.text.redact import redact, redact_words, without
from rankmedic.text.sealing import digest, seal
from rankmedic.text.secrets import remember_secrets, secrets_among, secrets_in, spellings_of
from rankmedic.verdicts.classify.storage_errors import storage_errors
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec
from rankmedic.workloads.base import Input, Workload
from rankmedic.workloads.code import NO_CODE, OwnCode, scripts_in
from rankmedic.workloads.command.checks import check_definition, check_fields, check_outputs, check_program
from rankmedic.workloads.command.definition import CommandDefinition, Location
from rankmedic.workloads.command.engines import config_of, sbatch_options
from rankmedic.workloads.command.fields import fields_in, fill_command, fixed_folder
from rankmedic.workloads.command.in_pods import for_pods
from rankmedic.workloads.command.inputs import GlobInputs, Inputs, ListedInputs, TableInputs
from rankmedic.workloads.command.named_files import fixed_files, paths_of
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.ranks import Ranks, Surroundings, count_ranks
from rankmedic.workloads.command.sbatch import read_array
from rankmedic.workloads.command.sources import OpenCommand, with_inputs
from rankmedic.workloads.shared_files import included

KIND = "Command"
_ENTRY = "rankmedic.workloads.command.attempt"


@dataclass(frozen=True, kw_only=True)
class CommandWorkload(Workload):
    packed: PackedCommand
    source: Inputs | None

    @classmethod
    def of(
        cls,
        given: CommandDefinition,
        patient: Callable[[Folder], Folder] = lambda folder: folder,
        around: Surroundings | None = None,
        spec: Spec | None = None,
    ) -> Self:
        words = _words_of(given)
        remember_secrets(secrets_among(words))
        outputs = _outputs_of(given, words)
        check_definition(given, words, outputs)
        folder = make_contact(patient(Folder.open(str(given.logging_dir))))
        script = read_array(str(given.sbatch), sbatch_options(given)) if given.sbatch else None
        if not (script or given.setup or given.is_for_pods):
            check_program(words[0])
        around = around or Surroundings()
        spec = spec or load_spec()

        before = _earlier_launch(folder)
        opened = OpenCommand(words, outputs, upgrade.row_naming(before))
        opened = with_inputs(opened, given, script, patient, around.expected or ())
        typed_words = words
        words, outputs, source = (
            opened.words,
            opened.outputs,
            opened.source,
        )  # a table respells the fields of its columns
        if given.inputs_table is not None:
            check_fields(given, words, outputs)
        code = scripts_in(words) if words else NO_CODE
        input_lists = {os.path.abspath(each) for each in (given.inputs_table, given.inputs_from) if each}
        named_files = [url for url in fixed_files(words, os.getcwd()) if url not in code.paths]
        is_merge = "{inputs}" in words and bool(outputs) and "rank" not in fields_in(outputs.values())
        ranks = count_ranks(given, source, folder, before, around, is_merge=is_merge)

        packed = PackedCommand(
            words=words,
            logging_dir=folder.url,
            world_size=ranks.world_size,
            working_folder=script.working_folder if script else os.getcwd(),
            pin=source.key if source else None,
            has_files=isinstance(source, GlobInputs),
            has_rows=isinstance(source, TableInputs),
            is_sharded_by_rank=given.tasks is not None,
            outputs={name: _absolute(template) for name, template in outputs.items()},
            stdout=given.stdout,
            fetch=given.fetch,
            ok_exits=_ok_exits(given.ok_exit) | spec.ok_exits(),
            script=script,
            storage_errors=storage_errors(spec),
            names_its_table=isinstance(source, TableInputs) and not input_lists.isdisjoint(named_files),
        )
        folders = {template: fixed_folder(template) for template in packed.outputs.values()}
        config = config_of(given, packed, folder)
        includes = [included(location) for location in _locations(given.include)]
        job = Job(entry=_ENTRY, payload=packed, forks=False, code=code.source_files())
        if isinstance(config, KubernetesConfig):
            config, job = for_pods(config, job, code, includes)

        shared_files = [url for url in named_files if url not in input_lists] + includes
        may_batch_calls = bool(source) and (given.batch > 1 or bool(given.tasks))
        work = cls(
            kind=KIND,
            folder=folder,
            world_size=ranks.world_size,
            ranks=range(ranks.world_size),
            source_folders=frozenset([source.url] if isinstance(source, GlobInputs) else []),
            output_folders=frozenset(folders.values()),
            output_patterns=folders,
            names_output_by_input=bool(fields_in(folders, any_case=True) - {"rank", "world_size"}),
            refuses_other_folders=True,
            follows_its_input=True,
            task_ids=_task_ids(ranks, folder, before) if script else (),
            keeps_checkpoints=packed.has_checkpoint or may_batch_calls,
            is_merge=is_merge,
            allowed_failures=given.allow_failures,
            warnings=ranks.warnings,
            alerts=(_repeats_alert(opened.repeats, folder),) if opened.repeats else (),
            shared_files=tuple(shared_files),
            packed=packed,
            source=source,
            config=config,
            job=job,
            setup=_setup(packed, source, code),
            description=_description(replace(packed, words=typed_words), opened, given.batch),
            inputs=(_input(source, ranks, counts_inputs=given.counts_its_inputs),) if source else (),
        )
        if source is None or (ranks.chosen and ranks.chosen.files and not ranks.chosen.growth):
            work.shares(lambda _: ranks.chosen, frozenset())  # to refuse bad outputs before anything is written
        return work

    def text_of(self, name: str) -> str:
        if self.source is None or self.packed.has_rows:
            return str(shown_name(name))
        return redact(self.source.text_of(name))

    def shares(self, pin_of: Callable[[str], Pin | None], dropped: Set[str]) -> Callable[[int], tuple[Item, ...]]:
        source = self.source
        pin = pin_of(source.key) if source else None
        if source and not (pin and (pin.files or pin.only_new)):
            raise PipelineError(f"there is no input in {source.description}")
        share_of = (pin or EMPTY_PIN).shares(self.world_size)

        def items_of(rank: int) -> tuple[Item, ...]:
            if source is None:
                return ()
            items = []
            for name in share_of(rank):
                if dropped and digest(f"{source.url}/{name}") in dropped:
                    continue
                items.append((name, source.text_of(name)))
            return tuple(items)

        def known_items(rank: int) -> tuple[Item, ...]:
            with suppress(PipelineError):  # an input that has left its list matters only if its rank runs
                return items_of(rank)
            return ()

        check_outputs(self.packed, known_items)
        return items_of

    def items_named(self, names: Iterable[str]) -> list[Item]:
        items: list[Item] = []
        for name in names:
            with suppress(PipelineError):
                items.append((name, self.source.text_of(name) if self.source else name))
        return items

    def outputs_of(self, rank: int, items: Sequence[Item]) -> list[str]:
        return [url for call in self.packed.calls(rank, items) for url in call.outputs.values()]

    def paths_named(self, rank: int, items: Sequence[Item]) -> list[str]:
        return [path for call in self.packed.calls(rank, items) for path in paths_of(self.packed, call)]

    def commands(self, rank: int, items: Sequence[Item]) -> list[str]:
        script = self.packed.script
        lines = []
        for call in self.packed.calls(rank, items):
            values = {
                **call.values,
                **call.outputs,
                "slot": "0",
                "checkpoint": f"{self.folder.url}/{checkpoint_folder(rank)}",
            }
            words = fill_command(self.packed.words, values, [text for _, text in call.items])
            if script:
                words = [f"SLURM_ARRAY_TASK_ID={values['input']}", *script.interpreter, script.name, *self.packed.words]
            ending = f" > {shlex.quote(redact(call.outputs['output']))}" if self.packed.stdout else ""
            row_secrets = spellings_of(secrets_in(call.values)) if self.packed.has_rows else ()
            lines.append(shlex.join(redact_words([without(row_secrets, word) for word in words])) + ending)
        return lines


def _words_of(given: CommandDefinition) -> tuple[str, ...]:
    if isinstance(given.command, str):
        return tuple(shlex.split(given.command))
    return tuple(map(str, given.command))


def _input(source: Inputs, ranks: Ranks, *, counts_inputs: bool) -> Input:
    unused_listing = ranks.listed if counts_inputs else None

    def list_now() -> Pin:
        """The first call returns the listing from which the ranks were counted, since that is the one to pin."""
        nonlocal unused_listing
        listing = unused_listing
        unused_listing = None
        return listing or source.list_now()

    return Input(
        key=source.key,
        url=source.url,
        step=0,
        list_now=list_now,
        grown=ranks.chosen if ranks.chosen and ranks.chosen.growth else None,
    )


def _task_ids(ranks: Ranks, folder: Folder, before: Mapping[str, Any]) -> tuple[int, ...]:
    pin = ranks.chosen
    if not pin and before.get("pin"):
        pin = read_pin(folder, before["pin"])
    share_of = (pin or EMPTY_PIN).shares(ranks.world_size)
    ids = tuple(int(name) for rank in range(ranks.world_size) for name in share_of(rank))
    return ids if len(ids) == ranks.world_size and ids != tuple(range(len(ids))) else ()


def _locations(given: Location | Sequence[Location]) -> list[str]:
    return [str(given)] if isinstance(given, str | os.PathLike) else list(map(str, given))


def _repeats_alert(text: str, folder: Folder) -> Alert:
    return Alert(kind=AlertKind.INPUT_REPEATED, logging_dir=redact(folder.url), text=redact(printable(text)))


def _setup(packed: PackedCommand, source: Inputs | None, code: OwnCode) -> Setup:
    templates = " ".join(packed.outputs.values()) or "None"
    arguments = {"the command": digest(repr(redact_words(packed.words))), "--output": digest(templates)}
    inputs = [seal(source.description)] if source else []
    if isinstance(source, ListedInputs):
        inputs = [seal(f"the list of inputs {source.key[:8]}")]
    if packed.script:
        arguments[f"the code of {packed.script.name}"] = digest(packed.script.text.hex())[:10]
    return Setup(
        inputs=tuple(inputs),
        outputs=tuple(dict.fromkeys(seal(fixed_folder(template)) for template in packed.outputs.values())),
        arguments=arguments | code.digests,
        has_drafts=bool(packed.outputs),
        hides_output=not packed.outputs,
        is_array=bool(packed.script),
    )


def _description(packed: PackedCommand, opened: OpenCommand, batch: int) -> bytes:
    source = opened.source
    script_name = [packed.script.name] if packed.script else []
    description = {
        "version": 1,
        "kind": KIND,
        "command": redact_words([*script_name, *packed.words]),
        "inputs": redact(source.description) if source else None,
        "output": redact(" ".join(packed.outputs.values())) or None,
        "pin": packed.pin,
        "batch": batch,
        "row_names": opened.row_naming,
        "world_size": packed.world_size,
    }
    return json.dumps(description, indent=4).encode()


def _outputs_of(given: CommandDefinition, words: Sequence[str]) -> Mapping[str, str]:
    """Return the template of each output by its field. `lang=en/{name}` is a path, unless the command uses `lang`."""
    if isinstance(given.output, Mapping):
        return {f"output.{name}": str(template) for name, template in given.output.items()}
    texts = _locations(given.output or ())
    used = fields_in(words)
    found: dict[str, str] = {}
    for text in texts:
        name, _, template = text.partition("=")
        is_named = f"output.{name}" in used or (len(texts) > 1 and template and name.isidentifier())
        field = f"output.{name}" if is_named else "output"
        if field in found:
            raise PipelineError(
                "several outputs each need a name of their own: --output NAME=TEMPLATE, for {output.NAME}"
            )
        found[field] = template if is_named else text
    return found


def _ok_exits(given: str | int | Sequence[int]) -> frozenset[int]:
    texts = re.findall(r"[^\s,]+", str(given)) if isinstance(given, str | int) else list(map(str, given))
    if not all(text.isdecimal() and int(text) < 256 for text in texts):
        raise PipelineError(f"--ok-exit takes exit statuses from 0 to 255, as in 0,1, and not {given!r}")
    return frozenset({0, *map(int, texts)})


def _earlier_launch(folder: Folder) -> dict[str, Any]:
    launch = last_launch(folder)
    if launch is None or launch.is_rebuilt:
        return {}
    description: dict[str, Any] = json.loads(folder.read(EXECUTOR) or b"{}")
    if description.get("kind") != KIND:
        raise PipelineError(f"{folder.url} is the logging folder of a datatrove stage. Give the command its own")
    return description


def _absolute(template: str) -> str:
    """A closing slash stays, since it asks for a folder."""
    template = template.removeprefix("file://")
    if template.startswith("{input}"):
        return template
    if "://" in template:  # `s3a://` and `s3://` are one store, and the audit must know a file by one URL
        protocol, _, path = template.partition("://")
        bucket, slash, rest = path.partition("/")
        if fields_in([bucket]):
            return template
        return Folder.open(f"{protocol}://{bucket}").url + slash + rest
    here = os.getcwd().replace("{", "{{").replace("}", "}}")
    absolute = os.path.normpath(os.path.join(here, os.path.expanduser(template)))
    return f"{absolute}/" if template.endswith("/") else absolute
