"""Inside a rank: gives datatrove's writers drafts for files, and says whose a file is that is written in place."""

import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from datatrove.io import DataFolder, OutputFileManager
from datatrove.pipeline.readers.base import BaseReader
from datatrove.pipeline.writers.disk_base import DiskWriter

from rankmedic.model.receipts import Role
from rankmedic.runner.commit import Drafts, can_be_drafted
from rankmedic.runner.files import Owner, untracked
from rankmedic.runner.meter import Meter
from rankmedic.runner.patches import Patches
from rankmedic.storage.files import url_of
from rankmedic.text.patterns import ANY_RANK, pattern_of
from rankmedic.workloads.datatrove.steps import (
    WRITTEN_TO,
    folder_url,
    folders_in,
    has_builtin_run,
    is_builtin,
    keeps_checkpoints,
    upload_target,
    writers_in,
)


class _WritersFolder(DataFolder):  # type: ignore[misc]
    """A writer's own view of its folder. fsspec shares the real one with whoever else names that path."""

    real: Any
    writers: "Writers"
    writer: "weakref.ref[Any]"

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if "r" in mode or args or not self.writers.is_installed or (writer := self.writer()) is None:
            return self.real.open(path, mode, *args, **kwargs)
        return self.writers.open(writer, self.real, path, mode, **kwargs)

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
        self._own = {id(w) for s in pipeline for w, _ in writers_in(s)} if script_goes_on else None
        """Those that the steps hold or make. One of the script's own may outlive the rank, so it gets no drafts."""
        self._rank, self._meter, self._drafts, self._reads_unseen = rank, meter, drafts, reads_unseen
        self.on_open: Callable[[Any, str], None] = lambda writer, url: None
        self.is_installed = False
        self._in_place: dict[str, Owner] = {}
        self._checkpointed = {id(step.output_writer) for step in pipeline if keeps_checkpoints(step)}
        last_own = max(
            (n for n, s in enumerate(pipeline) if not is_builtin(s) or isinstance(s, BaseReader)), default=-1
        )
        self._final = {id(w) for step in pipeline[last_own + 1 :] for w, _ in writers_in(step) if is_builtin(w)}
        """The writers after which neither a reader nor a step of the user's runs."""
        self.may_be_read = any(id(w) not in self._final for step in pipeline for w, _ in writers_in(step))
        self._step_folders = {place: _folders_of(step) for place, step in enumerate(pipeline) if hasattr(step, "run")}

    def install(self, patches: Patches) -> None:
        """Hook the class, so that a writer which a step makes for itself gets drafts too."""

        def folder(writer: Any) -> Any:
            return self._view(writer, _stored(writer, "output_folder"))

        def manager(writer: Any) -> Any:
            found = _stored(writer, "output_mg")
            if isinstance(found, OutputFileManager) and getattr(found.fs, "writers", None) is not self:
                found.fs = self._view(writer, getattr(found.fs, "real", found.fs))
            return found

        patches.set(self, "is_installed", True)
        for name, get in (("output_folder", folder), ("output_mg", manager)):
            patches.set(DiskWriter, name, property(get, partial(_store, name)))

        @patches.around(DiskWriter, "__init__")
        def new_writer(original: Any, writer: Any, *args: Any, **kwargs: Any) -> None:
            if self._own is not None:
                self._own.add(id(writer))
            original(writer, *args, **kwargs)

        @patches.around(DiskWriter, "close")
        def close(original: Any, writer: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(writer, *args, **kwargs)
            is_in_good_order = sys.exc_info()[1] is None
            if self._reads_unseen and is_in_good_order and id(writer) not in self._final:
                self._drafts.publish(self._drafts.concerned(folder_url(writer.output_folder), is_folder=True))
            return result

    def owner_of(self, url: str) -> Owner:
        if owner := self._in_place.get(url):
            return owner
        folders, role = self._step_folders.get(self._meter.position()[0], ((), Role.OWN))
        return Owner(role if url.startswith(folders) else Role.OWN, self._pattern(url))

    def _view(self, writer: Any, folder: Any) -> Any:
        if not isinstance(folder, DataFolder) or isinstance(folder, _WritersFolder):
            return folder
        view: Any = object.__new__(_WritersFolder)
        vars(view).update(vars(folder), real=folder, writers=self, writer=weakref.ref(writer))
        return view

    def open(self, writer: Any, folder: Any, path: str, mode: str, **options: Any) -> Any:
        url = url_of(folder.fs, whole := folder._join(path))
        pattern = self._pattern(url, is_numbered=getattr(writer, "max_file_size", -1) > 0)
        if self._own is not None and id(writer) not in self._own:
            self.on_open(writer, url)
            return folder.open(path, mode, **options)
        target, is_checkpointed = upload_target(writer), id(writer) in self._checkpointed
        self.on_open(writer, url)
        with untracked():
            is_draft = not (target or is_checkpointed) and can_be_drafted(folder.fs, whole, mode)
            if is_draft and folder.auto_mkdir:
                folder.fs.makedirs(folder.fs._parent(whole), exist_ok=True)
        if is_draft:
            return self._drafts.open(folder.fs, whole, mode, pattern, **options)
        role = Role.UPLOADED if target else Role.CHECKPOINT if is_checkpointed else Role.STEP
        self._in_place[url] = Owner(role, pattern, target and target + url.removeprefix(folder_url(folder)))
        return folder.open(path, mode, **options)

    def _pattern(self, url: str, *, is_numbered: bool = False) -> str:
        return pattern_of(url.replace(f"{self._rank:05d}", ANY_RANK), is_numbered=is_numbered)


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
    named = (
        f"{folder_url(each)}/" for holder, name, each in folders_in([step]) if name in WRITTEN_TO and holder is step
    )
    # A retry cannot write again what it has no input for.
    return tuple(named), Role.CHECKPOINT if getattr(step, "remove_input", False) else Role.STEP
