"""What a stage leaves behind: its merged stats, and output files that no completed attempt vouches for."""

import json
from collections.abc import Callable, Iterable, Iterator, Set

from datatrove.io import DataFolder
from datatrove.utils.stats import PipelineStats
from fsspec.core import url_to_fs

from rankmedic.errors import describe
from rankmedic.journal.ledger import Attempt, Ledger
from rankmedic.model.events import Result
from rankmedic.runner.recorder import MAX_OUTPUTS
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import stats_name
from rankmedic.storage.threads import concurrently
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count, some
from rankmedic.workloads.datatrove.load import Stage

_MAX_CHECKED = 2000


def merge_stats(folder: Folder, completed: Set[int]) -> list[str]:
    """Write `stats.json` over all completed ranks. Returns warnings."""
    ranks, total, missing = sorted(completed), PipelineStats(), []
    try:
        files = concurrently(lambda rank: folder.read(stats_name(rank)), ranks, folder.width)
        for rank, data in zip(ranks, files, strict=True):
            if data:
                total += PipelineStats.from_json(json.loads(data))
            else:
                missing.append(rank)
        merged = total.to_json()
    except (AssertionError, ValueError, LookupError, TypeError) as error:
        return [f"stats.json is not written, because the ranks' stats do not add up: {describe(error)}"]
    folder.write("stats.json", merged.encode())
    return [f"stats.json lacks {name_ranks(missing)}, which left no stats."] if missing else []


def stray_outputs(ledger: Ledger, ranks: range, completed: Set[int], exists: Callable[[str], bool]) -> Iterator[str]:
    """Warnings of files that a failed attempt wrote, and that a later stage would read. We never delete them."""
    partial: dict[str, int] = {}
    left_over: dict[str, int] = {}
    for rank, attempts in ledger.attempts.items():
        written = {url: rank for attempt in attempts for url in _outputs(attempt)}
        if rank not in ranks:
            continue
        if rank not in completed:
            partial |= written
        elif (ended := attempts[-1].ended) and ended.result is Result.SUCCEEDED and ended.exit_code == 0:
            final = _outputs(attempts[-1])
            if len(final) < MAX_OUTPUTS:  # else the probe's list of them was cut short
                left_over |= dict.fromkeys(written.keys() - set(final), rank)
    for files, words in (
        (partial, "Partial output of the incomplete {ranks} is in {number}, which a later stage would read"),
        (
            left_over,
            "Earlier attempts of {ranks} left {number} that the last did not replace, and may double documents",
        ),
    ):
        checked = sorted(files)[:_MAX_CHECKED]
        gone = {url for url, there in zip(checked, concurrently(exists, checked, width=16), strict=True) if not there}
        if found := sorted(files.keys() - gone):
            ranks_named = name_ranks(files[url] for url in found)
            yield f"{words.format(ranks=ranks_named, number=count(len(found), 'file'))}: {some(found)}."


def _outputs(attempt: Attempt) -> tuple[str, ...]:
    return attempt.ended.progress.outputs if attempt.ended and attempt.ended.progress else ()


def existence_check(stage: Stage) -> Callable[[str], bool]:
    """Asks through the steps' own folders, which have the credentials. A file in doubt counts as there."""
    holders = [held for step in stage.executor.pipeline for held in (step, *_attributes(step))]
    folders = [value for holder in holders for value in _attributes(holder) if isinstance(value, DataFolder)]

    def exists(url: str) -> bool:
        try:
            fs = (
                next((each.fs for each in folders if url.startswith(each.resolve_paths(""))), None) or url_to_fs(url)[0]
            )
            fs.invalidate_cache(url)
            return bool(fs.exists(url))
        except Exception:
            return True

    return exists


def _attributes(holder: object) -> Iterable[object]:
    return getattr(holder, "__dict__", {}).values()
