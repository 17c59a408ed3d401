"""Adds options to a command line that a report shows."""

import re
import shlex


def with_options(command: str, *options: str) -> str:
    """Put the options before the `--` that begins a script's own arguments."""
    try:
        words = shlex.split(command)
    except ValueError:  # redaction may have taken a closing quote
        return f"{command} {shlex.join(options)}".rstrip()
    place = words.index("--") if "--" in words else len(words)
    return shlex.join([*words[:place], *options, *words[place:]])


def without_option(command: str, option: str) -> str:
    """Take an option out, with its values. The script's own arguments stay."""
    own, dashes, rest = command.partition(" -- ")
    return re.sub(rf" {re.escape(option)} \S+", "", own) + dashes + rest


def with_option(command: str, option: str) -> str:
    """Add one word, unless the command has it."""
    return command if f" {option} " in f"{command} " else with_options(command, option)
