"""Inside a rank: notices output that was never written."""

import gc
import io
import sys
import traceback
from typing import Any

from fsspec.implementations.local import LocalFileOpener

from rankmedic.runner.inside.patches import Patches


class OutputNotWritten(OSError):
    pass


class OutputGuard:
    """gzip does not close the file under it, so that file is closed, and on S3 uploaded, by its destructor.

    Python cannot raise from there, and the rank would be marked complete with no output.
    """

    def __init__(self, patches: Patches) -> None:
        self._lost: list[tuple[str, BaseException]] = []
        patches.set(sys, "unraisablehook", self._on_unraisable)
        # A local file's built-in finaliser drops the error without even reporting it.
        patches.set(LocalFileOpener, "__del__", lambda file: file.close() if getattr(file, "f", None) else None)

    def check(self) -> None:
        gc.collect()
        if self._lost:
            path, error = self._lost[0]
            raise OutputNotWritten(f"{path} could not be closed, so its documents are not stored") from error

    def _on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        for frame, _ in traceback.walk_tb(unraisable.exc_traceback):
            file: Any = frame.f_locals.get("self")
            if isinstance(file, io.IOBase) and not str(getattr(file, "mode", "r")).startswith("r"):
                assert unraisable.exc_value
                self._lost.append((getattr(file, "path", "an output file"), unraisable.exc_value))
                return
        sys.__unraisablehook__(unraisable)
