"""Lists the kinds of error, each with what to do about it."""

from enum import StrEnum, auto


class Kind(StrEnum):
    NONZERO_EXIT = auto()
    SIGNAL = auto()
    REQUEUED = auto()
    INPUT_TRANSFER = auto()
    OUTPUT_TRANSFER = auto()
    CANNOT_EXECUTE = auto()
    JOB_FILES = auto()
    CREDENTIALS = auto()
    CONTAINER = auto()
    CHECKPOINT = auto()
    MEMORY_LIMIT = auto()
    DISK_LIMIT = auto()
    TIME_LIMIT = auto()
    JOB_POLICY = auto()
    POOL_POLICY = auto()
    HELD_BY_USER = auto()
    HELD = auto()
    REMOVED = auto()
    HELD_OR_REMOVED = auto()
    NOT_STARTED = auto()
    PREEMPTED = auto()
    VACATED = auto()
    EVICTED = auto()
    DISCONNECTED = auto()
    CONNECTION_LOST = auto()
    MACHINE_ERROR = auto()
    SHADOW_ERROR = auto()
    NO_ENDING = auto()


ADVICE = {
    Kind.NONZERO_EXIT: "The program failed. Give its error file to `rankmedic classify`.",
    Kind.SIGNAL: "The program crashed or was killed. For signal 9, look for the kernel's OOM killer on the host.",
    Kind.REQUEUED: "The job's `max_retries` or `on_exit_remove` ran it again. The event log has its exit code.",
    Kind.INPUT_TRANSFER: "Check the file that the message names, and the disks and network between both machines.",
    Kind.OUTPUT_TRANSFER: "A missing output often means that the program failed first. Else check the disks.",
    Kind.CANNOT_EXECUTE: "Check the executable's path, mode, architecture and first line.",
    Kind.JOB_FILES: "Check that `initialdir`, `input`, `output`, `error` and `log` can be opened.",
    Kind.CREDENTIALS: "Renew the job's token or proxy, then release it.",
    Kind.CONTAINER: "Check the image's name, and the container runtime on the host.",
    Kind.CHECKPOINT: "Check the job's checkpoint signal, exit code and destination.",
    Kind.MEMORY_LIMIT: "Raise `request_memory`, or use less.",
    Kind.DISK_LIMIT: "Raise `request_disk`, or write less.",
    Kind.TIME_LIMIT: "Allow more time, or split the work.",
    Kind.JOB_POLICY: "An expression in the submit file held the job. The message quotes it.",
    Kind.POOL_POLICY: "A rule of the pool or of the machine held the job. Ask its administrator.",
    Kind.HELD_BY_USER: "Someone ran `condor_hold`. `condor_release` undoes it.",
    Kind.HELD: "`condor_q -hold` gives the reason while the job is held.",
    Kind.REMOVED: "The job left the queue before it finished. The message says who removed it.",
    Kind.HELD_OR_REMOVED: "A ShadowLog shows `condor_hold` and `condor_rm` alike. The event log tells them apart.",
    Kind.NOT_STARTED: "The machine did not take the job. If one host keeps refusing, read its StartLog.",
    Kind.PREEMPTED: "The pool took the machine back. HTCondor runs the job again; checkpoints limit the loss.",
    Kind.VACATED: "The job's owner or its own policy took it off the machine. HTCondor runs it again.",
    Kind.EVICTED: "No reason was logged. Try the event log, `condor_q -af VacateReason`, or the host's StartLog.",
    Kind.DISCONNECTED: "The connection broke while the job ran on. If that is frequent, check the network.",
    Kind.CONNECTION_LOST: "The machine, its starter or the network went away. Read the host's StarterLog.",
    Kind.MACHINE_ERROR: "The execute machine reported an error. Read its StarterLog.",
    Kind.SHADOW_ERROR: "The shadow failed on the submit machine. Read the job's lines with --job.",
    Kind.NO_ENDING: "A run has no end in these logs: its shadow was killed, or a rotated log is missing.",
}
