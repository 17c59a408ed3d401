"""The errors that mean "could not do the job". The command line shows each as one line and exits 2."""

from rankmedic.text.clean import printable
from rankmedic.text.redact import redact


class RankmedicError(Exception):
    """Its message is one redacted line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(" ".join(printable(message).split()))[:1000])


class SpecError(RankmedicError):
    """An exit spec is unreadable or breaks the schema."""


class StorageError(RankmedicError):
    """A folder cannot be read or written, or holds something other than it should."""


class DamagedFileError(StorageError):
    """A file of a logging folder is cut short or garbled."""


class NoStageError(StorageError):
    """A folder can be read, and neither is nor holds a logging folder."""


class NotVerified(RankmedicError):
    """`rankmedic.manifest` raises this, if a stage is not complete or its output was not seen and found right."""


class PipelineError(RankmedicError):
    """The pipeline cannot be loaded, or cannot be supervised as it is."""


class LeaseError(RankmedicError):
    """Another supervisor holds these ranks."""


class StageFailed(RankmedicError):
    """A supervised `run()` raises this in the script, if its stage stays incomplete or its output is wrong."""


def describe(error: BaseException) -> str:
    """An exception as the last line of its traceback would show it."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
