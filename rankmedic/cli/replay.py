"""`rankmedic replay`."""

import faulthandler
import os
import sys
import traceback
from argparse import Namespace
from contextlib import ExitStack
from typing import NoReturn

from rankmedic.app.ranks import parse_choice
from rankmedic.app.replay import Failure, find_failure
from rankmedic.app.request import Request
from rankmedic.app.supervise import variables_set
from rankmedic.cli.run import order_with_blocks, pipeline_from
from rankmedic.errors import RankmedicError
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.words import count


def replay(arguments: Namespace) -> NoReturn:
    """Exit with 1 if the document fails again, and with 0 if it now passes."""
    request = Request(
        scheduled_date=arguments.scheduled_date,
        storage_block=arguments.storage_block,
        is_dry_run=True,
        **pipeline_from(arguments),
    )
    request.remember_secrets()

    def act(found: Failure | RankmedicError) -> NoReturn:
        status = _refuse(found) if isinstance(found, RankmedicError) else _replay(found, pdb=arguments.pdb)
        stack.close()
        sys.stdout.flush()
        os._exit(status)

    with ExitStack() as stack:
        stack.enter_context(variables_set(order_with_blocks(request, stack)))
        find_failure(request.script(), parse_choice(arguments.rank), act)


def _replay(failure: Failure, *, pdb: bool) -> int:
    print(f"Replaying {failure.culprit}.", flush=True)
    faulthandler.enable()
    try:
        passed = failure.replay()
    except Exception as error:
        print(redact(printable(traceback.format_exc())), file=sys.stderr)
        if pdb:
            from pdb import post_mortem

            post_mortem(error.__traceback__)
        return 1
    if not passed:
        return _refuse(RankmedicError("the document is not in a file that the pipeline's readers have now"))
    print(f"{count(passed, 'document')} passed {failure.culprit.step}.")
    return 0


def _refuse(error: RankmedicError) -> int:
    print(f"rankmedic: {error}", file=sys.stderr, flush=True)
    return 2
