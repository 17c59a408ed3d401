"""Refuses a command that cannot do what its user means, before anything runs."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence

from rankmedic.errors import PipelineError
from rankmedic.model.messages import Item
from rankmedic.text.names import shown_name
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import FIELDS, OF_INPUT, fields_in, fixed_folder
from rankmedic.workloads.command.payload import Call, PackedCommand

_POSITIVE = ("tasks", "batch", "workers", "cpus", "mem_per_cpu_gb", "ranks_per_job")
_ONLY_IN_COMMAND = ("output", "inputs", "slot", "checkpoint")
_OF_PARALLEL = {"{}": "{input}", "{.}": "{folder}/{stem}", "{/}": "{name}", "{/.}": "{stem}", "{//}": "{folder}"}
_BARE_VARIABLE = re.compile(r"""(?:\$\{?|(?:environ(?:\.get)?|getenv)[\[(]["'])(RANK|WORLD_SIZE)\b""")


def check_definition(given: CommandDefinition, words: Sequence[str], outputs: Mapping[str, str]) -> None:
    for name in _POSITIVE:
        value = getattr(given, name)
        kinds = (int, float) if name in ("cpus", "mem_per_cpu_gb") else (int,)
        if value is not None and not (isinstance(value, kinds) and 0 < value < float("inf")):
            raise PipelineError(f"--{name.replace('_', '-')} must be a number above 0, not {value!r}")
    sources = sum(each is not None for each in (given.inputs, given.inputs_from, given.inputs_table, given.sbatch))
    if sources > 1 or not (sources or given.tasks) or (given.sbatch and given.tasks):
        raise PipelineError("give one of --inputs, --inputs-from, --inputs-table, --tasks and --sbatch")
    if given.allow_failures < 0:
        raise PipelineError(f"--allow-failures must be 0 or more, not {given.allow_failures}")
    if given.sbatch:
        if outputs or given.stdout or given.fetch or given.batch > 1:
            raise PipelineError("an array script finds its own input and output: leave out --output, --fetch, --batch")
        return
    if given.array or "array" in given.sbatch_args:
        raise PipelineError("--array is for an array script, which --sbatch names. For a command, use --tasks")
    if not words:
        raise PipelineError("give the command after --")
    if not given.tasks:
        _refuse_bare_variables(words)
    if given.inputs_table is None:  # otherwise its headings must be known first
        check_fields(given, words, outputs)


def _refuse_bare_variables(words: Sequence[str]) -> None:
    for word in words:
        if bare := _BARE_VARIABLE.search(word):
            raise PipelineError(
                f"{bare[1]} is set only with --tasks, because libraries take it for torchrun's. Use RANKMEDIC_{bare[1]}"
            )


def check_program(word: str) -> None:
    """A program whose name holds a field cannot be looked for yet."""
    is_whole_line = " " in word and not shutil.which(word) and shutil.which(word.partition(" ")[0])
    if is_whole_line or not ("{" in word or shutil.which(word)):
        hint = " No shell is used: give each word by itself, or name a shell with sh -c '...'" if " " in word else ""
        raise PipelineError(f"the program {word} is not on the PATH, or is not executable.{hint}")


def check_fields(given: CommandDefinition, words: Sequence[str], outputs: Mapping[str, str]) -> None:
    is_table = given.inputs_table is not None
    has_inputs = is_table or given.inputs is not None or given.inputs_from is not None
    in_command = fields_in(words, any_case=is_table)
    in_output = fields_in(outputs.values(), any_case=is_table)
    used = in_command | in_output
    not_built_in = {name for name in used - FIELDS if not name.startswith("output.")}
    input_fields = OF_INPUT | {"inputs"}
    if is_table:
        input_fields |= not_built_in  # they are its columns
    elif not_built_in:
        known = ", ".join(sorted(FIELDS))
        raise PipelineError(
            f"{{{min(not_built_in)}}} is not a field. For a plain brace, write {{{{. The fields are {known}"
        )

    if not has_inputs and used & input_fields:
        raise PipelineError("a field of the input needs --inputs or --inputs-from")
    if not has_inputs and (given.fetch or given.batch > 1):
        raise PipelineError("--batch and --fetch need --inputs or --inputs-from")
    if has_inputs and not in_command & input_fields:
        raise PipelineError(f"the command uses no field of its input, so it would not get it. {_input_hint(words)}")
    if "inputs" in fields_in(word for word in words if word != "{inputs}"):
        raise PipelineError("{inputs} must be a word of its own")
    if "inputs" in in_command and used & OF_INPUT:
        raise PipelineError("with {inputs} there is no one input to name: use {rank}")
    if is_table and ("inputs" in used or given.fetch):
        raise PipelineError("--inputs-table goes with neither {inputs} nor --fetch")
    if in_output & {*_ONLY_IN_COMMAND, *outputs}:
        raise PipelineError("--output cannot hold {output}, {inputs}, {slot} or {checkpoint}")
    _check_output_fields(given, in_command, outputs)
    if "slot" in used and (given.engine or "local").lower() != "local":
        raise PipelineError("{slot} is for the local engine. A cluster gives each job its own GPUs")


def _input_hint(words: Sequence[str]) -> str:
    """Say how to pass the input. The user may have written a field as GNU parallel spells it."""
    for theirs, ours in _OF_PARALLEL.items():
        if any(theirs in word for word in words):
            return f"Write {ours} in place of {theirs}"
    return "Put {input} where it belongs"


def _check_output_fields(given: CommandDefinition, in_command: set[str], outputs: Mapping[str, str]) -> None:
    """Each output that the command writes needs an `--output`, and each `--output` must be written."""
    written = {name for name in in_command if name.partition(".")[0] == "output"}
    undeclared = written - outputs.keys()
    unwritten = outputs.keys() - written
    if given.stdout:
        unwritten.discard("output")

    if "output" not in outputs and (given.stdout or "output" in written):
        raise PipelineError("{output} and --stdout need --output")
    if undeclared:
        raise PipelineError(f"{{{min(undeclared)}}} needs --output NAME=TEMPLATE")
    if "output" in unwritten or (given.stdout and "output" in written):
        raise PipelineError("--output needs either {output} in the command or --stdout")
    if unwritten:
        raise PipelineError(f"the command does not write {{{min(unwritten)}}}")


def check_outputs(packed: PackedCommand, items_of: Callable[[int], Sequence[Item]]) -> None:
    """No output may be another's, an input, or outside the folder that `--output` names."""
    if not packed.outputs:
        return
    tops = {name: fixed_folder(template) for name, template in packed.outputs.items()}
    writers: dict[str, str] = {}
    inputs: set[str] = set()
    for rank in range(packed.world_size):
        for call in packed.calls(rank, items_of(rank)):
            who = str(shown_name(call.items[0][0])) if len(call.items) == 1 else f"rank {rank}"
            for name, url in call.outputs.items():
                if url in writers:
                    hint = _field_that_differs(packed, call)
                    raise PipelineError(f"{writers[url]} and {who} would both write {url}. Put {hint} into --output")
                if tops[name] and not f"{url}/".startswith(f"{tops[name]}/"):
                    raise PipelineError(f"the output of {who} would be {url}, which is outside {tops[name]}")
                writers[url] = who
            if packed.has_rows:
                inputs.update(map(os.path.abspath, call.values.values()))
            else:
                inputs.update(text for _, text in call.items)
    for url, who in writers.items():
        if url in inputs:
            raise PipelineError(f"the output of {who} would replace the input {url}")


def _field_that_differs(packed: PackedCommand, call: Call) -> str:
    """Name the fields that would give each call an output of its own."""
    if packed.has_rows:
        return "a column"
    return "{name} or {folder}" if "input" in call.values else "{rank}"
