"""Tells what a script's own code does to the data between two stages from what happens to the data by accident."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rankmedic.errors import StorageError
from rankmedic.model.events import Decided, OutputTaken
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.supervision import auditing
from rankmedic.supervision.events import Retired
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.stage import Stage
from rankmedic.text.sealing import digest
from rankmedic.workloads.base import Input

_TAKEN = (
    "The script's own code moved, removed or changed output of this stage after its audit, so it is not checked again."
)


class ScriptChanges:
    def __init__(self, graph: StageGraph) -> None:
        self._graph = graph
        self._listings: dict[str, str | None] = {}
        """A digest of each input's listing, from when the script got control back from the last stage to read it."""
        self._samples: dict[Stage, list[tuple[Folder, str]]] = {}
        """A few files of each finished stage, by which a removal shows without a listing."""
        self._latest: dict[Stage, set[str]] = {}
        """The stages that have just ended, each with the output that was absent before the script went on."""

    def before_code(self, launched: Sequence[Stage], *, are_over: bool) -> None:
        for stage in launched:
            # What the script did after a stage of an earlier invocation is not known.
            is_current = stage.queue is not None or bool(stage.to_do)
            for source in stage.workload.inputs:
                self._listings[source.key] = _listing_of(source) if is_current else None
        self._forget_retired()
        self._samples = {stage: samples for stage, samples in self._present().items() if samples}
        snapshot, ended = self._graph.snapshot(), (s for s in launched if are_over and s.findings and not s.is_retired)
        known, self._graph.just_audited = self._graph.just_audited, {}
        self._latest = {s: set(known[s] if s in known else snapshot.audit.absent_output(snapshot[s])) for s in ended}
        self._samples |= {stage: snapshot.sample(stage) for stage in self._latest}

    def after_code(self) -> None:
        """Record the output that was there before the script's code ran, and is not now."""
        stages = list(self._graph)
        for stage, is_removed in zip(stages, list(concurrently(Stage.is_removed, stages, self._width)), strict=True):
            if is_removed:
                stage.tell(Retired(stage))
                stage.release()
        self._forget_retired()
        present, snapshot = self._present(), self._graph.snapshot()
        for stage in (s for s, samples in self._samples.items() if s in self._latest or present[s] != samples):
            absent = snapshot.audit.absent_output(snapshot[stage])
            if keys := [key for key in absent if key not in self._latest.get(stage, ())]:
                stage.record(OutputTaken(keys=tuple(keys)), Decided(text=_TAKEN))

    def share_pins(self, arriving: Sequence[Stage]) -> None:
        """Let a stage take over a pin only if the script cannot have added to that input on purpose."""
        of_this_launch: set[str] = set()
        for stage in arriving:
            inputs = stage.workload.inputs
            if not stage.workload.drops_by_position:
                known = (each for each in inputs if self._listings.get(each.key))
                stage.shared_inputs = of_this_launch | {e.key for e in known if _listing_of(e) == self._listings[e.key]}
            of_this_launch |= {each.key for each in inputs}

    def recheck(self) -> None:
        """A script can last for days, so look once more for the output of its earlier stages."""
        snapshot = self._graph.snapshot()
        writers = Counter(folder for stage in self._graph for folder in snapshot[stage].output_folders)

        def is_in_doubt(stage: Stage) -> bool:
            shares_a_folder = any(writers[folder] > 1 for folder in snapshot[stage].output_folders)
            return shares_a_folder or bool(snapshot.audit.absent_output(snapshot[stage]))

        auditing.recheck([stage for stage in self._graph if stage.findings and is_in_doubt(stage)], self._graph)

    @property
    def _width(self) -> int:
        return 1 if self._graph.home.folder.is_local else 16

    def _forget_retired(self) -> None:
        self._samples = {stage: samples for stage, samples in self._samples.items() if not stage.is_retired}

    def _present(self) -> dict[Stage, list[tuple[Folder, str]]]:
        def still_there(samples: list[tuple[Folder, str]]) -> list[tuple[Folder, str]]:
            with suppress(StorageError):  # the audit says so if a folder cannot be read
                return [(folder, name) for folder, name in samples if folder.info(name)]
            return samples

        return dict(
            zip(self._samples, concurrently(still_there, list(self._samples.values()), self._width), strict=True)
        )


def _listing_of(source: Input) -> str | None:
    with suppress(Exception):  # pinning the input names the error
        return digest(repr(source.list_now().files))
    return None
