"""`rankmedic manifest`."""

import sys
from argparse import Namespace
from dataclasses import asdict

from rankmedic.app.verify import output_files
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.errors import NotVerified


def manifest(arguments: Namespace) -> int:
    try:
        options = storage_options(arguments.storage_block)
        files = output_files(arguments.logging_dir, options, with_excluded=arguments.with_excluded)
    except NotVerified as error:
        print(f"rankmedic: {error}", file=sys.stderr)
        return 1
    if arguments.json:
        print_json([asdict(each) for each in files])
    else:
        sys.stdout.buffer.writelines(each.url.encode(errors="surrogateescape") + b"\n" for each in files)
    return 0
