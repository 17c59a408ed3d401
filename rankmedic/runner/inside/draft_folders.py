"""Chooses where on a disk an attempt keeps its drafts: never in an output folder, and if possible on its mount."""

import glob
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from rankmedic.model.layout import DRAFTS, draft_prefix
from rankmedic.model.messages import Start
from rankmedic.model.receipts import Receipt
from rankmedic.runner.inside.receipts import ReceiptWriter
from rankmedic.storage.drafts import can_rename, nearest_folder
from rankmedic.storage.files import is_local
from rankmedic.text.sealing import seal


class DraftFolders:
    def __init__(self, receipts: ReceiptWriter, stage: str, start: Start, outputs: Collection[str]) -> None:
        self._receipts = receipts
        self._stage = stage
        self._start = start
        self._outputs = [os.path.realpath(each) for each in outputs if is_local(each)]
        self._by_output: dict[str, str] = {}
        self._by_place: dict[str, str] = {}

    def folder_for(self, url: str) -> str:
        """Return a private folder for the draft of this file."""
        output = os.path.dirname(url) if is_local(url) else ""
        if output not in self._by_output:
            self._by_output[output] = self._folder_in(self._place_for(output))
        return self._by_output[output]

    def remove(self) -> None:
        self._by_output.clear()
        while self._by_place:
            shutil.rmtree(self._by_place.popitem()[1], ignore_errors=True)

    @property
    def _usual_places(self) -> list[str]:
        """The places in which the supervisor looks for drafts without being told."""
        logs = self._receipts.logging_dir
        return [f"{logs}/{DRAFTS}", tempfile.gettempdir()] if is_local(logs) else [tempfile.gettempdir()]

    def _place_for(self, output: str) -> str:
        if not output:
            return tempfile.gettempdir()
        # From the top down, since a folder just above the output often holds the other nights, and is read too.
        above = [str(each) for each in reversed(Path(os.path.realpath(output)).parents)]
        for place in (*self._usual_places, *above):
            if can_rename(place, output) and self._is_usable(place, output):
                return place
        for place in self._usual_places:
            if self._is_usable(place, output):
                return place
        return tempfile.gettempdir()

    def _is_usable(self, place: str, output: str) -> bool:
        path = f"{os.path.realpath(place)}/"
        is_in_output = any(path.startswith(f"{each}/") for each in (os.path.realpath(output), *self._outputs))
        return not is_in_output and os.access(nearest_folder(place), os.W_OK)

    def _folder_in(self, place: str) -> str:
        if place in self._by_place:
            return self._by_place[place]
        rank, attempt = self._start.rank, self._start.attempt
        if attempt > 1:  # the supervisor cannot reach another node's own disk
            for left in glob.glob(f"{glob.escape(place)}/{draft_prefix(self._stage, rank, attempt - 1)}*"):
                shutil.rmtree(left, ignore_errors=True)
        folder = os.path.join(place, draft_prefix(self._stage, rank, attempt) + os.urandom(4).hex())
        if place not in self._usual_places:
            self._receipts.save(Receipt(draft_folders=(seal(folder),)))
        os.makedirs(folder, 0o700)
        self._by_place[place] = folder
        return folder
