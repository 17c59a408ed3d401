"""Runs one attempt of a command, in a thread of the server. This is the module that `Job.entry` names."""

import os
import re
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO

from rankmedic.model.layout import SET_ASIDE
from rankmedic.model.messages import Job, Start, State
from rankmedic.model.receipts import Reading, Receipt, Written
from rankmedic.runner.commit import Drafts
from rankmedic.runner.machine import host
from rankmedic.runner.programs import Programs
from rankmedic.runner.receipts import PinnedInputVanished, ReceiptWriter
from rankmedic.storage.files import is_local, stamp_of, write_whole
from rankmedic.text.patterns import pattern_of
from rankmedic.text.sealing import shown
from rankmedic.text.words import some
from rankmedic.workloads.command import outputs
from rankmedic.workloads.command.fields import fill_command, values_of
from rankmedic.workloads.command.payload import ArrayScript, Call, PackedCommand

_SET_ASIDE = (
    "The command wrote files beside {output} that are not named after it. Ranks could overwrite each other's, so they "
    "are in set_aside/ of the logging folder. To keep them with the output, make --output a folder."
)


def preload(job: Job) -> None:
    assert isinstance(job.payload, PackedCommand)
    with suppress(OSError):  # another node may not have it
        os.chdir(job.payload.working_folder)


def run(job: Job, start: Start, programs: Programs) -> None:
    assert isinstance(job.payload, PackedCommand)
    _Attempt(job.payload, job.stage, start, programs).run()


