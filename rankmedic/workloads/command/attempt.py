"""Runs one attempt of a command, in a thread of the server. This is the module that `Job.entry` names."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial

from rankmedic.model.layout import SET_ASIDE
from rankmedic.model.messages import FailedCall, Job, Start, State
from rankmedic.model.receipts import Reading, Receipt, Written
from rankmedic.runner.commit import Drafts
from rankmedic.runner.machine import host
from rankmedic.runner.programs import ProgramFailed, Programs, Streams
from rankmedic.runner.receipts import PinnedInputVanished, ReceiptWriter
from rankmedic.storage.files import is_local, size_in, stamp_of, write_whole
from rankmedic.text.patterns import pattern_of
from rankmedic.text.sealing import shown
from rankmedic.text.unnoticed import unnoticed_death
from rankmedic.text.words import some
from rankmedic.workloads.command import outputs, without_slurm
from rankmedic.workloads.command.fields import fill_command, row_version, values_of
from rankmedic.workloads.command.payload import Call, PackedCommand

_SET_ASIDE = (
    "The command wrote files beside {output} that are not named after it. Ranks could overwrite each other's, so they "
    "are in set_aside/ of the logging folder. To keep them with the output, make --output a folder."
)
_CALL_LOG_BYTES = 16 << 10
_CALLS_WITH_LOGS = 50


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
        self._empty: list[str] = []
        self._deaths: dict[str, str] = {}
        self._doubts: tuple[str, ...] = ()

    def run(self) -> None:
        packed, start, programs = self._packed, self._start, self._programs
        calls = [] if start.failed_for_good and not start.items else list(packed.calls(start.rank, start.items))
        for call in calls:
            self._call_in_batch(call) if len(calls) > 1 else self._call(call)
        if programs.failed_calls:
            programs.state = programs.failed_calls[-1].state
            raise ProgramFailed(programs.failed_calls[-1].exit_code)
        if (printed := programs.recorder.printed()) or start.attempt > 1:
            self._write(f"logs/task_{start.rank:05d}.log", f"{printed}\n".encode(errors="replace"))
        read = dict.fromkeys(start.failed_for_good, "") | self._read
        receipt = Receipt(
            host=host(),
            final=True,
            written=tuple(self._written),
            readings=(Reading(pin=packed.pin, files=read, strided=True),) if packed.pin else (),
            doubts=self._doubts,
            deaths=self._deaths,
            empty_outputs=tuple(self._empty),
            failed_inputs=start.failed_for_good,
        )
        self._receipts.check_fence()
        self._receipts.save(receipt)
        self._write(f"completions/{start.rank:05d}", b"")

    def _call_in_batch(self, call: Call) -> None:
        """Each call commits by itself, and one that fails does not keep the later ones from being tried."""
        programs, before = self._programs, self._programs.recorder.output_size
        try:
            if committed := self._call(call):
                self._receipts.save(Receipt(written=committed))
        except (ProgramFailed, PinnedInputVanished) as failure:
            if programs.state not in (None, State.NO_OUTPUT):  # the whole attempt was ended
                raise
            if isinstance(failure, PinnedInputVanished):
                programs.recorder.on_exception()
            size = min(_CALL_LOG_BYTES, programs.recorder.output_size - before)
            log = programs.recorder.last_output(size) if len(programs.failed_calls) < _CALLS_WITH_LOGS else None
            code = failure.exit_code if isinstance(failure, ProgramFailed) else 1
            programs.failed_calls.append(FailedCall(call.items[0][0], code, programs.take_state(), log))

    def _call(self, call: Call) -> tuple[Written, ...]:
        packed, recorder = self._packed, self._programs.recorder
        name, before = call.items[0][0] if call.items else f"rank {self._start.rank}", recorder.output_size
        if call.items:
            more = f" and {len(call.items) - 1:,} more" if len(call.items) > 1 else ""
            recorder.on_input(f"array task {name}" if packed.script else shown(name) + more)
        with ExitStack() as stack:
            stack.callback(self._drafts.discard)
            drafts, code = self._execute(call, stack)
            committed = self._commit(drafts, call) if drafts else ()
        if (
            (size := recorder.output_size - before)
            and not code
            and (death := unnoticed_death(recorder.last_output(size)))
        ):
            self._deaths[name] = death
        has_input = any(size_in(self._read[each]) != 0 for each, _ in call.items) or not call.items
        if committed and has_input and not code and not any(size_in(each.stamp) for each in committed):
            self._empty.append(name)
        self._written += committed
        return committed

    def _execute(self, call: Call, stack: ExitStack) -> tuple[dict[str, str], int]:
        """Run the command. Return the private path of each of its outputs, and its exit status."""
        packed, start = self._packed, self._start
        private = (
            self._drafts.folder_for(next(iter(call.outputs.values()), ""))
            if call.outputs or packed.fetch or packed.script
            else ""
        )
        inputs = [self._input(name, text, f"{private}/in{place}") for place, (name, text) in enumerate(call.items)]
        drafts = {}
        for field, url in call.outputs.items():
            os.mkdir(folder := f"{self._drafts.folder_for(url)}/{field}")  # which holds only what the command writes
            drafts[field] = f"{folder}/{url.rpartition('/')[2]}"
            if packed.outputs[field].endswith("/"):
                os.mkdir(drafts[field])
        own = {"input": inputs[0]} if len(inputs) == 1 and not packed.has_rows else {}
        words = fill_command(packed.words, {**call.values, **drafts, **own, "slot": str(start.slot)}, inputs)
        variables, streams = self._variables(), Streams()
        if script := packed.script:
            variables |= without_slurm.variables_of(script, int(inputs[0]), packed.logging_dir)
            with open(path := f"{private}/{script.name}", "wb") as file:
                file.write(script.text)
            words, streams = (
                [*script.interpreter, path, *packed.words],
                Streams(*without_slurm.open_streams(script, variables, stack)),
            )
        elif packed.stdout:
            streams = Streams(stdout=stack.enter_context(open(drafts["output"], "wb")))  # noqa: SIM115 - the stack closes it
        return drafts, self._programs.execute(words, variables, private or None, streams, packed.ok_exits)

    def _variables(self) -> dict[str, str]:
        """Libraries take a bare `RANK` for torchrun's, and then read only a part of their input."""
        packed, start = self._packed, self._start
        own = {"RANK": str(start.rank), "WORLD_SIZE": str(packed.world_size), "ATTEMPT": str(start.attempt)}
        bare = own if packed.is_sharded_by_rank else {"ATTEMPT": own["ATTEMPT"]}
        return bare | {f"RANKMEDIC_{name}": value for name, value in own.items()}

    def _input(self, name: str, text: str, folder: str) -> str:
        """Note the input's version, and return what the command is given for it."""
        packed, version = self._packed, ""
        is_fetched = packed.fetch and "://" in text
        if packed.has_rows:
            version = row_version(text)
        elif packed.has_files and (is_local(text) or is_fetched or self._start.attempt > 1):
            if (found := stamp_of(outputs.file_system(text), text)) is None:
                raise PinnedInputVanished(f"the pinned input file {name} is gone")
            version = found
        self._read[name] = version
        if not is_fetched:
            return text
        os.mkdir(folder)
        outputs.file_system(text).get_file(text, path := f"{folder}/{values_of(name, text)['name'] or 'input'}")
        return path

    def _commit(self, drafts: Mapping[str, str], call: Call) -> tuple[Written, ...]:
        """All outputs of a call appear together, or none does."""
        aside = f"{self._packed.logging_dir}/{SET_ASIDE}/{self._start.rank:05d}.{self._start.attempt}"
        for field, draft in drafts.items():
            url = call.outputs[field]
            beside = outputs.files_beside(draft, url, f"{aside}/{os.path.basename(url)}")
            if not (named := outputs.files_in(draft, url)):
                instead = f" Beside it, it wrote {some(map(os.path.basename, beside), 3)}." if beside else ""
                self._programs.fail(
                    State.NO_OUTPUT, f"The command exited with status 0, and wrote nothing to {{{field}}}.{instead}"
                )
            if any(final.startswith(aside) for final in beside):
                self._doubts = (_SET_ASIDE,)
            for final, path in (beside | named).items():  # in this order, so that an index is there before its file
                fs, pattern = outputs.file_system(final), pattern_of(call.patterns[field] + final.removeprefix(url))
                self._drafts.adopt(path, fs, fs._strip_protocol(final), pattern)
        committed = self._drafts.commit(partial(_rename_folders, {drafts[f]: url for f, url in call.outputs.items()}))
        return tuple(each for final, each in committed.items() if not final.startswith(aside))

    def _write(self, name: str, data: bytes) -> None:
        write_whole(self._fs, f"{self._packed.logging_dir}/{name}", data)


def _rename_folders(urls: Mapping[str, str]) -> None:
    """A folder appears at once, if it is new and on the same disk."""
    for draft, url in urls.items():
        if is_local(url) and os.path.isdir(draft):
            os.makedirs(os.path.dirname(url), exist_ok=True)
            with suppress(OSError):
                os.rename(draft, url)
