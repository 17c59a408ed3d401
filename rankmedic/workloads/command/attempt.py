"""Runs one attempt of a command, in a thread of the server. This is the module that `Job.entry` names."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from rankmedic.model.layout import SET_ASIDE
from rankmedic.model.locations import Sealed
from rankmedic.model.messages import FailedCall, Job, Start, State
from rankmedic.model.receipts import Reading, Receipt
from rankmedic.runner.inside.checkpoint_files import CheckpointFiles
from rankmedic.runner.inside.commit import Drafts
from rankmedic.runner.inside.receipts import PinnedInputVanished, ReceiptWriter
from rankmedic.runner.shared.machine import host
from rankmedic.runner.watching.programs import ProgramFailed, Programs, Streams
from rankmedic.storage.drafts import Draft
from rankmedic.storage.files import is_local, size_in, stamp_of, write_whole
from rankmedic.text.names import identity_of, shown_name
from rankmedic.text.patterns import pattern_of
from rankmedic.text.sealing import digest, seal
from rankmedic.text.secrets import secrets_in, spellings_of
from rankmedic.text.unnoticed import unnoticed_failure
from rankmedic.text.words import some
from rankmedic.workloads.code import version_on_disk
from rankmedic.workloads.command import outputs, without_slurm
from rankmedic.workloads.command.checkpoint import CheckpointFolder
from rankmedic.workloads.command.fields import fill_command, fixed_folder, row_version, values_of
from rankmedic.workloads.command.finished_calls import CallResult, FinishedCalls
from rankmedic.workloads.command.named_files import NamedFiles
from rankmedic.workloads.command.payload import Call, PackedCommand
from rankmedic.workloads.versions import VersionsSeen

_SET_ASIDE = (
    "The command wrote files beside {output} that are not named after it. Ranks could overwrite each other's, so they "
    "are in set_aside/ of the logging folder. To keep them with the output, make --output a folder."
)
_CALL_LOG_BYTES = 16 << 10
_CALLS_WITH_LOGS = 50
_T = TypeVar("_T")


def preload(job: Job) -> None:
    assert isinstance(job.payload, PackedCommand)
    with suppress(OSError):  # another node may not have it
        os.chdir(job.payload.working_folder)


def run(job: Job, start: Start, programs: Programs) -> None:
    assert isinstance(job.payload, PackedCommand)
    _Attempt(job.payload, job, start, programs).run()


class _Attempt:
    def __init__(self, packed: PackedCommand, job: Job, start: Start, programs: Programs) -> None:
        self._packed = packed
        self._job = job
        self._start = start
        self._programs = programs
        self._fs = outputs.file_system(packed.logging_dir)
        self._receipts = ReceiptWriter(self._fs, packed.logging_dir, start)
        self._drafts = Drafts(self._receipts, job.stage, start, list(map(fixed_folder, packed.outputs.values())))
        self._checkpoints = CheckpointFiles(self._fs, packed.logging_dir, start.rank, self._receipts.check_fence)
        self._versions = VersionsSeen(job, version_on_disk)
        self._expected: dict[str, Draft] = {}
        self._results: list[CallResult] = []

    def run(self) -> None:
        packed, start, programs = self._packed, self._start, self._programs
        calls = [] if start.failed_for_good and not start.items else list(packed.calls(start.rank, start.items))
        is_batch = len(calls) > 1 or bool(calls and start.failed_for_good)
        finished = FinishedCalls(self._checkpoints, is_retry=start.attempt > 1) if is_batch else None
        for call in calls:
            if finished:
                self._call_in_batch(call, finished)
            else:
                self._results.append(self._call(call, NamedFiles(packed, call)))
        if programs.failed_calls:
            programs.state = programs.failed_calls[-1].state
            raise ProgramFailed(programs.failed_calls[-1].exit_code)
        printed = programs.recorder.printed()
        if printed or start.attempt > 1:
            self._write(f"logs/task_{start.rank:05d}.log", f"{printed}\n".encode(errors="replace"))
        self._receipts.check_fence()
        self._receipts.save(self._versions.add_to(self._receipt()))
        self._write(f"completions/{start.rank:05d}", b"")
        programs.recorder.receipt = self._receipts.copy
        if is_batch or packed.has_checkpoint:
            self._checkpoints.remove()

    def _receipt(self) -> Receipt:
        """Add up the results of the calls."""
        results, pin = self._results, self._packed.pin
        read = dict.fromkeys(self._start.failed_for_good, "")
        deaths: dict[str, str] = {}
        for result in results:
            read |= result.read
            deaths |= result.deaths
        named_files: dict[Sealed, str] = {}
        if failed := self._start.failed_items:  # so that such an input runs again once its file is repaired
            for call in self._packed.calls(self._start.rank, failed):
                named_files |= NamedFiles(self._packed, call).read()
        for result in reversed(results):  # the stamp that the earliest call saw counts
            named_files |= result.named_files
        return Receipt(
            host=host(),
            final=True,
            contested=_concatenated(result.contested for result in results),
            written=_concatenated(result.written for result in results),
            readings=(Reading(pin=pin, files=read, strided=True),) if pin else (),
            doubts=tuple(dict.fromkeys(_concatenated(result.doubts for result in results))),
            deaths=deaths,
            empty_outputs=_concatenated(result.empty_outputs for result in results),
            failed_inputs=self._start.failed_for_good,
            whole_folders=_concatenated(result.whole_folders for result in results),
            named_files=named_files,
            changed_files=_concatenated(result.changed_files for result in results),
        )

    def _call_in_batch(self, call: Call, finished: FinishedCalls) -> None:
        """Each call commits by itself, and one that fails does not keep the later ones from being tried."""
        programs = self._programs
        output_size_before = programs.recorder.output_size
        key = _key_of(call)
        named = NamedFiles(self._packed, call)
        try:
            if finished.has(key) and (result := finished.find(key, self._all_versions(call, named))):
                self._results.append(result)
                return
            result = self._call(call, named)
            self._results.append(result)
            if result.written:
                self._receipts.save(Receipt(written=result.written))
            finished.add(key, self._all_versions(call, named, result), result)
        except (ProgramFailed, PinnedInputVanished) as failure:
            if programs.state not in (None, State.NO_OUTPUT):  # the whole attempt was ended
                raise
            if isinstance(failure, PinnedInputVanished):
                programs.recorder.on_exception()
            size = min(_CALL_LOG_BYTES, programs.recorder.output_size - output_size_before)
            log = programs.recorder.last_output(size) if len(programs.failed_calls) < _CALLS_WITH_LOGS else None
            code = failure.exit_code if isinstance(failure, ProgramFailed) else 1
            programs.failed_calls.append(FailedCall(call.items[0][0], code, programs.take_state(), log))

    def _call(self, call: Call, named: NamedFiles) -> CallResult:
        packed, recorder = self._packed, self._programs.recorder
        name = call.items[0][0] if call.items else f"rank {self._start.rank}"
        output_size_before = recorder.output_size
        if packed.has_rows:
            recorder.own_secrets += spellings_of(secrets_in(call.values))
        if call.items:
            more = f" and {len(call.items) - 1:,} more" if len(call.items) > 1 else ""
            recorder.on_input(f"array task {name}" if packed.script else f"{shown_name(name)}{more}")
        read = self._versions_of_inputs(call)
        with ExitStack() as stack:
            stack.callback(self._drafts.discard)
            checkpoint = stack.enter_context(self._checkpoint(call, named, read)) if packed.has_checkpoint else ""
            drafts, code = self._execute(call, checkpoint, stack)
            changed = named.changed()
            result = self._commit(drafts, call) if drafts else CallResult()
        output_size = recorder.output_size - output_size_before
        death = None
        if output_size and not code:
            death = unnoticed_failure(recorder.last_output(output_size), packed.storage_errors)
        has_input = any(size_in(stamp) != 0 for stamp in read.values()) or not call.items
        is_empty = False
        if result.written and has_input and not code:
            is_empty = not any(size_in(file.stamp) for file in result.written)
        return replace(
            result,
            read=read,
            named_files=named.read(),
            changed_files=changed,
            deaths={name: death} if death else {},
            empty_outputs=(name,) if is_empty else (),
        )

    @contextmanager
    def _checkpoint(self, call: Call, named: NamedFiles, read: Mapping[str, str]) -> Iterator[str]:
        """Yield the path of `{checkpoint}`. The folder stays after a failure, and goes after the commit."""
        programs = self._programs
        inputs_now = partial(self._input_versions, named, read)
        folder = CheckpointFolder(self._checkpoints, _key_of(call), self._job, self._start, programs, inputs_now)
        try:
            folder.open(self._own_code())
            for name, versions in folder.code.items():
                if name in self._versions.code:
                    self._versions.code[name] = versions
            programs.meanwhile = folder.meanwhile
            yield folder.path
        except BaseException:
            folder.keep()
            raise
        else:
            folder.remove()
        finally:
            folder.close()

    def _own_code(self) -> dict[str, str]:
        return {each.name: version_on_disk(each.path) or each.version for each in self._job.code}

    def _input_versions(self, named: NamedFiles, read: Mapping[str, str]) -> dict[str, str]:
        """Return, by key, the version of the command's words and of all that a call reads, as they are now."""
        is_remote = self._packed.has_files and not all(is_local(text) for _, text in self._start.items[:1])
        pinned = read if is_remote or self._packed.has_rows else {}
        shared = {digest(url): version for url, version in self._job.shared_files.items()}
        shared["the command"] = digest(repr(self._packed.words))
        shared.update(self._job.variable_versions)
        return shared | {digest(name): stamp for name, stamp in pinned.items()} | named.stamps_now()

    def _all_versions(self, call: Call, named: NamedFiles, result: CallResult | None = None) -> dict[str, str]:
        read = result.read if result else self._versions_of_inputs(call)
        return self._input_versions(named, read) | self._own_code() | {"outputs": digest(repr(call.outputs))}

    def _execute(self, call: Call, checkpoint: str, stack: ExitStack) -> tuple[dict[str, str], int]:
        """Run the command. Return the private path of each of its outputs, and its exit status."""
        packed = self._packed
        private = ""
        if call.outputs or packed.fetch or packed.script:
            first_output = next(iter(call.outputs.values()), "")
            private = self._drafts.folders.folder_for(first_output)
        inputs = [self._input(name, text, f"{private}/in{place}") for place, (name, text) in enumerate(call.items)]
        drafts = self._prepare_outputs(call)

        values = {**call.values, **drafts, "slot": str(self._start.slot), "checkpoint": checkpoint}
        if len(inputs) == 1 and not packed.has_rows:
            values["input"] = inputs[0]
        words = fill_command(packed.words, values, inputs)
        variables = self._variables()
        streams = Streams()
        if script := packed.script:
            variables |= without_slurm.variables_of(script, int(inputs[0]), packed.logging_dir)
            script_path = f"{private}/{script.name}"
            with open(script_path, "wb") as file:
                file.write(script.text)
            words = [*script.interpreter, script_path, *packed.words]
            streams = Streams(*without_slurm.open_streams(script, variables, stack))
        elif packed.stdout:
            streams = Streams(stdout=stack.enter_context(open(drafts["output"], "wb")))  # noqa: SIM115 - the stack closes it
        return drafts, self._programs.execute(words, variables, private or None, streams, packed.ok_exits)

    def _prepare_outputs(self, call: Call) -> dict[str, str]:
        """Return a private path for each output, by its field, in a folder that holds only what the command writes."""
        drafts = {}
        self._expected = {}
        for field, url in call.outputs.items():
            folder = f"{self._drafts.folders.folder_for(url)}/{field}"
            os.mkdir(folder)
            drafts[field] = f"{folder}/{url.rpartition('/')[2]}"
            if self._packed.outputs[field].endswith("/"):
                os.mkdir(drafts[field])
            else:
                self._expected[url] = self._draft_of(drafts[field], url)
        return drafts

    def _variables(self) -> dict[str, str]:
        """Libraries take a bare `RANK` for torchrun's, and then read only a part of their input."""
        packed, start = self._packed, self._start
        own = {"RANK": str(start.rank), "WORLD_SIZE": str(packed.world_size), "ATTEMPT": str(start.attempt)}
        bare = own if packed.is_sharded_by_rank else {"ATTEMPT": own["ATTEMPT"]}
        return bare | {f"RANKMEDIC_{name}": value for name, value in own.items()}

    def _versions_of_inputs(self, call: Call) -> dict[str, str]:
        """The version of a remote file is left to the pin, unless this attempt or the next needs to know it."""
        packed, start = self._packed, self._start
        versions: dict[str, str] = {}
        is_needed = packed.fetch or packed.has_checkpoint or start.attempt > 1 or len(call.items) < len(start.items)
        for name, text in call.items:
            versions[name] = row_version(text) if packed.has_rows else ""
            if packed.has_files and (is_local(text) or is_needed):
                found = stamp_of(outputs.file_system(text), text)
                if found is None:
                    raise PinnedInputVanished(f"the pinned input file {name} is gone")
                versions[name] = found
        return versions

    def _input(self, name: str, text: str, folder: str) -> str:
        """Return what the command is given for an input."""
        if not (self._packed.fetch and "://" in text):
            return text
        os.mkdir(folder)
        file_name = values_of(name, text)["name"] or "input"
        path = f"{folder}/{file_name}"
        outputs.file_system(text).get_file(text, path)
        return path

    def _commit(self, drafts: Mapping[str, str], call: Call) -> CallResult:
        """All outputs of a call appear together, or none does."""
        aside = f"{self._packed.logging_dir}/{SET_ASIDE}/{self._start.rank:05d}.{self._start.attempt}"
        contested_before = len(self._drafts.contested)
        files, patterns = self._find_written(drafts, call, aside)
        final_urls = {drafts[field]: url for field, url in call.outputs.items()}
        folders = [url for draft, url in final_urls.items() if os.path.isdir(draft) and not os.path.islink(draft)]
        links = outputs.aim_links(files, final_urls)
        for final in sorted(files, key=lambda url: url in links):  # a link comes after its target
            expected = self._expected.get(final) or self._draft_of(files[final], final)
            self._drafts.adopt(files[final], expected, patterns[final])
        folder_drafts = {draft: url for draft, url in final_urls.items() if url in folders}
        committed = self._drafts.commit(partial(_rename_folders, folder_drafts))
        # A listing shows a link only if it leads to a file.
        unlisted = {link for link in links if not os.path.isfile(link)}
        return CallResult(
            written=tuple(each for url, each in committed.items() if not (url.startswith(aside) or url in unlisted)),
            contested=tuple(self._drafts.contested)[contested_before:],
            whole_folders=tuple(seal(url) for url in folders if self._is_own_folder(url)),
            doubts=(_SET_ASIDE,) if any(url.startswith(aside) for url in files) else (),
        )

    def _find_written(self, drafts: Mapping[str, str], call: Call, aside: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return each written file's private path and pattern, by its final URL. Fail if an output has no file."""
        files: dict[str, str] = {}
        patterns: dict[str, str] = {}
        for field, draft in drafts.items():
            url = call.outputs[field]
            beside = outputs.files_beside(draft, url, f"{aside}/{os.path.basename(url)}")
            named = outputs.files_in(draft, url)
            if not named:
                instead = f" Beside it, it wrote {some(map(os.path.basename, beside), 3)}." if beside else ""
                self._programs.fail(
                    State.NO_OUTPUT, f"The command exited with status 0, and wrote nothing to {{{field}}}.{instead}"
                )
            for final, path in (beside | named).items():  # in this order, so that an index is there before its file
                files[final] = path
                patterns[final] = pattern_of(call.patterns[field] + final.removeprefix(url))
        return files, patterns

    def _draft_of(self, local: str, url: str) -> Draft:
        fs = outputs.file_system(url)
        return self._drafts.expect(local, fs, fs._strip_protocol(url))

    def _is_own_folder(self, url: str) -> bool:
        """A folder in which the user works, or keeps the logs or the input, holds more than this command's output."""
        others = [self._packed.working_folder, self._packed.logging_dir]
        others += [os.path.abspath(text) if "://" not in text else text for _, text in self._start.items]
        return not any(f"{other}/".startswith(f"{url}/") for other in others)

    def _write(self, name: str, data: bytes) -> None:
        write_whole(self._fs, f"{self._packed.logging_dir}/{name}", data)


def _concatenated(parts: Iterable[Iterable[_T]]) -> tuple[_T, ...]:
    return tuple(chain.from_iterable(parts))


def _key_of(call: Call) -> str:
    return digest(repr([identity_of(name) for name, _ in call.items]))


def _rename_folders(urls: Mapping[str, str]) -> Iterator[str]:
    """A folder appears at once, if it is new and on the same mount. Yield the URLs of those that did."""
    for draft, url in urls.items():
        if is_local(url):
            os.makedirs(os.path.dirname(url), exist_ok=True)
            with suppress(OSError):
                os.rename(draft, url)
                yield url
