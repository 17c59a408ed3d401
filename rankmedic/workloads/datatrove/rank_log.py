"""Inside a rank: marks the lines of datatrove's log on standard error, and keeps known secrets out of its log file."""

import sys
from types import SimpleNamespace
from typing import Any

import datatrove.executor.base

from rankmedic.runner.inside.patches import Patches
from rankmedic.runner.shared.output import LOGGED
from rankmedic.text.redact import without_known_secrets


class _MarkedLines:
    """datatrove copies the rank's log to standard error, where it must be told from what the steps print."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self.encoding = self._stream.encoding

    def write(self, message: str) -> None:
        self._stream.write(LOGGED + message.rstrip("\n").replace("\n", f"\n{LOGGED}") + "\n")


class _MaskedFile:
    """Whoever reads the file later may not know the secrets that this rank knows."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, message: str) -> None:
        self._file.write(without_known_secrets(message))


def hook_rank_log(patches: Patches) -> None:
    @patches.around(datatrove.executor.base, "add_task_logger")
    def add_task_logger(original: Any, folder: Any, *args: Any, **kwargs: Any) -> Any:
        masking = SimpleNamespace(open=lambda *words, **options: _MaskedFile(folder.open(*words, **options)))
        with Patches() as meanwhile:
            meanwhile.set(sys, "stderr", _MarkedLines())
            return original(masking, *args, **kwargs)
