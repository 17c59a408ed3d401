"""`rankmedic release`."""

from argparse import Namespace

from rankmedic.app.release import release as release_files
from rankmedic.cli.prefect import storage_options
from rankmedic.text.words import count


def release(arguments: Namespace) -> int:
    options = storage_options(arguments.storage_block)
    given = release_files(arguments.state, arguments.logging_dir, options, every=arguments.all)
    print(f"Gave back {count(given, 'file')}, for the next night to take.")
    return 0
