"""Inside a rank: gives datatrove's writers drafts for files, and says whose a file is that is written in place."""

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from datatrove.io import DataFolder, OutputFileManager
from datatrove.pipeline.readers.base import BaseReader
from datatrove.pipeline.writers.disk_base import DiskWriter

from rankmedic.model.receipts import Role
from rankmedic.runner.inside.commit import Drafts, can_be_drafted
from rankmedic.runner.inside.files import Owner, untracked
from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.meter import Meter
from rankmedic.storage.files import url_of
from rankmedic.text.patterns import ANY_RANK, pattern_of
from rankmedic.workloads.datatrove.steps import (
    WRITTEN_TO,
    folder_url,
    folders_in,
    has_builtin_run,
    index_written_by,
    is_builtin,
    keeps_checkpoints,
    runs_own_code,
    upload_target,
    writers_in,
)


class _WritersFolder(DataFolder):  # type: ignore[misc]
    """A writer's own view of its folder. fsspec shares the real one with whoever else names that path."""

    real: Any
    writers: "weakref.ref[Writers]"
    """It is weak, since the script may keep a writer, and must not keep the attempt with it."""
    writer: "weakref.ref[Any]"

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        writers, writer = self.writers(), self.writer()
        if "r" in mode or args or writers is None or not writers.is_installed or writer is None:
            return self.real.open(path, mode, *args, **kwargs)
        return writers.open(writer, self.real, path, mode, **kwargs)

    def __reduce__(self) -> Any:
        return self.real.__reduce__()


