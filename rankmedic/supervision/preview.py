"""What a run would do, found without writing anything."""

from dataclasses import dataclass

from rankmedic.supervision.run import Run
from rankmedic.text.redact import redact


@dataclass(frozen=True, slots=True)
class StagePreview:
    logging_dir: str
    executor: str
    world_size: int
    completed: int
    would_run: tuple[int, ...]
    given_up: tuple[int, ...]
    """Ranks that the run being resumed will not try again."""
    input_files: int | None
    """None where the input is yet to be made by an earlier stage."""
    warnings: tuple[str, ...]


def preview(run: Run) -> list[StagePreview]:
    run.survey()
    previews: list[StagePreview] = []
    for site in run.sites:
        ranks = [rank for rank in site.to_do if rank not in site.completed]
        judged = {rank: last.judged for rank in ranks if (last := site.ledger.last(rank)) and last.run == run.id}
        given_up = {rank for rank, each in judged.items() if each and not each.decision.retry}
        ranks = [rank for rank in ranks if rank not in given_up]
        inputs = None if any(earlier.would_run for earlier in previews) else site.pin(store=False)
        if inputs:
            site.ledger.replaced |= {repair.url: repair.stamp for repair in inputs.repairs(site.completed, {})}
            drops = (inputs.drop(name, site.completed) for name in run.settings.drop_inputs)
            site.ledger.dropped |= {drop.url for drop in drops if drop}
        files = sum(len(shard or ()) for rank in ranks for shard in inputs.shards(rank).values()) if inputs else None
        previews.append(
            StagePreview(
                logging_dir=redact(site.folder.url),
                executor=type(site.stage.executor).__name__,
                world_size=site.stage.world_size,
                completed=len(site.completed),
                would_run=tuple(ranks),
                given_up=tuple(sorted(given_up)),
                input_files=files,
                warnings=tuple(map(redact, inputs.warnings())) if inputs else (),
            )
        )
    return previews
