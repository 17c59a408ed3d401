"""One sharded command as a workload."""

import json
import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from rankmedic.errors import PipelineError
from rankmedic.journal.launch import last_launch
from rankmedic.journal.pins import read_pin
from rankmedic.model.events import Setup
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.messages import Item, Job
from rankmedic.model.pins import Pin
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, make_contact
from rankmedic.text.redact import redact, redact_words
from rankmedic.text.sealing import digest, seal, shown
from rankmedic.text.secrets import remember_secrets, secrets_among
from rankmedic.text.words import count, some
from rankmedic.workloads.base import Input, Workload
from rankmedic.workloads.code import scripts_in
from rankmedic.workloads.command.checks import check_definition, check_outputs, check_program
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.engines import config_of
from rankmedic.workloads.command.fields import fields_in, fill_command, fixed_folder
from rankmedic.workloads.command.inputs import GlobInputs, Inputs, ListedInputs, read_list
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.command.sbatch import Array, read_array

KIND = "Command"
_ENTRY = "rankmedic.workloads.command.attempt"


@dataclass(frozen=True, kw_only=True)
class CommandWorkload(Workload):
    packed: PackedCommand
    source: Inputs | None

    @classmethod
    def of(cls, given: CommandDefinition, patient: Callable[[Folder], Folder] = lambda folder: folder) -> Self:
        words = tuple(shlex.split(given.command) if isinstance(given.command, str) else map(str, given.command))
        remember_secrets(secrets_among(words))
        check_definition(given, words)
        folder = make_contact(patient(Folder.open(str(given.logging_dir))))
        array = read_array(str(given.sbatch)) if given.sbatch else None
        config = config_of(given, array, folder)
        if not (array or given.setup):
            check_program(words[0])
        source, before = _source_of(given, array, patient), _earlier_launch(folder)
        warnings = _keep_pinned_list(source, folder, before) if isinstance(source, ListedInputs) else ()
        size, listed = _world_size(given, source, folder, before)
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
            warnings=warnings,
            packed=packed,
            source=source,
            config=config,
            job=Job(entry=_ENTRY, payload=packed, forks=False),
            setup=_setup(packed, source),
            description=_description(packed, source, given.batch),
            inputs=(_input(source, list(listed)),) if source else (),
            output_folders=frozenset([fixed_folder(packed.output)] if packed.output else []),
        )
        if listed or source is None:
            work.shares(lambda _: listed[0], frozenset())  # to refuse bad outputs before anything is written
        return work

    def shares(self, pin_of: Callable[[str], Pin | None], dropped: Set[str]) -> Callable[[int], tuple[Item, ...]]:
        source, size = self.source, self.world_size
        order = pin.order if source and (pin := pin_of(source.key)) else []
        if source and not order:
            raise PipelineError(f"there is no input in {source.description}")

        def items_of(rank: int) -> tuple[Item, ...]:
            if source is None:
                return ()
            kept = (n for n in order[rank::size] if not (dropped and digest(f"{source.url}/{n}") in dropped))
            return tuple((name, source.text_of(name)) for name in kept)

        check_outputs(self.packed, items_of)
        return items_of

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


def _input(source: Inputs, listed: list[Pin]) -> Input:
    """The listing from which the ranks were counted is the one to pin."""
    return Input(key=source.key, url=source.url, step=0, list_now=lambda: listed.pop() if listed else source.list_now())


def _setup(packed: PackedCommand, source: Inputs | None) -> Setup:
    arguments = {"the command": digest(repr(redact_words(packed.words))), "--output": digest(str(packed.output))}
    inputs = [seal(source.description)] if source else []
    if isinstance(source, ListedInputs):
        arguments["the list of inputs"], inputs = source.content, [f"the list of inputs {source.key[:8]}"]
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


def _keep_pinned_list(source: ListedInputs, folder: Folder, before: Mapping[str, Any]) -> tuple[str, ...]:
    """A list that was only edited stays as it was pinned. Returns the warnings on what the edits were."""
    pin = read_pin(folder, before["pin"]) if before.get("pin") not in (None, source.key) else None
    then, now = ({*map(shown, names)} for names in (pin.files if pin else (), source.names))
    if then.isdisjoint(now):
        return ()
    source.key = before["pin"]
    changes = (
        (now - then, "new in the list, and left out until --redo all"),
        (then - now, "no longer in the list, but pinned until --drop-input or --redo all"),
    )
    return tuple(f"{count(len(names), 'input')} {what}: {some(sorted(names))}." for names, what in changes if names)


def _world_size(
    given: CommandDefinition, source: Inputs | None, folder: Folder, before: Mapping[str, Any]
) -> tuple[int, list[Pin]]:
    """Return the number of ranks, with the listing that it was counted from if there was one."""
    if source is None or given.tasks:
        size, listed = given.tasks or 0, []
    elif (before.get("pin"), before.get("batch")) == (source.key, given.batch):
        return before["world_size"], []
    else:
        listed = [source.list_now()]
        if not (size := math.ceil(len(listed[0].order) / given.batch)):
            raise PipelineError(f"there is no input in {source.description}")
    if size > MAX_WORLD_SIZE:
        raise PipelineError(f"a stage may have at most {MAX_WORLD_SIZE:,} ranks, not {size:,}. Raise --batch")
    if before and size != before["world_size"]:
        raise PipelineError(
            f"{folder.url} belongs to a run of {count(before['world_size'], 'rank')}, and this would have {size:,}. "
            "Restore its inputs, --batch and --tasks, or use a new logging folder"
        )
    return size, listed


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
