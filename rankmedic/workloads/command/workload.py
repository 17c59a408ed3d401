"""One sharded command as a workload."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from rankmedic.errors import PipelineError
from rankmedic.journal.launch import last_launch
from rankmedic.model.arrays import ArrayScript
from rankmedic.model.events import Setup
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, make_contact
from rankmedic.text.redact import redact, redact_words
from rankmedic.text.sealing import digest, seal, shown
from rankmedic.text.secrets import remember_secrets, secrets_among
from rankmedic.workloads.base import Input, Workload
from rankmedic.workloads.code import scripts_in
from rankmedic.workloads.command.checks import check_definition, check_outputs, check_program
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.engines import as_in_pod, config_of, sbatch_options
from rankmedic.workloads.command.fields import FIELDS, OF_INPUT, fields_in, fill_command, fixed_folder
from rankmedic.workloads.command.inputs import GlobInputs, Inputs, ListedInputs, TableInputs, read_list, read_text
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.ranks import Choose, Ranks, count_ranks
from rankmedic.workloads.command.sbatch import read_array
from rankmedic.workloads.command.table import read_table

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
        choose: Choose | None = None,
        ok_exits: frozenset[int] = frozenset(),
    ) -> Self:
        """`ok_exits` are those that the user's spec calls a success."""
        words = tuple(shlex.split(given.command) if isinstance(given.command, str) else map(str, given.command))
        remember_secrets(secrets_among(words))
        outputs = _outputs_of(given, words)
        check_definition(given, words, outputs)
        folder = make_contact(patient(Folder.open(str(given.logging_dir))))
        script = read_array(str(given.sbatch), sbatch_options(given)) if given.sbatch else None
        if not (script or given.setup or given.is_for_pods):
            check_program(words[0])
        source = _source_of(given, script, fields_in([*words, *outputs.values()], any_case=True), patient)
        ranks = count_ranks(given, source, folder, _earlier_launch(folder), choose)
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
            ok_exits=_ok_exits(given.ok_exit) | ok_exits,
            script=script,
        )
        folders = {template: fixed_folder(template) for template in packed.outputs.values()}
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
            allowed_failures=given.allow_failures,
            warnings=ranks.warnings,
            packed=packed,
            source=source,
            config=config_of(given, packed, folder),
            job=Job(entry=_ENTRY, payload=as_in_pod(packed) if given.is_for_pods else packed, forks=False),
            setup=_setup(packed, source),
            description=_description(packed, source, given.batch),
            inputs=(_input(source, ranks),) if source else (),
        )
        if source is None or (ranks.chosen and ranks.chosen.files and not ranks.chosen.growth):
            work.shares(lambda _: ranks.chosen, frozenset())  # to refuse bad outputs before anything is written
        return work

    def text_of(self, name: str) -> str:
        return shown(name) if self.source is None or self.packed.has_rows else redact(self.source.text_of(name))

    def shares(self, pin_of: Callable[[str], Pin | None], dropped: Set[str]) -> Callable[[int], tuple[Item, ...]]:
        source = self.source
        pin = source and pin_of(source.key)
        if source and not (pin and (pin.files or pin.only_new)):
            raise PipelineError(f"there is no input in {source.description}")
        share_of = (pin or Pin("", {})).shares(self.world_size)

        def items_of(rank: int) -> tuple[Item, ...]:
            if source is None:
                return ()
            kept = (n for n in share_of(rank) if not (dropped and digest(f"{source.url}/{n}") in dropped))
            return tuple((name, source.text_of(name)) for name in kept)

        def known_items(rank: int) -> tuple[Item, ...]:
            with suppress(PipelineError):  # an input that has left its list matters only if its rank runs
                return items_of(rank)
            return ()

        check_outputs(self.packed, known_items)
        return items_of

    def outputs_of(self, pin: Pin, names: Set[str]) -> list[str]:
        items = [(name, self.source.text_of(name)) for name in names] if self.source else []
        return [url for call in self.packed.calls(0, items) for url in call.outputs.values()]

    def commands(self, rank: int, items: Sequence[Item]) -> list[str]:
        lines, script = [], self.packed.script
        for call in self.packed.calls(rank, items):
            values = {**call.values, **call.outputs, "slot": "0"}
            words = fill_command(self.packed.words, values, [text for _, text in call.items])
            if script:
                words = [f"SLURM_ARRAY_TASK_ID={values['input']}", *script.interpreter, script.name, *self.packed.words]
            ending = f" > {shlex.quote(redact(call.outputs['output']))}" if self.packed.stdout else ""
            lines.append(shlex.join(redact_words(words)) + ending)
        return lines


