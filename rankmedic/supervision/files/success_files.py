"""Keeps `_SUCCESS` in a folder only while every stage of the run that writes there is verified."""

from rankmedic.model.layout import SUCCESS
from rankmedic.model.locations import Sealed
from rankmedic.storage.lookup import FileLookup
from rankmedic.supervision.files.publishing import remove_success_files
from rankmedic.supervision.machine.state import RunPhase, RunState, StageState
from rankmedic.text.sealing import digests_above, identity, seal
from rankmedic.workloads.launches import ScriptEnd


class SuccessFiles:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._is_there: dict[Sealed, bool] = {}
        """For each folder, True if this invocation last wrote its file, and False if it last removed it."""

    def update(self, lookup: FileLookup) -> None:
        run = self._run
        is_asked = run.settings.options.success_file
        stages = [stage for stage in run.stages if stage.is_reported]
        marked = {folder for stage in stages for folder in stage.ledger.published.success_files}
        if not (is_asked or marked):
            return
        failing = self._folders_around([stage for stage in stages if self._is_failing(stage)])
        known = set(marked)
        if is_asked:
            for stage in stages:
                known |= self._outputs(stage)
        going = {folder for folder in known if identity(folder) in failing and self._is_there.get(folder, True)}
        remove_success_files(going, lookup)
        self._is_there |= dict.fromkeys(going, False)
        # Until a script has run to its end, it may launch another stage that writes to the same folder.
        is_all_known = not run.is_scripted or (run.script_end == ScriptEnd() and run.phase is RunPhase.MARKING)
        if not (is_asked and is_all_known) or run.closing.must_repeat:
            return
        waiting = failing | self._folders_around([stage for stage in run.current if stage.findings is None])
        for stage in run.current:
            if stage.ledger.taken:
                continue
            for sealed in stage.ledger.published.success_files:
                folder = lookup.folder(sealed)
                if folder and identity(sealed) not in waiting and not self._is_there.get(sealed):
                    folder.write(SUCCESS, b"")
                    self._is_there[sealed] = True

    def _is_failing(self, stage: StageState) -> bool:
        if not stage.is_complete or stage.is_held_back:
            return True
        findings = stage.findings
        if findings is None:
            return False
        return not findings.verified or bool(self._run.settings.options.strict and findings.alerts)

    def _outputs(self, stage: StageState) -> set[Sealed]:
        declared = (*stage.ledger.declared.output_dirs, *map(seal, self._run.settings.output_dirs))
        return set(filter(None, (*stage.workload.setup.outputs, *declared)))

    def _folders_around(self, stages: list[StageState]) -> set[str]:
        """Return the digests of the folders that these stages write to, and of all above those."""
        folders = {folder for stage in stages for folder in self._outputs(stage)}
        digests = set()
        for folder in folders:
            digests.add(identity(folder))
            digests.update(digests_above(folder))
        return digests
