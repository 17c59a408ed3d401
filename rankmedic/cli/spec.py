"""Runs `rankmedic spec`, which prints the entries of an exit spec."""

from argparse import Namespace
from difflib import get_close_matches

from rankmedic.cli.output import print_json
from rankmedic.errors import SpecError
from rankmedic.outputs.terminal import line, show
from rankmedic.verdicts.spec.describe import as_dict, as_markdown, as_yaml
from rankmedic.verdicts.spec.load import load_spec


def spec(arguments: Namespace) -> int:
    loaded = load_spec(arguments.spec)
    entries = loaded.entries
    if arguments.key is not None:
        entry = loaded.find(arguments.key)
        if entry is None:
            close = get_close_matches(arguments.key.upper(), [entry.phrase for entry in entries], cutoff=0.5)
            raise SpecError(
                f"no entry {arguments.key!r}; "
                + (f"try {', '.join(close)}" if close else "`rankmedic spec` lists them")
            )
        entries = (entry,)
    if arguments.json:
        print_json(list(map(as_dict, entries)))
    elif arguments.markdown:
        print(as_markdown(entries), end="")
    elif arguments.key is not None:
        show([line(as_yaml(entries[0]).rstrip())])
    else:
        width = max(len(entry.phrase) for entry in entries)
        rows = [f"{e.code:>5}  {e.phrase:<{width}}  {e.reaction:<20}  {e.needs or ''}".rstrip() for e in entries]
        show([line(f"{'CODE':>5}  {'PHRASE':<{width}}  {'REACTION':<20}  NEEDS", "bold"), *map(line, rows)])
    return 0
