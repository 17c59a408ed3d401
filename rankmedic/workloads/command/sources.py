"""Opens the inputs that a command's options name."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rankmedic.journal import upgrade
from rankmedic.model.arrays import ArrayScript
from rankmedic.storage.folder import Folder
from rankmedic.text.words import count, some
from rankmedic.workloads.command.columns import find_columns
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.command.fields import OF_INPUT, fields_in
from rankmedic.workloads.command.inputs import GlobInputs, Inputs, ListedInputs, TableInputs
from rankmedic.workloads.command.lists import BYTE_ORDER_MARK, lines_of, read_text
from rankmedic.workloads.command.row_names import name_of_row, named_by_columns
from rankmedic.workloads.command.table import read_rows


@dataclass(frozen=True, slots=True)
class OpenCommand:
    """A command with its inputs. The headings of a table decide what the braces in its words mean."""

    words: tuple[str, ...]
    outputs: Mapping[str, str]
    row_naming: str
    """How the logging folder names the rows of a table. `executor.json` stores it."""
    source: Inputs | None = None
    repeats: str | None = None
    """What an alert says of the inputs that are listed more than once."""

    @property
    def tells_repeats_apart(self) -> bool:
        """Say whether two equal inputs would give two results, as replicates that are named by their rank do."""
        return "rank" in fields_in(self.outputs.values() or self.words)


def with_inputs(
    command: OpenCommand,
    given: CommandDefinition,
    script: ArrayScript | None,
    patient: Callable[[Folder], Folder],
    expected: Sequence[str],
) -> OpenCommand:
    if script:
        return replace(command, source=ListedInputs(list(map(str, script.ids))))
    if given.inputs_table is not None:
        return _with_table(command, _text_of(given, str(given.inputs_table)), str(given.inputs_table))
    if given.inputs_from is not None:
        return _with_list(command, lines_of(_text_of(given, str(given.inputs_from))))
    if isinstance(given.inputs, str | os.PathLike):
        return replace(command, source=GlobInputs([str(given.inputs), *given.more_inputs], patient, expected))
    if given.inputs is not None:
        return _with_list(command, [str(each).removeprefix(BYTE_ORDER_MARK) for each in given.inputs])
    return command


def _text_of(given: CommandDefinition, location: str) -> str:
    return read_text(location) if given.piped_text is None else given.piped_text


def _with_list(command: OpenCommand, lines: Sequence[str]) -> OpenCommand:
    distinct = list(dict.fromkeys(lines))
    repeated = [line for line, times in Counter(lines).items() if times > 1] if len(distinct) < len(lines) else []
    source = ListedInputs(lines if command.tells_repeats_apart else distinct)
    return replace(command, source=source, repeats=_repeats_text(command, repeated, "line"))


def _with_table(command: OpenCommand, text: str, location: str) -> OpenCommand:
    templates = list(command.outputs.values())
    columns = find_columns(text, location, command.words, templates)
    naming = columns.named_in(templates)
    uses_input = not OF_INPUT.isdisjoint(fields_in([*command.words, *templates]) - columns.fields.keys())
    outputs = {name: columns.respelled(template) for name, template in command.outputs.items()}
    command = replace(command, words=tuple(map(columns.respelled, command.words)), outputs=outputs)
    rows = read_rows(text, location, columns.header, list(columns.fields.values()))
    distinct: dict[str, dict[str, str]] = {}
    repeated: dict[str, None] = {}
    for row in rows:
        if distinct.setdefault(json.dumps(row), row) is not row:
            repeated[name_of_row(row, naming, location)] = None
    if not command.tells_repeats_apart:
        rows = list(distinct.values())
    named = upgrade.rows_with_former_names(rows, command.row_naming)
    if named is None:
        named = named_by_columns(rows, naming, location, uses_input=uses_input)
    return replace(command, source=TableInputs(named), repeats=_repeats_text(command, list(repeated), "row"))


def _repeats_text(command: OpenCommand, names: Sequence[str], noun: str) -> str | None:
    if not names:
        return None
    if command.tells_repeats_apart:
        result = "Each copy runs, because {rank} tells them apart, so the output has it more than once."
    else:
        result = "It runs once." if len(names) == 1 else "Each runs once."
    return f"{count(len(names), f'{noun} is', f'{noun}s are')} listed more than once: {some(names, 5)}. {result}"
