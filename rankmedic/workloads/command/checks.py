"""Refuses a command that cannot do what its user means, before anything runs."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence

from rankmedic.errors import PipelineError
from rankmedic.model.messages import Item
from rankmedic.text.sealing import shown
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import FIELDS, OF_INPUT, fields_in, fixed_folder
from rankmedic.workloads.command.payload import PackedCommand

_POSITIVE = ("tasks", "batch", "workers", "cpus", "mem_per_cpu_gb", "ranks_per_job")
_OF_PARALLEL = {"{}": "{input}", "{.}": "{folder}/{stem}", "{/}": "{name}", "{/.}": "{stem}", "{//}": "{folder}"}
_BARE_VARIABLE = re.compile(r"""(?:\$\{?|(?:environ(?:\.get)?|getenv)[\[(]["'])(RANK|WORLD_SIZE)\b""")


def check_definition(given: CommandDefinition, words: Sequence[str], outputs: Mapping[str, str]) -> None:
    for name in _POSITIVE:
        value, kinds = getattr(given, name), int | float if name == "mem_per_cpu_gb" else int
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
    if not given.tasks and (bare := next(filter(None, map(_BARE_VARIABLE.search, words)), None)):
        raise PipelineError(
            f"{bare[1]} is set only with --tasks, because libraries take it for torchrun's. Use RANKMEDIC_{bare[1]}"
        )
    _check_fields(given, words, outputs, has_inputs=bool(sources))


def check_program(word: str) -> None:
    """A program whose name holds a field cannot be looked for yet."""
    is_line = " " in word and not shutil.which(word) and shutil.which(word.partition(" ")[0])
    if is_line or not (fields_in([word]) or shutil.which(word)):
        hint = " No shell is used: give each word by itself, or name a shell with sh -c '...'" * (" " in word)
        raise PipelineError(f"the program {word} is not on the PATH, or is not executable.{hint}")


def _check_fields(
    given: CommandDefinition, words: Sequence[str], outputs: Mapping[str, str], *, has_inputs: bool
) -> None:
    is_table = given.inputs_table is not None
    in_command, in_output = fields_in(words, any_case=is_table), fields_in(outputs.values(), any_case=is_table)
    used, written = in_command | in_output, {name for name in in_command if name.partition(".")[0] == "output"}
    others = {name for name in used - FIELDS if not name.startswith("output.")}
    of_input = OF_INPUT | {"inputs"} | (others if is_table else set())
    unknown, known = "" if is_table else min(others, default=""), ", ".join(sorted(FIELDS))
    theirs = next((each for each in _OF_PARALLEL if any(each in word for word in words)), None)
    spelling = f"Write {_OF_PARALLEL[theirs]} in place of {theirs}" if theirs else "Put {input} where it belongs"
    unwritten, unnamed = outputs.keys() - written - ({"output"} if given.stdout else set()), written - outputs.keys()
    problems = {
        f"{{{unknown}}} is not a field. For a plain brace, write {{{{. The fields are {known}": unknown,
        "a field of the input needs --inputs or --inputs-from": not has_inputs and used & of_input,
        "--batch and --fetch need --inputs or --inputs-from": not has_inputs and (given.fetch or given.batch > 1),
        f"the command uses no field of its input, so it would not get it. {spelling}": has_inputs
        and not in_command & of_input,
        "{inputs} must be a word of its own": fields_in(word for word in words if word != "{inputs}") & {"inputs"},
        "with {inputs} there is no one input to name: use {rank}": "inputs" in in_command and used & OF_INPUT,
        "--inputs-table goes with neither {inputs} nor --fetch": is_table and ("inputs" in used or given.fetch),
        "--output cannot hold {output}, {inputs} or {slot}": in_output & {"output", "inputs", "slot", *outputs},
        "{output} and --stdout need --output": "output" not in outputs and (given.stdout or "output" in written),
        f"{{{min(unnamed, default='')}}} needs --output NAME=TEMPLATE": unnamed,
        "--output needs either {output} in the command or --stdout": "output" in unwritten
        or (given.stdout and "output" in written),
        f"the command does not write {{{min(unwritten, default='')}}}": unwritten,
        "{slot} is for the local engine. A cluster gives each job its own GPUs": "slot" in used
        and (given.engine or "local").lower() != "local",
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise PipelineError(problem)


def check_outputs(packed: PackedCommand, items_of: Callable[[int], Sequence[Item]]) -> None:
    """No output may be another's, an input, or outside the folder that `--output` names."""
    tops = {name: fixed_folder(template) for name, template in packed.outputs.items()}
    writers, inputs = dict[str, str](), set[str]()
    for rank in range(packed.world_size if tops else 0):
        for call in packed.calls(rank, items_of(rank)):
            who = shown(call.items[0][0]) if len(call.items) == 1 else f"rank {rank}"
            for name, url in call.outputs.items():
                if url in writers:
                    hint = (
                        "a column" if packed.has_rows else "{name} or {folder}" if "input" in call.values else "{rank}"
                    )
                    raise PipelineError(f"{writers[url]} and {who} would both write {url}. Put {hint} into --output")
                if tops[name] and not f"{url}/".startswith(f"{tops[name]}/"):
                    raise PipelineError(f"the output of {who} would be {url}, which is outside {tops[name]}")
                writers[url] = who
            inputs.update(
                map(os.path.abspath, call.values.values()) if packed.has_rows else (text for _, text in call.items)
            )
    if both := next((url for url in writers if url in inputs), None):
        raise PipelineError(f"the output of {writers[both]} would replace the input {both}")
