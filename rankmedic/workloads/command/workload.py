"""One sharded command as a workload."""

import json
import os
import shlex
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from rankmedic.errors import PipelineError
from rankmedic.journal.launch import last_launch
from rankmedic.model.events import Setup
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, make_contact
from rankmedic.text.redact import redact, redact_words
from rankmedic.text.sealing import digest, seal
from rankmedic.text.secrets import remember_secrets, secrets_among
from rankmedic.workloads.base import Input, Workload
from rankmedic.workloads.code import scripts_in
from rankmedic.workloads.command.checks import check_definition, check_outputs, check_program
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.engines import config_of
from rankmedic.workloads.command.fields import OF_INPUT, fields_in, fill_command, fixed_folder
from rankmedic.workloads.command.inputs import GlobInputs, Inputs, ListedInputs, read_list
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.ranks import Choose, Ranks, count_ranks
from rankmedic.workloads.command.sbatch import Array, read_array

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
    ) -> Self:
        words = tuple(shlex.split(given.command) if isinstance(given.command, str) else map(str, given.command))
        remember_secrets(secrets_among(words))
        check_definition(given, words)
        folder = make_contact(patient(Folder.open(str(given.logging_dir))))
        array = read_array(str(given.sbatch)) if given.sbatch else None
        config = config_of(given, array, folder)
        if not (array or given.setup):
            check_program(words[0])
        source, before = _source_of(given, array, patient), _earlier_launch(folder)
        ranks = count_ranks(given, source, folder, before, choose)
        size = ranks.world_size
        packed = PackedCommand(
            words=words,
            logging_dir=folder.url,
            world_size=size,
            working_folder=array.working_folder if array else os.getcwd(),
            pin=source.key if source else None,
            has_files=isinstance(source, GlobInputs),
            output=None if given.output is None else _absolute(str(given.output)),
            stdout=given.stdout,
            fetch=given.fetch,
            script=array.script if array else None,
        )
        work = cls(
            kind=KIND,
            folder=folder,
            world_size=size,
            ranks=range(size),
            source_folders=frozenset([source.url] if isinstance(source, GlobInputs) else []),
            refuses_other_folders=True,
            warnings=ranks.warnings,
            follows_its_input=True,
            output_patterns={packed.output: fixed_folder(packed.output)} if packed.output else {},
            names_output_by_input=bool(fields_in([packed.output or ""]) & OF_INPUT),
            packed=packed,
            source=source,
            config=config,
            job=Job(entry=_ENTRY, payload=packed, forks=False),
            setup=_setup(packed, source),
            description=_description(packed, source, given.batch),
            inputs=(_input(source, ranks),) if source else (),
            output_folders=frozenset([fixed_folder(packed.output)] if packed.output else []),
        )
        if source is None or (ranks.chosen and ranks.chosen.files):
            work.shares(lambda _: ranks.chosen, frozenset())  # to refuse bad outputs before anything is written
        return work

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

        check_outputs(self.packed, items_of)
        return items_of

    def outputs_of(self, pin: Pin, names: Set[str]) -> list[str]:
        items = [(name, self.source.text_of(name)) for name in names] if self.source else []
        return [str(call.output) for call in self.packed.calls(0, items)]

    def commands(self, rank: int, items: Sequence[Item]) -> list[str]:
        lines, script = [], self.packed.script
        for call in self.packed.calls(rank, items):
            values = {**call.values, "output": call.output or ""}
            words = fill_command(self.packed.words, values, [text for _, text in call.items])
            if script:
                words = [f"SLURM_ARRAY_TASK_ID={values['input']}", *script.interpreter, script.name, *self.packed.words]
            ending = f" > {shlex.quote(redact(str(call.output)))}" if self.packed.stdout else ""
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
    arguments = {"the command": digest(repr(redact_words(packed.words))), "--output": digest(str(packed.output))}
    inputs = [seal(source.description)] if source else []
    if isinstance(source, ListedInputs):
        inputs = [f"the list of inputs {source.key[:8]}"]
    outputs = [seal(fixed_folder(packed.output))] if packed.output else []
    if packed.script:
        arguments[f"the code of {packed.script.name}"] = digest(packed.script.text.hex())[:10]
    return Setup(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        arguments=arguments | (scripts_in(packed.words) if packed.words else {}),
        has_drafts=bool(packed.output),
        hides_output=not packed.output,
    )


def _description(packed: PackedCommand, source: Inputs | None, batch: int) -> bytes:
    description = {
        "version": 1,
        "kind": KIND,
        "command": redact_words([*([packed.script.name] if packed.script else []), *packed.words]),
        "inputs": source and redact(source.description),
        "output": packed.output and redact(packed.output),
        "pin": packed.pin,
        "batch": batch,
        "world_size": packed.world_size,
    }
    return json.dumps(description, indent=4).encode()


def _source_of(given: CommandDefinition, array: Array | None, patient: Callable[[Folder], Folder]) -> Inputs | None:
    if array:
        return ListedInputs(list(map(str, array.ids)))
    if given.inputs_from is not None:
        return ListedInputs(read_list(str(given.inputs_from)))
    if isinstance(given.inputs, str | os.PathLike):
        return GlobInputs(str(given.inputs), patient)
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
