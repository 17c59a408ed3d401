"""Holds every use of a private datatrove name. `test_datatrove_contract.py` checks what each assumes."""

from typing import Any

from datatrove.executor import RayPipelineExecutor
from datatrove.executor.base import PipelineExecutor


def run_for_rank(executor: Any, rank: int, node_rank: int) -> None:
    """Runs one rank, writes its log and stats, and calls `mark_rank_as_completed`.

    Local rank 0 also logs to standard error, which is where the fork server listens.
    """
    run = type(executor)._run_for_rank
    if run is RayPipelineExecutor._run_for_rank:
        # Ray's own version keeps the log in a temporary file that all runs on the node share, and a kill strands.
        run = PipelineExecutor._run_for_rank
    run(executor, rank, 0, node_rank=node_rank)
