"""`rankmedic manifest`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from rankmedic.app.manifests import read_manifest
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.errors import NotVerified
from rankmedic.model.manifest import OutputFile


def manifest(arguments: Namespace) -> int:
    try:
        options = storage_options(arguments.storage_block)
        found = read_manifest(arguments.logging_dir, options, with_excluded=arguments.with_excluded)
    except NotVerified as error:
        print(f"rankmedic: {error}", file=sys.stderr)
        return 1
    _print(found.files, as_json=arguments.json)
    for text in (*found.notes, *found.gaps):
        print(text, file=sys.stderr)
    return 1 if found.gaps else 0


def _print(files: Sequence[OutputFile], *, as_json: bool) -> None:
    if as_json:
        print_json([{key: value for key, value in asdict(each).items() if key != "night" or value} for each in files])
    else:
        sys.stdout.buffer.writelines(each.url.encode(errors="surrogateescape") + b"\n" for each in files)
