"""Opens logs and reads them in pieces."""

import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from rankmedic.analysis.condor.clock import STAMP
from rankmedic.analysis.condor.events import is_event_log
from rankmedic.analysis.condor.shadow import is_shadow_log
from rankmedic.errors import StorageError, describe
from rankmedic.storage.folder import Folder
from rankmedic.text.clean import printable
from rankmedic.verdicts.logs.spaces import plain_spaces

PIECE = 1 << 20
"""A piece has this many characters. A log must show its kind within the first, and a longer line is cut."""

_STAMPED = re.compile(rf"(?m)^{STAMP}(?= )")
# Any stamp, and any event's header, begins with a digit or a bracket. No line of an event's body does.
_LAST_START = re.compile(r"(?s).*\n(?=[\d(])")


def is_stream(name: str) -> bool:
    """Tells whether a log can be read only once."""
    return name == "-" or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))


def plain(text: str) -> str:
    """Undoes what terminals and web pages do to a log: colour codes and odd spaces."""
    if "\x1b" in text or not text.isascii():
        # NUL bytes stay, so that a file that is no text is still refused.
        text = plain_spaces("\0".join(map(printable, text.split("\0"))))
    return text


def head(name: str) -> str:
    return next(_read(name, 1 << 14), "")


def pieces(name: str) -> Iterator[str]:
    """Yields the text of a log, cut between lines and between events, with a newline before every line."""
    rest = None
    for text in _read(name, PIECE):
        if rest is None:
            if not text.strip():
                continue
            _check(name, text)
            rest, text = "\n", _without_cut_stamp(text)
        text = rest + text
        found = _LAST_START.match(text)
        cut = found.end() - 1 if found and len(text) - found.end() < PIECE else len(text)
        yield text[:cut] + "\n"
        rest = text[cut:] or text[-1]
    if rest:
        yield rest + "\n"


def _read(name: str, size: int) -> Iterator[str]:
    try:
        with io.TextIOWrapper(_open(name), encoding="utf-8-sig", errors="replace") as stream:
            while text := stream.read(size) + stream.readline(size):  # so that no colour code is cut in two
                yield plain(text)
    except StorageError:
        raise
    except FileNotFoundError:
        raise StorageError(f"{name} does not exist") from None
    except IsADirectoryError:
        raise StorageError(f"{name} is a folder: name the logs in it, such as {name.rstrip('/')}/ShadowLog*") from None
    except Exception as error:  # Each file system and each compression has errors of its own.
        raise StorageError(f"cannot read {name}: {describe(error)}") from None


def _open(name: str) -> Any:
    if is_stream(name):
        return open(sys.stdin.fileno(), "rb", closefd=False) if name == "-" else open(name, "rb")
    folder = Folder.open(name)
    return folder.fs.open(folder.root, "rb", compression="infer")


def _check(name: str, text: str) -> None:
    if is_event_log(text) or is_shadow_log(text):
        return
    if "EventTypeNumber" in text:
        raise StorageError(
            f"{name} is an event log in XML or JSON: only the text form is read, so turn off log_xml and the XML and "
            "JSON format options, or give the ShadowLog"
        )
    if "ClusterId" in text:
        raise StorageError(f"{name} holds job ClassAds, and no log: try `rankmedic explain`")
    if "\0" in text:
        raise StorageError(
            f"{name} is not UTF-8 text: convert it, or if it is compressed end its name in .gz or the like"
        )
    raise StorageError(f"{name} is neither a ShadowLog nor a job event log: its start has no line or event of a job")


def _without_cut_stamp(text: str) -> str:
    """Drops a first line whose stamp is shorter than the next, as when `tail -c` turns 12/25/26 into 2/25/26."""
    first = _STAMPED.match(text)
    second = first and _STAMPED.search(text, first.end())
    return text.partition("\n")[2] if first and second and len(first[0]) < len(second[0]) else text
