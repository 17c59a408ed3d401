"""The command line. Each command imports what it needs only when it runs, so that `diagnose` starts quickly."""

import gc
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from rankmedic.cli.arguments import parse
from rankmedic.errors import RankmedicError
from rankmedic.text.redact import redact


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. It exits 0 if complete or answered, 1 if incomplete or wrong, and 2 if it could not do the job."""
    gc.set_threshold(50_000)  # the default has the collector walk each freshly imported library again and again
    logger = logging.getLogger("rankmedic")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        _enter(getattr(arguments, "directory", None))
        module, _, function = arguments.handler.partition(":")
        status: int = getattr(importlib.import_module(f"rankmedic.cli.{module}"), function)(arguments)
        sys.stdout.flush()
        gc.freeze()  # and the interpreter would walk it all once more on its way out
        return status
    except RankmedicError as error:
        print(f"rankmedic: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("rankmedic: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain again on exit
        return 141
    except Exception:  # Python's own status, 1, would pass for an incomplete run
        print(f"{redact(traceback.format_exc())}rankmedic: internal error", file=sys.stderr)
        return 2


def _enter(directory: str | None) -> None:
    try:
        if directory:
            os.chdir(directory)
    except OSError as error:
        raise RankmedicError(f"--directory {directory}: {error.strerror}") from None
