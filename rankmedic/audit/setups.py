"""Notices that the ranks of one stage ran with different code, settings or shared files."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rankmedic.audit.named_files import is_made_by_the_run
from rankmedic.audit.records import StageRecords
from rankmedic.audit.survey import RanWith
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Setup
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, some

_VERSIONS_NAMED = 4

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, slots=True)
class _Part:
    """One source file, setting, shared file or variable."""

    name: str
    ranks: Mapping[str, list[int]]
    """The ranks that ran with each version."""
    now: str | None
    """The current version, or None if it is not known."""

    @property
    def outdated(self) -> list[int]:
        """The ranks that ran with another version than the current one.

        If that is not known and there are several, nothing says which is right, so all ranks are outdated.
        """
        if self.now is None and len(self.ranks) == 1:
            return []
        return [rank for version, ranks in self.ranks.items() if version != self.now for rank in ranks]


def check_setups(stage: StageRecords, now: Setup | None) -> Iterator[Alert]:
    """Compare what each completed rank ran with the pipeline as it is now or, without one, with the other ranks."""
    groups = list(stage.checked.setups.values())
    changed = [part for part in _parts(stage, groups, now) if part.outdated]
    if changed:
        yield _alert_on_changes(stage, changed)
        return
    varying = [part for part in _variables(groups) if part.outdated]
    if varying:
        yield _alert_on_variables(stage, varying)


def _alert_on_changes(stage: StageRecords, changed: Sequence[_Part]) -> Alert:
    outdated = {rank for part in changed for rank in part.outdated}
    names = some((part.name for part in changed), 5)
    text = f"The pipeline is not the same as when {stage.ledger.numbering.name(outdated)} ran, in {names}."
    mixed = [part for part in changed if len(part.ranks) > 1]
    if mixed:
        text += f" The output comes from {_describe_versions(mixed[0], stage)}."
    return stage.alert(AlertKind.SETUP_CHANGED, text, outdated, redo=True)


def _alert_on_variables(stage: StageRecords, varying: Sequence[_Part]) -> Alert:
    text = (
        f"The ranks ran with {_describe_versions(varying[0], stage)}. Each process that imports the script computes "
        f"{some((part.name for part in varying), 5)} anew. If the output depends on that, make it a fixed value, or "
        "give it to the step as an argument."
    )
    return stage.alert(AlertKind.SETUP_CHANGED, text, varying[0].outdated, redo=True)


def check_pods(stage: StageRecords) -> Iterator[Alert]:
    """Find the ranks whose pods lacked a file or a variable that the work names."""
    groups = [each for each in stage.checked.setups.values() if each.lacked_paths or each.lacked_variables]
    paths = sorted({shown(path) for each in groups for path in each.lacked_paths})
    names = sorted({name for each in groups for name in each.lacked_variables})
    sentences = []
    if names:
        sentences.append(
            f"The work names {some(names, 5)}, which is set where the run was started, and not in the pods."
        )
        sentences.append(f"Pass it on with --env {names[0]}.")
    if paths:
        sentences.append(f"The work names {some(paths, 5)}, which is where the run was started, and not in the pods.")
        sentences.append(
            "Copy it with --include and name it by a relative path, or put it into the image or on a volume."
        )
    if groups:
        ranks = [rank for each in groups for rank in each.ranks]
        alert = stage.alert(AlertKind.NOT_IN_POD, " ".join(sentences), ranks, redo=True)
        yield replace(alert, options=tuple(f"--env={name}" for name in names))


def _parts(stage: StageRecords, groups: Sequence[RanWith], now: Setup | None) -> Iterator[_Part]:
    """Yield the code, settings and shared files that the ranks ran with.

    A setting or a file that only one of two setups has came with a change of code, which another part reports.
    """
    code_and_settings = [{**each.setup.arguments, **each.other_code} for each in groups]
    for name, ranks in _by_version(groups, code_and_settings).items():
        if now is None or name in now.arguments:
            yield _Part(name, ranks, now.arguments[name] if now else None)
    files = [{**each.setup.shared_files, **each.other_shared_files} for each in groups]
    for url, ranks in _by_version(groups, files).items():
        if not is_made_by_the_run(stage, url):
            yield _Part(f"the file {shown(url)}", ranks, now.shared_files.get(url) if now else None)


def _variables(groups: Sequence[RanWith]) -> list[_Part]:
    variables = [each.variables for each in groups]
    return [_Part(name, ranks, now=None) for name, ranks in _by_version(groups, variables).items()]


def _by_version(groups: Sequence[RanWith], versions: Sequence[Mapping[K, str]]) -> dict[K, dict[str, list[int]]]:
    found: dict[K, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for group, own in zip(groups, versions, strict=True):
        for name, version in own.items():
            found[name][version] += group.ranks
    return found


def _describe_versions(part: _Part, stage: StageRecords) -> str:
    shares = [stage.ledger.numbering.name(ranks, 5) for ranks in sorted(part.ranks.values(), key=min)[:_VERSIONS_NAMED]]
    rest = "; and others" if len(part.ranks) > _VERSIONS_NAMED else ""
    return f"{count(len(part.ranks), 'version')} of {part.name} ({'; '.join(shares)}{rest})"
