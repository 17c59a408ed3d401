"""The closed sets of values in an exit spec."""

from enum import StrEnum


class ExitType(StrEnum):
    USER_SUCCESS = "USER_SUCCESS"
    USER_STOP = "USER_STOP"
    USER_FAILURE = "USER_FAILURE"
    PLATFORM_FAILURE = "PLATFORM_FAILURE"
    RESOURCE_ALLOCATION_TIMEOUT = "RESOURCE_ALLOCATION_TIMEOUT"
    UNKNOWN_FAILURE = "UNKNOWN_FAILURE"


class ExitStage(StrEnum):
    SUBMITTING = "SUBMITTING"
    ALLOCATING = "ALLOCATING"
    LAUNCHING = "LAUNCHING"
    RUNNING = "RUNNING"
    COMPLETING = "COMPLETING"
    UNKNOWN = "UNKNOWN"


class Behavior(StrEnum):
    TRANSIENT_NORMAL = "TRANSIENT_NORMAL"
    TRANSIENT_CONFLICT = "TRANSIENT_CONFLICT"
    NON_TRANSIENT = "NON_TRANSIENT"
    UNKNOWN = "UNKNOWN"


class Reaction(StrEnum):
    ALWAYS_RETRY = "ALWAYS_RETRY"
    ALWAYS_BACKOFF_RETRY = "ALWAYS_BACKOFF_RETRY"
    RETRY_TO_MAX = "RETRY_TO_MAX"
    NEVER_RETRY = "NEVER_RETRY"


class Need(StrEnum):
    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    TIME = "time"
    DISK = "disk"
    FILE_HANDLES = "file_handles"


BEHAVIOR_OF = {
    Reaction.ALWAYS_RETRY: Behavior.TRANSIENT_NORMAL,
    Reaction.ALWAYS_BACKOFF_RETRY: Behavior.TRANSIENT_CONFLICT,
    Reaction.RETRY_TO_MAX: Behavior.UNKNOWN,
    Reaction.NEVER_RETRY: Behavior.NON_TRANSIENT,
}
"""What an entry that states only one of the two means by the other."""
