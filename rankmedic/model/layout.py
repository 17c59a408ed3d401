"""The names of the journal's files, below a logging folder. `docs/journal.md` says what each holds."""

VERSION = 2
SUFFIX = ".journal"
"""A logging folder may lie inside a data folder, so our files have a suffix that no glob for data matches."""

EVENTS = "rankmedic/events"
HEARTBEATS = "rankmedic/probes"
PINS = "rankmedic/inputs"
RECEIPTS = "rankmedic/receipts"
BUNDLES = "rankmedic/receipt_bundles"
LEASES = "rankmedic/leases"
OUTCOMES = "rankmedic/outcomes"
REPORTS = "rankmedic/reports"
REFUSALS = "rankmedic/refusals"
"""It lies below the folder that `--history` or `--only-new` names."""
DRAFTS = "rankmedic/drafts"
CHECKPOINTS = "rankmedic/checkpoints"
PODS = "rankmedic/pods"
PLAN = f"rankmedic/plan{SUFFIX}"
MANIFEST = f"rankmedic/manifest{SUFFIX}"
BASELINE = f"rankmedic/baseline{SUFFIX}"
CLAIMS = "rankmedic/claims"
CLAIMS_SUMMARY = f"rankmedic/summary{SUFFIX}"
"""Both lie below the folder that `--only-new` names."""
SET_ASIDE = "set_aside"
FAILED_INPUTS = "failed_inputs.list"
SKIPPED = "skipped"
SUCCESS = "_SUCCESS"

FINAL, PART, FENCE = "final", "part", "fence"
"""An attempt's files: its whole receipt, the earlier parts which that replaces, and the order not to commit."""

CHECKPOINT_VERSIONS = f".versions{SUFFIX}"
"""Ends the name of the file that says which input and code a command's checkpoint was made from."""

DRAFT_PREFIX = ".rankmedic-draft-"


def pin_name(key: str) -> str:
    return f"{PINS}/{key}{SUFFIX}"


def view_name(folder_digest: str) -> str:
    return f"rankmedic/views/{folder_digest}{SUFFIX}"


def receipt_name(rank: int, attempt: int, part: str) -> str:
    return f"{RECEIPTS}/{rank:05d}/{attempt}.{part}{SUFFIX}"


def checkpoint_folder(rank: int) -> str:
    return f"{CHECKPOINTS}/{rank:05d}"


def pod_file(owner: str, kind: str) -> str:
    return f"{PODS}/{owner}.{kind}{SUFFIX}"


def evidence_name(rank: int, attempt: int) -> str:
    return f"rankmedic/evidence/{rank:05d}.{attempt}.log"


def set_aside_name(rank: int, attempt: int, path: str) -> str:
    """The logging folder may lie inside a data folder, where a glob would still find the file by its own suffix."""
    return f"{SET_ASIDE}/{rank:05d}.{attempt}/{path.strip('/')}.set-aside"


def draft_prefix(stage: str, rank: int, attempt: int) -> str:
    """Return how the names begin of the folders that hold the drafts of one attempt."""
    return f"{DRAFT_PREFIX}{stage}-{rank}.{attempt}-"
