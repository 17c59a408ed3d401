"""The budgets, waits and limits of a run."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

_WEEK = 7 * 24 * 3600

_Seconds = Annotated[float, Field(ge=0, le=_WEEK)]


class PolicyFields(BaseModel):
    """Declared once, for the policy, its Prefect block and the command line."""

    max_retries: int = Field(default=5, ge=0, le=100, description="Retries of one rank after transient failures.")
    max_unknown_retries: int = Field(
        default=1, ge=0, le=100, description="Retries of one rank after failures of unknown cause."
    )
    backoff: _Seconds = Field(default=30, description="Seconds before a rank's first retry. Later waits double.")
    max_backoff: _Seconds = Field(default=900, description="The longest wait before a retry, in seconds.")
    outage_patience: _Seconds = Field(
        default=3600, description="Seconds to wait for the end of an outage that fails many ranks alike. 0 is no wait."
    )
    stall_timeout: _Seconds = Field(
        default=3600, description="Seconds without progress after which a rank is ended. 0 is no limit."
    )
    rank_timeout: _Seconds = Field(default=0, description="Seconds that one attempt may take. 0 is no limit.")
    run_timeout: _Seconds = Field(default=0, description="Seconds that the whole run may take. 0 is no limit.")
    breaker: int = Field(
        default=10, ge=0, le=10_000, description="Permanent failures of one cause that halt a stage. 0 is never."
    )
    skip_bad_documents: int = Field(
        default=0,
        ge=0,
        le=10_000,
        description="Documents that the whole run may leave out, if a step fails on them permanently.",
    )
    checkpoint_every: _Seconds = Field(
        default=0, description="Seconds between two checkpoints, from which a retry resumes. 0 is none."
    )
    store_skipped_documents: bool = Field(
        default=False, description="Keep a copy of skipped documents in the logging folder."
    )
    max_memory_factor: float = Field(
        default=4, ge=1, le=64, description="On a cluster, raise a rank's memory to at most this multiple."
    )
    max_time_factor: float = Field(
        default=4, ge=1, le=64, description="On a cluster, raise a rank's time limit to at most this multiple."
    )
    scheduler_patience: _Seconds = Field(
        default=3600, description="Seconds to wait for a cluster to answer, or to have room for any rank."
    )
    max_evictions: int = Field(
        default=20, ge=0, le=10_000, description="Evictions and lost nodes on Kubernetes that cost a rank no retry."
    )
    abandon_after: float = Field(
        default=86_400, ge=1, le=_WEEK, description="Seconds without a supervisor after which pods are deleted."
    )
    table_interval: _Seconds = Field(default=300, description="Seconds between step tables in the log. 0 is none.")
    storage_patience: _Seconds = Field(default=600, description="Seconds to keep retrying during a storage outage.")
    wait_timeout: _Seconds = Field(default=21_600, description="Seconds to wait for input that is late.")
    parent_grace: _Seconds = Field(
        default=60, description="Seconds to wait for other machines to take up a parent stage."
    )
    parent_timeout: _Seconds = Field(
        default=86_400, description="Seconds to wait for other machines to finish a parent."
    )


class Policy(PolicyFields):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, slots=True)
class LearnedBudget:
    budget: int
    why: str