class _Attempt:
    def __init__(self, packed: PackedCommand, stage: str, start: Start, programs: Programs) -> None:
        self._packed, self._start, self._programs = packed, start, programs
        self._fs = outputs.file_system(packed.logging_dir)
        self._receipts = ReceiptWriter(self._fs, packed.logging_dir, start)
        self._drafts = Drafts(self._receipts, stage, start)
        self._read: dict[str, str] = {}
        self._written: list[Written] = []
        self._doubts: tuple[str, ...] = ()

    def run(self) -> None:
        packed, start = self._packed, self._start
        calls = list(packed.calls(start.rank, start.items))
        for call in calls:
            with ExitStack() as stack:
                stack.callback(self._drafts.discard)
                committed = self._call(call, stack)
            self._written += committed
            if committed and len(calls) > 1:  # each call commits by itself, and stays if a later one fails
                self._receipts.save(Receipt(written=committed))
        if (printed := self._programs.recorder.printed()) or start.attempt > 1:
            self._write(f"logs/task_{start.rank:05d}.log", f"{printed}\n".encode(errors="replace"))
        readings = (Reading(pin=packed.pin, files=self._read, strided=True),) if packed.pin else ()
        receipt = Receipt(host=host(), final=True, written=tuple(self._written), readings=readings, doubts=self._doubts)
        self._receipts.check_fence()
        self._receipts.save(receipt)
        self._write(f"completions/{start.rank:05d}", b"")

    def _call(self, call: Call, stack: ExitStack) -> tuple[Written, ...]:
        packed, start, programs, private = self._packed, self._start, self._programs, ""
        if call.items:
            name = shown(call.items[0][0])
            more = f" and {len(call.items) - 1:,} more" if len(call.items) > 1 else ""
            programs.recorder.on_input(f"array task {name}" if packed.script else name + more)
        if call.output or packed.fetch or packed.script:
            private = self._drafts.folder_for(call.output or "")
        inputs = [self._input(name, text, f"{private}/in{place}") for place, (name, text) in enumerate(call.items)]
        draft = f"{private}/out/{call.output.rpartition('/')[2]}" if call.output else ""
        if draft:
            os.mkdir(os.path.dirname(draft))  # which holds nothing but what the command writes
        values = {**call.values, "output": draft} | ({"input": inputs[0]} if len(inputs) == 1 else {})
        variables = {"RANK": str(start.rank), "WORLD_SIZE": str(packed.world_size), "ATTEMPT": str(start.attempt)}
        words, stdout, copy = fill_command(packed.words, values, inputs), None, None
        if script := packed.script:
            variables |= {**script.variables, "SLURM_ARRAY_TASK_ID": inputs[0]}
            words = [*script.interpreter, _saved(script, private), *packed.words]
            copy = stack.enter_context(_out_file(script.out_file, inputs[0])) if script.out_file else None
        elif packed.stdout:
            stdout = stack.enter_context(open(draft, "wb"))  # noqa: SIM115 - the stack closes it
        elif packed.output and packed.output.endswith("/"):
            os.mkdir(draft)
        programs.execute(words, variables, private or None, stdout, copy)
        if stdout:
            stdout.close()
        return self._commit(draft, call) if call.output else ()

    def _input(self, name: str, text: str, folder: str) -> str:
        """Note the input's version, and return what the command is given for it."""
        packed, version = self._packed, ""
        is_fetched = packed.fetch and "://" in text
        if packed.has_files and (is_local(text) or is_fetched or self._start.attempt > 1):
            if (found := stamp_of(outputs.file_system(text), text)) is None:
                raise PinnedInputVanished(f"the pinned input file {name} is gone")
            version = found
        self._read[name] = version
        if not is_fetched:
            return text
        os.mkdir(folder)
        outputs.file_system(text).get_file(text, path := f"{folder}/{values_of(name, text)['name'] or 'input'}")
        return path

    def _commit(self, draft: str, call: Call) -> tuple[Written, ...]:
        url, attempt = str(call.output), f"{self._start.rank:05d}.{self._start.attempt}"
        aside = f"{self._packed.logging_dir}/{SET_ASIDE}/{attempt}/{os.path.basename(url)}"
        beside, named = outputs.files_beside(draft, url, aside), outputs.files_in(draft, url)
        if not named:
            instead = f" Beside it, it wrote {some(map(os.path.basename, beside), 3)}." if beside else ""
            self._programs.fail(
                State.NO_OUTPUT, f"The command exited with status 0, and wrote nothing to {{output}}.{instead}"
            )
        if any(final.startswith(aside) for final in beside):
            self._doubts = (_SET_ASIDE,)
        for final, path in (beside | named).items():  # in this order, so that whoever finds the output finds its index
            fs, pattern = outputs.file_system(final), pattern_of(call.pattern + final.removeprefix(url))
            self._drafts.adopt(path, fs, fs._strip_protocol(final), pattern)
        committed = self._drafts.commit(partial(_rename_folder, draft, url))
        return tuple(each for final, each in committed.items() if not final.startswith(aside))

    def _write(self, name: str, data: bytes) -> None:
        write_whole(self._fs, f"{self._packed.logging_dir}/{name}", data)


def _rename_folder(draft: str, url: str) -> None:
    """A folder appears at once, if it is new and on the same disk."""
    if is_local(url) and os.path.isdir(draft):
        os.makedirs(os.path.dirname(url), exist_ok=True)
        with suppress(OSError):
            os.rename(draft, url)


def _saved(script: ArrayScript, folder: str) -> str:
    with open(path := f"{folder}/{script.name}", "wb") as file:
        file.write(script.text)
    return path


def _out_file(pattern: str, task: str) -> BinaryIO:
    """Open the file that the script's `--output` names, with the task's own id for `%a`."""
    names = {"A": "SLURM_ARRAY_JOB_ID", "j": "SLURM_JOB_ID", "x": "SLURM_JOB_NAME", "u": "USER", "N": "SLURMD_NODENAME"}
    values = {letter: os.environ.get(name, "0") for letter, name in names.items()} | {"a": task, "%": "%"}
    path = re.sub(r"%(\d*)(.)", lambda match: values.get(match[2], "0").zfill(int(match[1] or 0)), pattern)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return open(path, "ab", buffering=0)
