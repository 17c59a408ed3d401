"""Tells what a script's own code does to the data between two stages from what happens to the data by accident."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rankmedic.audit.records import StageRecords
from rankmedic.audit.staleness import rewritten_ancestor, was_built_after
from rankmedic.errors import StorageError
from rankmedic.journal.launch import last_launch
from rankmedic.journal.plan import folder_at
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted, Decided, OutputTaken, PassedOver
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine.events import Retired
from rankmedic.supervision.running import auditing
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
        self._absent_before: dict[Stage, set[str]] = {}
        """The stages that have just ended, each with the output that was absent before the script went on."""

    def before_code(self, launched: Sequence[Stage], *, are_over: bool) -> None:
        for stage in launched:
            # What the script did after a stage of an earlier invocation is not known.
            is_current = stage.state.queue is not None or bool(stage.state.to_do)
            for source in stage.workload.inputs:
                self._listings[source.key] = _listing_of(source) if is_current else None
        self._forget_retired()
        self._samples = {stage: samples for stage, samples in self._samples_still_there().items() if samples}
        snapshot = self._graph.snapshot()
        just_audited = self._graph.just_audited
        self._graph.just_audited = {}
        absent_before = {}
        for stage in launched:
            if not (are_over and stage.state.findings) or stage.state.is_retired:
                continue
            if stage in just_audited:
                absent_before[stage] = set(just_audited[stage])
            else:
                absent_before[stage] = set(snapshot.audit.absent_output(snapshot[stage]))
        self._absent_before = absent_before
        self._samples |= {stage: snapshot.sample(stage) for stage in self._absent_before}

    def after_code(self) -> None:
        """Record the output that was there before the script's code ran, and is not now."""
        stages = list(self._graph)
        are_removed = list(concurrently(Stage.is_removed, stages, self._width))
        for stage, is_removed in zip(stages, are_removed, strict=True):
            if is_removed:
                stage.tell(Retired(stage.state))
                stage.release()
        self._forget_retired()
        present = self._samples_still_there()
        snapshot = self._graph.snapshot()
        for stage, samples in self._samples.items():
            if stage not in self._absent_before and present[stage] == samples:
                continue
            absent = snapshot.audit.absent_output(snapshot[stage])
            if keys := [key for key in absent if key not in self._absent_before.get(stage, ())]:
                stage.record(OutputTaken(keys=tuple(keys)), Decided(text=_TAKEN))

    def share_pins(self, arriving: Sequence[Stage]) -> None:
        """Let a stage take over a pin only if the script cannot have added to that input on purpose."""
        of_this_launch: set[str] = set()
        for stage in arriving:
            inputs = stage.workload.inputs
            if not stage.workload.drops_by_position:
                stage.shared_inputs = of_this_launch | {each.key for each in inputs if self._is_unchanged(each)}
            of_this_launch |= {each.key for each in inputs}

    def _is_unchanged(self, source: Input) -> bool:
        before = self._listings.get(source.key)
        return bool(before) and _listing_of(source) == before

    def recheck(self) -> None:
        """A script can last for days, so look once more for the output of its earlier stages."""
        snapshot = self._graph.snapshot()
        writers = Counter(folder for stage in self._graph for folder in snapshot[stage].output_folders)

        def is_in_doubt(stage: Stage) -> bool:
            shares_a_folder = any(writers[folder] > 1 for folder in snapshot[stage].output_folders)
            return shares_a_folder or bool(snapshot.audit.absent_output(snapshot[stage]))

        auditing.recheck([stage for stage in self._graph if stage.state.findings and is_in_doubt(stage)], self._graph)

    def report_passed_over(self) -> None:
        """A script may skip a stage whose output is there, although an earlier stage has changed that stage's input."""
        graph = self._graph
        home = graph.home
        planned = {each.location: each for each in graph.earlier_plan.stages} if graph.earlier_plan else {}
        launched = {stage.url for stage in graph.stages}
        snapshot = graph.snapshot()
        out_of_date = []
        for location in dict.fromkeys((*home.ledger.passed_over, *planned)):
            folder = folder_at(home.folder, location, graph.lookup)
            launch = last_launch(folder) if folder and folder.url not in launched else None
            if not (folder and launch):
                continue
            stage = graph.records_in(folder, launch.world_size)
            ancestors = [snapshot[each] for each in graph if was_built_after(stage, snapshot[each])]
            stage.find_ancestors = ancestors.copy
            stage.sources = frozenset(planned[location].sources if location in planned else ())
            if stage.completed and (location in home.ledger.passed_over or rewritten_ancestor(stage, graph.lookup)):
                out_of_date.append(location)
                home.record(Alerted(alert=_passed_over_alert(stage)))
        if tuple(out_of_date) != home.ledger.passed_over:
            home.record(PassedOver(locations=tuple(out_of_date)))

    @property
    def _width(self) -> int:
        return 1 if self._graph.home.folder.is_local else 16

    def _forget_retired(self) -> None:
        self._samples = {stage: samples for stage, samples in self._samples.items() if not stage.state.is_retired}

    def _samples_still_there(self) -> dict[Stage, list[tuple[Folder, str]]]:
        def still_there(samples: list[tuple[Folder, str]]) -> list[tuple[Folder, str]]:
            with suppress(StorageError):  # the audit says so if a folder cannot be read
                return [(folder, name) for folder, name in samples if folder.info(name)]
            return samples

        found = concurrently(still_there, list(self._samples.values()), self._width)
        return dict(zip(self._samples, found, strict=True))


def _passed_over_alert(stage: StageRecords) -> Alert:
    """The alert is certain only for an index, which other nights build on. Other stages may have left the pipeline."""
    text = (
        f"The script did not launch the stage in {stage.folder.url}, whose input has been written again since it ran. "
        "Let the script always call its run(), which skips the ranks that are up to date. If the stage has left the "
        "pipeline, remove that logging folder."
    )
    return stage.alert(AlertKind.STALE, text, certain=bool(stage.setup.index_outputs))


def _listing_of(source: Input) -> str | None:
    with suppress(Exception):  # pinning the input names the error
        return digest(repr(source.list_now().files))
    return None
