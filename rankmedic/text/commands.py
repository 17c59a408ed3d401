"""Adds options to a command line that a report shows."""

import shlex


def with_options(command: str, *options: str) -> str:
    """Put the options before the `--` that begins a script's own arguments."""
    try:
        words = shlex.split(command)
    except ValueError:  # redaction may have taken a closing quote
        return f"{command} {shlex.join(options)}".rstrip()
    place = words.index("--") if "--" in words else len(words)
    return shlex.join([*words[:place], *options, *words[place:]])