class Writers:
    def __init__(
        self,
        pipeline: Sequence[Any],
        rank: int,
        meter: Meter,
        drafts: Drafts,
        *,
        reads_unseen: bool,
        script_goes_on: bool,
    ) -> None:
        """`reads_unseen` says that the user's code has libraries that may read a file without Python's knowledge."""
        self._step_writers = set(map(id, _writers_of(pipeline))) if script_goes_on else None
        """The ids of the writers that the steps hold or make, or None if every writer gets drafts.

        A writer of the script's own may outlive the rank, so it gets no drafts.
        """
        self._rank = rank
        self._meter = meter
        self._drafts = drafts
        self._reads_unseen = reads_unseen
        self.on_open: Callable[[Any, str], None] = lambda writer, url: None
        self.is_installed = False
        self._in_place: dict[str, Owner] = {}
        self._checkpointed = {id(step.output_writer) for step in pipeline if keeps_checkpoints(step)}
        may_read = [
            place for place, step in enumerate(pipeline) if not is_builtin(step) or isinstance(step, BaseReader)
        ]
        final_steps = pipeline[max(may_read, default=-1) + 1 :]
        self._final_writers = {id(writer) for writer in _writers_of(final_steps) if is_builtin(writer)}
        """The ids of the writers after which neither a reader nor a step of the user's runs."""
        self.may_be_read = any(id(writer) not in self._final_writers for writer in _writers_of(pipeline))
        self.own_steps = {place for place, step in enumerate(pipeline) if runs_own_code(step)}
        self._step_folders = {place: _folders_of(step) for place, step in enumerate(pipeline) if hasattr(step, "run")}

    def install(self, patches: Patches) -> None:
        """Hook the class, so that a writer which a step makes for itself gets drafts too."""

        def folder(writer: Any) -> Any:
            return self._view(writer, _stored(writer, "output_folder"))

        def manager(writer: Any) -> Any:
            found = _stored(writer, "output_mg")
            if isinstance(found, OutputFileManager) and getattr(found.fs, "writers", None) != weakref.ref(self):
                found.fs = self._view(writer, getattr(found.fs, "real", found.fs))
            return found

        patches.set(self, "is_installed", True)
        for name, get in (("output_folder", folder), ("output_mg", manager)):
            patches.set(DiskWriter, name, property(get, partial(_store, name)))

        @patches.around(DiskWriter, "__init__")
        def new_writer(original: Any, writer: Any, *args: Any, **kwargs: Any) -> None:
            if self._step_writers is not None:
                self._step_writers.add(id(writer))
            original(writer, *args, **kwargs)

        @patches.around(DiskWriter, "close")
        def close(original: Any, writer: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(writer, *args, **kwargs)
            self._publish_for_libraries(writer)
            return result

        @patches.around(DiskWriter, "__exit__")
        def leave(original: Any, writer: Any, *args: Any) -> Any:
            result = original(writer, *args)  # this calls a subclass's `close`, of which the one above is only a part
            if not is_builtin(writer) and args[0] is None:
                self._drafts.writer_is_done(folder_url(writer.output_folder))
                self._publish_for_libraries(writer)
            return result

    def _publish_for_libraries(self, writer: Any) -> None:
        is_in_good_order = sys.exc_info()[1] is None
        if self._reads_unseen and is_in_good_order and id(writer) not in self._final_writers:
            self._drafts.publish(self._drafts.finished(folder_url(writer.output_folder)))

    def owner_of(self, url: str) -> Owner:
        if owner := self._in_place.get(url):
            return owner
        place = self._meter.position()[0]
        folders, role = self._step_folders.get(place, ((), Role.OWN))
        if not url.startswith(folders):
            role = Role.OWN
        return Owner(role, self._pattern(url), is_earlier_step=place < max(self.own_steps, default=0))

    def _view(self, writer: Any, folder: Any) -> Any:
        if not isinstance(folder, DataFolder) or isinstance(folder, _WritersFolder):
            return folder
        view: Any = object.__new__(_WritersFolder)
        vars(view).update(vars(folder), real=folder, writers=weakref.ref(self), writer=weakref.ref(writer))
        return view

    def open(self, writer: Any, folder: Any, path: str, mode: str, **options: Any) -> Any:
        whole = folder._join(path)
        url = url_of(folder.fs, whole)
        pattern = self._pattern(url, is_numbered=getattr(writer, "max_file_size", -1) > 0)
        if self._step_writers is not None and id(writer) not in self._step_writers:
            self.on_open(writer, url)
            return folder.open(path, mode, **options)
        target = upload_target(writer)
        is_checkpointed = id(writer) in self._checkpointed
        self.on_open(writer, url)
        with untracked():
            is_draft = not (target or is_checkpointed) and can_be_drafted(folder.fs, whole, mode)
            if is_draft and folder.auto_mkdir:
                folder.fs.makedirs(folder.fs._parent(whole), exist_ok=True)
        if is_draft:
            return self._drafts.open(folder.fs, whole, mode, pattern, is_for_user=not is_builtin(writer), **options)
        if target:
            self._in_place[url] = Owner(Role.UPLOADED, pattern, target + url.removeprefix(folder_url(folder)))
        else:
            self._in_place[url] = Owner(Role.CHECKPOINT if is_checkpointed else Role.STEP, pattern)
        return folder.open(path, mode, **options)

    def _pattern(self, url: str, *, is_numbered: bool = False) -> str:
        return pattern_of(url.replace(f"{self._rank:05d}", ANY_RANK), is_numbered=is_numbered)


def _writers_of(steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        for writer, _ in writers_in(step):
            yield writer


def _stored(writer: Any, name: str) -> Any:
    if name not in vars(writer):
        raise AttributeError(name)
    return vars(writer)[name]


def _store(name: str, writer: Any, value: Any) -> None:
    vars(writer)[name] = value.real if isinstance(value, _WritersFolder) else value


def _folders_of(step: Any) -> tuple[tuple[str, ...], Role]:
    """Return where one of datatrove's own steps writes, and whether a retry of it starts over."""
    if not has_builtin_run(step) or getattr(step, "skip_existing_sigs", False):
        return (), Role.OWN
    folders = [each for holder, name, each in folders_in([step]) if name in WRITTEN_TO and holder is step]
    if (index := index_written_by(step)) is not None:
        folders.append(index)
    named = (f"{folder_url(each)}/" for each in folders)
    # A retry cannot write again what it has no input for.
    return tuple(named), Role.CHECKPOINT if getattr(step, "remove_input", False) else Role.STEP
