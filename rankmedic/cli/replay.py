"""`rankmedic replay`."""

import faulthandler
import sys
import traceback
from argparse import Namespace
from contextlib import ExitStack
from datetime import date

from rankmedic.api.supervise import blocks_for
from rankmedic.app.ranks import parse_choice
from rankmedic.app.replay import find_failure
from rankmedic.app.request import Request
from rankmedic.cli.run import pipeline_from
from rankmedic.errors import RankmedicError
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.workloads.loading.load import load_plan


def replay(arguments: Namespace) -> int:
    """Exit with 1 if the document fails again, and with 0 if it now passes."""
    day = arguments.scheduled_date or date.today()
    request = Request(scheduled_date=day, storage_block=arguments.storage_block, **pipeline_from(arguments))
    with ExitStack() as stack:
        stack.enter_context(request.storage_access(blocks_for(request, stack)))
        plan = load_plan(request.pipeline, request.params, day, request.filled_args)
        work, suspect, culprit = find_failure(plan, parse_choice(arguments.rank))
        print(f"Replaying {culprit}.", flush=True)
        faulthandler.enable()
        try:
            passed = work.replay(culprit.rank, suspect)
        except Exception as error:
            print(redact(printable(traceback.format_exc())), file=sys.stderr)
            if arguments.pdb:
                import pdb

                pdb.post_mortem(error.__traceback__)
            return 1
    if not passed:
        raise RankmedicError("the document is not in a file that the pipeline's readers have now")
    print(f"{count(passed, 'document')} passed {culprit.step}.")
    return 0
