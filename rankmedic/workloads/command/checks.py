"""Refuses a command that cannot do what its user means, before anything runs."""

import shutil
from collections.abc import Callable, Sequence

from rankmedic.errors import PipelineError
from rankmedic.model.messages import Item
from rankmedic.text.sealing import shown
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import FIELDS, OF_INPUT, fields_in, fixed_folder
from rankmedic.workloads.command.payload import PackedCommand

_POSITIVE = ("tasks", "batch", "workers", "cpus", "mem_per_cpu_gb", "ranks_per_job")


def check_definition(given: CommandDefinition, words: Sequence[str]) -> None:
    for name in _POSITIVE:
        value, kinds = getattr(given, name), int | float if name == "mem_per_cpu_gb" else int
        if value is not None and not (isinstance(value, kinds) and 0 < value < float("inf")):
            raise PipelineError(f"--{name.replace('_', '-')} must be a number above 0, not {value!r}")
    sources = sum(each is not None for each in (given.inputs, given.inputs_from, given.sbatch))
    if sources > 1 or not (sources or given.tasks) or (given.sbatch and given.tasks):
        raise PipelineError("give one of --inputs, --inputs-from, --tasks and --sbatch")
    if given.sbatch:
        if given.output or given.stdout or given.fetch or given.batch > 1:
            raise PipelineError("an array script finds its own input and output: leave out --output, --fetch, --batch")
        return
    if not words:
        raise PipelineError("give the command after --")
    _check_fields(given, words, has_inputs=bool(sources))


def check_program(word: str) -> None:
    """A program whose name holds a field cannot be looked for yet."""
    is_line = " " in word and not shutil.which(word) and shutil.which(word.partition(" ")[0])
    if is_line or not (fields_in([word]) or shutil.which(word)):
        hint = " No shell is used: give each word by itself, or name a shell with sh -c '...'" * (" " in word)
        raise PipelineError(f"the program {word} is not on the PATH, or is not executable.{hint}")


def _check_fields(given: CommandDefinition, words: Sequence[str], *, has_inputs: bool) -> None:
    in_command, in_output = fields_in(words), fields_in([str(given.output or "")])
    used, has_output = in_command | in_output, given.output is not None
    unknown, known = min(used - FIELDS, default=""), ", ".join(sorted(FIELDS))
    problems = {
        f"{{{unknown}}} is not a field. For a plain brace, write {{{{. The fields are {known}": unknown,
        "a field of the input needs --inputs or --inputs-from": not has_inputs and used & (OF_INPUT | {"inputs"}),
        "--batch and --fetch need --inputs or --inputs-from": not has_inputs and (given.fetch or given.batch > 1),
        "{inputs} must be a word of its own": fields_in(word for word in words if word != "{inputs}") & {"inputs"},
        "with {inputs} there is no one input to name: use {rank}": "inputs" in in_command and used & OF_INPUT,
        "--output cannot hold {output} or {inputs}": in_output & {"output", "inputs"},
        "{output} and --stdout need --output": not has_output and (given.stdout or "output" in in_command),
        "--output needs either {output} in the command or --stdout": has_output
        and given.stdout == ("output" in in_command),
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise PipelineError(problem)


def check_outputs(packed: PackedCommand, items_of: Callable[[int], Sequence[Item]]) -> None:
    """No output may be another's, an input, or outside the folder that `--output` names."""
    if packed.output is None:
        return
    top, writers, inputs = fixed_folder(packed.output), dict[str, str](), set[str]()
    for rank in range(packed.world_size):
        for call in packed.calls(rank, items_of(rank)):
            who, url = shown(call.items[0][0]) if len(call.items) == 1 else f"rank {rank}", str(call.output)
            if url in writers:
                hint = "{name} or {folder}" if "input" in call.values else "{rank}"
                raise PipelineError(f"{writers[url]} and {who} would both write {url}. Put {hint} into --output")
            if top and not f"{url}/".startswith(f"{top}/"):
                raise PipelineError(f"the output of {who} would be {url}, which is outside {top}")
            writers[url] = who
            inputs.update(text for _, text in call.items)
    if both := next((url for url in writers if url in inputs), None):
        raise PipelineError(f"the output of {writers[both]} would replace the input {both}")