def _input(source: Inputs, ranks: Ranks) -> Input:
    """The listing from which the ranks were counted is the one to pin."""
    listed = [ranks.listed] if ranks.listed else []
    return Input(
        key=source.key,
        url=source.url,
        step=0,
        list_now=lambda: listed.pop() if listed else source.list_now(),
        grown=ranks.chosen if ranks.chosen and ranks.chosen.growth else None,
    )


def _setup(packed: PackedCommand, source: Inputs | None) -> Setup:
    templates = " ".join(packed.outputs.values()) or "None"
    arguments = {"the command": digest(repr(redact_words(packed.words))), "--output": digest(templates)}
    inputs = [seal(source.description)] if source else []
    if isinstance(source, ListedInputs):
        inputs = [f"the list of inputs {source.key[:8]}"]
    if packed.script:
        arguments[f"the code of {packed.script.name}"] = digest(packed.script.text.hex())[:10]
    return Setup(
        inputs=tuple(inputs),
        outputs=tuple(dict.fromkeys(seal(fixed_folder(template)) for template in packed.outputs.values())),
        arguments=arguments | (scripts_in(packed.words).digests if packed.words else {}),
        has_drafts=bool(packed.outputs),
        hides_output=not packed.outputs,
        is_array=bool(packed.script),
    )


def _description(packed: PackedCommand, source: Inputs | None, batch: int) -> bytes:
    description = {
        "version": 1,
        "kind": KIND,
        "command": redact_words([*([packed.script.name] if packed.script else []), *packed.words]),
        "inputs": source and redact(source.description),
        "output": redact(" ".join(packed.outputs.values())) or None,
        "pin": packed.pin,
        "batch": batch,
        "world_size": packed.world_size,
    }
    return json.dumps(description, indent=4).encode()


def _outputs_of(given: CommandDefinition, words: Sequence[str]) -> dict[str, str]:
    """Return the template of each output by its field. `lang=en/{name}` is a path, unless the command uses `lang`."""
    if isinstance(given.output, Mapping):
        return {f"output.{name}": str(template) for name, template in given.output.items()}
    texts = [str(given.output)] if isinstance(given.output, str | os.PathLike) else list(map(str, given.output or ()))
    used, found = fields_in(words), dict[str, str]()
    for text in texts:
        name, _, template = text.partition("=")
        is_named = f"output.{name}" in used or (texts[1:] and template and name.isidentifier())
        if (field := f"output.{name}" if is_named else "output") in found:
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


def _source_of(
    given: CommandDefinition, script: ArrayScript | None, fields: Set[str], patient: Callable[[Folder], Folder]
) -> Inputs | None:
    if script:
        return ListedInputs(list(map(str, script.ids)))
    if given.inputs_table is not None:
        columns, where = {name for name in fields - FIELDS if "." not in name}, str(given.inputs_table)
        return TableInputs(read_table(read_text(where), where, columns or fields & OF_INPUT))
    if given.inputs_from is not None:
        return ListedInputs(read_list(str(given.inputs_from)))
    if isinstance(given.inputs, str | os.PathLike):
        return GlobInputs([str(given.inputs), *given.more_inputs], patient)
    return None if given.inputs is None else ListedInputs(list(map(str, given.inputs)))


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
        top, slash, rest = (parts := template.partition("://"))[2].partition("/")
        return template if fields_in([top]) else Folder.open(f"{parts[0]}://{top}").url + slash + rest
    here = os.getcwd().replace("{", "{{").replace("}", "}}")
    return os.path.normpath(os.path.join(here, os.path.expanduser(template))) + "/" * template.endswith("/")
