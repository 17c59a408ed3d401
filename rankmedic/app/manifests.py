"""`rankmedic manifest`: the output of one stage, or of all nights that share one `--only-new STATE`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rankmedic.app.verify import output_files
from rankmedic.errors import NotVerified, StorageError
from rankmedic.journal.claims import Claims, has_log
from rankmedic.journal.nights import Act, Night, NightFile
from rankmedic.journal.plan import latest_plan
from rankmedic.model.manifest import OutputFile
from rankmedic.storage.files import stamps_differ
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import EXECUTOR, check_reachable
from rankmedic.storage.lookup import FileLookup
from rankmedic.storage.threads import concurrently
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import some


@dataclass
class Dataset:
    files: list[OutputFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """On the nights that are left out, and that no consumer has been given."""
    gaps: list[str] = field(default_factory=list)
    """On the nights that are left out although they have a place in the order."""


class _Removed(NotVerified):
    """All of a night's output is gone, as when old nights expire."""


def read_manifest(url: str, options: Mapping[str, Any] | None, *, with_excluded: bool) -> Dataset:
    folder = Folder.open(url, options)
    check_reachable(folder)
    if folder.info(EXECUTOR) is None and has_log(folder):
        return _read_dataset(folder, options, with_excluded=with_excluded)
    return Dataset(output_files(url, options, with_excluded=with_excluded))


def _read_dataset(state: Folder, options: Mapping[str, Any] | None, *, with_excluded: bool) -> Dataset:
    claims = Claims(state)
    reader = _Reader(claims, FileLookup(state, options=options), options, with_excluded=with_excluded)
    nights = list(claims.nights.by_id.values())
    labels, dataset = _labels(nights), Dataset()
    parts: dict[int, list[OutputFile]] = {}
    published = sorted((night for night in nights if night.published_at), key=lambda night: night.published_at[0])
    for night, files in zip(published, concurrently(reader.files_or_problem, published, width=8), strict=True):
        if not isinstance(files, NotVerified):
            parts.update(files)
        elif isinstance(files, _Removed) and not (parts or dataset.gaps):
            dataset.notes.append(_left_out(night, str(files)))
        else:
            dataset.gaps.append(_left_out(night, str(files)))
    for night in nights:
        if not night.published_at and night.files > 0 and (night.state is not Act.RELEASE or night.verified is None):
            dataset.notes.append(_left_out(night, "it is open" if night.is_open else "it is not verified"))
    if others := next((night.other_outputs for night in reversed(published) if night.other_outputs), None):
        dataset.notes.append(
            "Only each night's last stage is listed. Other stages wrote documents too, as to "
            f"{some(map(shown, others), 3)}. To list those, give `manifest` their logging folders."
        )
    for position in sorted(parts):
        dataset.files += [replace(each, night=labels[position]) for each in parts[position]]
    return dataset


def _left_out(night: Night, reason: str) -> str:
    return redact(printable(f"Left out: {night.name}, because {reason}."))


def _labels(nights: Sequence[Night]) -> dict[int, str]:
    """Name each part of the dataset by its date. A second part with the same date is `DATE.2`."""
    dates = {position: str(night.latest.date) for night in nights for position in night.published_at}
    seen, labels = Counter[str](), {}
    for position, date in sorted(dates.items()):
        seen[date] += 1
        labels[position] = date if seen[date] == 1 else f"{date}.{seen[date]}"
    return labels


class _Reader:
    def __init__(
        self, claims: Claims, lookup: FileLookup, options: Mapping[str, Any] | None, *, with_excluded: bool
    ) -> None:
        self._claims, self._lookup, self._options, self._with_excluded = claims, lookup, options, with_excluded
        self._out_of_date = {night.id for night in claims.nights.out_of_date()}

    def files_or_problem(self, night: Night) -> dict[int, list[OutputFile]] | NotVerified:
        """Return the night's files by the position in the log at which they joined the dataset."""
        if night.is_open:
            return NotVerified("it is open again, for a redo that has not ended")
        if night.id in self._out_of_date:
            return NotVerified("it is out of date. Run any night with --catch-up")
        if night.verified is False:
            return {} if night.state is Act.RELEASE else NotVerified("it is no longer verified")
        try:
            return self._from_log(night) if night.verified else {night.published_at[0]: self._from_journal(night)}
        except NotVerified as problem:
            return problem

    def _from_log(self, night: Night) -> dict[int, list[OutputFile]]:
        files = self._listed_at(night.closed_at)
        contents = self._lookup.list({self._lookup.locate(each.url).folder for each in files})
        if contents.errors:
            raise StorageError(next(iter(contents.errors.values())))
        found = {each.url: contents.files.get(identity(each.url)) for each in files}
        if files and not any(found.values()):
            raise _Removed("its output has been removed")
        # A night that took more input after it was verified has a further part, for which consumers come back.
        joined_at = {each.url: at for at in reversed(night.published_at[:-1]) for each in self._listed_at(at)}
        parts: dict[int, list[OutputFile]] = {}
        changed = []
        for each in sorted(files, key=lambda file: file.url):
            there = found[each.url]
            if there is None or stamps_differ(each.stamp, there.stamp):
                changed.append(shown(each.url))
            else:
                position = joined_at.get(each.url, night.published_at[-1])
                parts.setdefault(position, []).append(OutputFile(there.url, there.size, each.rank))
        if changed:
            raise NotVerified(f"some of its output is gone or has changed: {some(changed, 3)}")
        return parts

    def _listed_at(self, position: int) -> list[NightFile]:
        files = self._claims.outputs_at(position)
        return [each for each in files if each.is_in_dataset and (self._with_excluded or not each.is_excluded)]

    def _from_journal(self, night: Night) -> list[OutputFile]:
        """The night's entries do not list its output, so its last stage must."""
        home = self._lookup.folder(night.latest.home)
        planned = latest_plan(home, self._lookup) if home else None
        if planned is None:
            raise _Removed("its logging folder is gone, and the log does not list its output")
        last = planned[1][max(planned[1])]
        return output_files(last.url, self._options, with_excluded=self._with_excluded) if last.info(EXECUTOR) else []
