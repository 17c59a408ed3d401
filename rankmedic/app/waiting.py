"""`--wait-for`: holds a run back until its input is there."""

import glob
import logging
import time

from rankmedic.app.order import Order
from rankmedic.errors import RankmedicError
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.storage.folder import Folder
from rankmedic.supervision.stop import StopRequest
from rankmedic.text.redact import redact
from rankmedic.text.words import duration, some

POLL_SECONDS = (0.5, 60)
"""Between two looks: at first, and at most."""

log = logging.getLogger(__name__)


def wait_for_input(order: Order, stop: StopRequest) -> None:
    request, began, is_told = order.request, time.monotonic(), False
    missing, timeout = request.filled(request.wait_for), order.policy.wait_timeout
    while missing := [each for each in missing if not _matches(each, order, stop)]:
        waited, what = time.monotonic() - began, redact(some(missing, 3))
        if waited >= timeout:
            raise RankmedicError(f"the input did not come: nothing matched {what} within {duration(timeout)}")
        if not is_told:
            is_told, late = True, f"is waiting for late input: nothing matches {what} yet. It waits {duration(timeout)}"
            log.warning("The run %s.", late)
            notice = Report(
                name=request.title, night=str(request.day), outcome=Outcome.RUNNING, stages=(), stopped_because=late
            )
            if order.recipients and (error := Notifier(order.recipients).send(notice)):
                log.warning("%s", error)
        until = time.monotonic() + min(POLL_SECONDS[0] + waited / 10, POLL_SECONDS[1], timeout - waited)
        while time.monotonic() < until:
            if stop.reason:
                raise RankmedicError(f"the run was stopped {stop.reason.value} while it waited for {what}")
            time.sleep(0.1)


def _matches(pattern: str, order: Order, stop: StopRequest) -> bool:
    """A match is a file, or a folder with a file in it."""
    found = Folder.open(pattern)
    folder = Folder(found.fs, found.root, order.policy.storage_patience, lambda: stop.reason)

    def look() -> bool:
        folder.fs.invalidate_cache()
        for path in folder.fs.glob(folder.root) if glob.has_magic(pattern) else [folder.root]:
            # A console makes a folder on an object store as an empty object whose name ends in a slash.
            if any(not name.endswith("/") for name in folder.fs.find(path)):
                return True
        return False

    return folder.patiently(f"look for {pattern}", look)
