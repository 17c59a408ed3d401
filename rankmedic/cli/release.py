"""`rankmedic release`."""

from argparse import Namespace

from rankmedic.cli.prefect import storage_options
from rankmedic.diagnosis.commands import with_repairs
from rankmedic.diagnosis.nights import CATCH_UP, behind_alert
from rankmedic.model.layout import SET_ASIDE
from rankmedic.outputs.terminal import line, show
from rankmedic.supervision.launching import releasing
from rankmedic.text.redact import redact
from rankmedic.text.words import count


def release(arguments: Namespace) -> int:
    options = storage_options(arguments.storage_block)
    result = releasing.release(arguments.state, arguments.logging_dir, options, every=arguments.all)
    lines = [f"Gave back {count(result.given_back, 'file')}, for the next night to take."]
    lines += [f"Moved {count(files, 'file')} to {redact(url)}/{SET_ASIDE}/." for url, files in result.set_aside.items()]
    if result.kept_ranks:
        lines.append(f"The output of {count(result.kept_ranks, 'completed rank')} stays. --all withdraws that too.")
    if result.behind:
        known = next(filter(None, (night.latest.command for night in result.behind)), None)
        alert = behind_alert(result.behind, "", (CATCH_UP,), has_command=known is not None)
        lines.append(f"Wrong output: {alert.text}")
        if command := with_repairs(known, [alert]):
            lines.append(f"\nTo resume: {command}")
    show([line(text) for text in lines])
    return 1 if result.behind else 0
