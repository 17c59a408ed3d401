"""Opens a source and hands it to the reader of its format."""

import io
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Any

from rankmedic.analysis.condor.files import plain
from rankmedic.analysis.condor.table import is_condor_log
from rankmedic.analysis.explain.classads import ATTRIBUTE, history_source, is_job_ad, long_records
from rankmedic.analysis.explain.condor_logs import logs_source
from rankmedic.analysis.explain.csv_table import read_csv
from rankmedic.analysis.explain.database import MAX_RECORD
from rankmedic.analysis.explain.generic import table_source, with_options
from rankmedic.analysis.explain.json_table import json_records
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.outcome import FailureFilter
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.sheet import AttemptTable, Sheet
from rankmedic.analysis.explain.slurm import is_sacct, slurm_source
from rankmedic.errors import RankmedicError, StorageError, describe
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import check_reachable
from rankmedic.text.tables import HEAD_LINES, possible_headers
from rankmedic.text.words import some

MAX_BYTES = 8 << 30
_CHUNK = 1 << 20
_HEAD = 1 << 16
_JSON = re.compile(r'[\[\]\s]*+(?:\{|\Z)|(?:\s*+.*\n){1,2}\s*\{["\n]')


def read_source(
    urls: Sequence[str], options: Options, storage_options: Mapping[str, Any] | None = None
) -> AttemptTable:
    url = urls[0]
    with _opened(url, storage_options) as stream:
        if stream is not None and _is_condor_file(stream):
            return with_options(logs_source(urls), options)
        if len(urls) > 1:
            raise RankmedicError("give one SOURCE; only HTCondor logs can be read several at once")
        if stream is not None:
            return _read_stream(stream, "standard input" if url == "-" else url, options)
    if options.failed or options.job or options.host or options.seconds:
        raise RankmedicError(f"--failed, --job, --host and --seconds are for tables, and {url} is a folder")
    from rankmedic.analysis.explain.folders import folder_source

    return folder_source(url, storage_options)


@contextmanager
def _opened(url: str, storage_options: Mapping[str, Any] | None) -> Iterator[IO[bytes] | None]:
    """Opens a file or standard input, and yields None for a folder or a glob."""
    if url == "-":
        yield sys.stdin.buffer
        return
    folder = Folder.open(url, storage_options)
    check_reachable(folder)
    info = folder.info("")
    if info is None and folder.is_local and not os.path.exists(url) and not set(url) & set("*?["):
        raise StorageError(f"{url} does not exist")
    if info is None or info["type"] == "directory":
        yield None
    elif (info.get("size") or 0) > MAX_BYTES:
        raise RankmedicError(f"{url} is larger than {MAX_BYTES >> 30} GB; give a part of it")
    elif folder.is_local and not os.path.isfile(folder.root):
        with open(folder.root, "rb") as pipe:  # fsspec would seek in it
            yield pipe
    else:
        with folder.patiently(f"read {url}", lambda: folder.fs.open(folder.root, "rb", compression="infer")) as file:
            yield file


def _is_condor_file(stream: IO[bytes]) -> bool:
    if stream is sys.stdin.buffer or not stream.seekable():
        return False
    with suppress(Exception):  # reading it as a table meets the same error, and reports it
        try:
            return is_condor_log(stream.read(_HEAD))
        finally:
            stream.seek(0)
    return False


def _read_stream(stream: IO[bytes], name: str, options: Options) -> AttemptTable:
    try:
        text = io.TextIOWrapper(stream, options.encoding)
    except LookupError:
        raise RankmedicError(f"--encoding: {options.encoding} is no known text encoding") from None
    try:
        table = _read_text(_chunks(text), options)
    except RecursionError:
        raise RankmedicError(f"{name}: it is nested too deeply") from None
    except RankmedicError as error:
        raise RankmedicError(f"{name}: {error}") from None
    finally:
        text.detach()
    if not table.sheet.rows:
        raise RankmedicError(f"{name} has a header and no rows of jobs")
    return table


def _chunks(text: IO[str]) -> Iterator[str]:
    """Yields the text in pieces that end with a line, unless that line is very long."""
    size = 0
    try:
        while chunk := text.read(_CHUNK) + text.readline(MAX_RECORD):
            if (size := size + len(chunk)) > MAX_BYTES:
                break
            yield chunk
    except UnicodeError:
        raise RankmedicError(
            "it is not text in the expected encoding; name its own, as in --encoding cp1252, or --encoding utf-16 "
            "for Excel's Unicode Text"
        ) from None
    except Exception as error:  # each store and each decompressor has errors of its own
        raise RankmedicError(f"cannot read it: {describe(error)}") from None
    if size > MAX_BYTES:
        raise RankmedicError(f"it is larger than {MAX_BYTES >> 30} GB; give a part of it")


def _read_text(chunks: Iterator[str], options: Options) -> AttemptTable:
    start = next(chunks, "")
    chunks, head = chain([start], chunks), start.split("\n", HEAD_LINES)[:HEAD_LINES]
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        raise RankmedicError("it is empty")
    if _JSON.match(start):
        return _read_records(json_records(chunks), options)
    if sum(bool(ATTRIBUTE.fullmatch(plain(line))) for line in filled) > 0.7 * len(filled):
        return _read_records(long_records(chain.from_iterable(io.StringIO(plain(chunk)) for chunk in chunks)), options)
    if is_condor_log(start[:_HEAD].encode()):
        raise RankmedicError("an HTCondor log cannot come through a pipe; name its file")
    headers = possible_headers(head)
    # With --failed, a table that merely has sacct's column names is not taken to have its states.
    if ("COMPLETED" in start or not options.failed) and (header := next(filter(is_sacct, headers), None)):
        return with_options(slurm_source(*read_csv(chunks, header, unquoted=header.separator == "|")), options)
    wanted = [FailureFilter.parse(text).column for text in options.failed]
    if wanted and (header := next((header for header in headers if header.has(*wanted)), None)):
        # Where semicolons separate the fields, the comma is often the decimal mark.
        return table_source(read_csv(chunks, header)[0], options, None if header.separator == ";" else ".")
    if len(filled) > 1 and re.fullmatch(r"-+( -+)+", filled[1]):
        raise RankmedicError("its columns have fixed widths; if it is from sacct, run that with --parsable2")
    raise _outcome_not_found(list(filter(None, max(headers, key=lambda header: header.width).names)), wanted)


def _read_records(records: Iterator[dict[str, str]], options: Options) -> AttemptTable:
    first = next(records, None)
    if first is None:
        raise RankmedicError("it holds no jobs")
    if is_job_ad(first):
        return with_options(history_source(chain([first], records), options), options)
    if not options.failed:
        raise _outcome_not_found(list(first), [])
    return table_source(Sheet.of(chain([first], records)), options)


def _outcome_not_found(names: Sequence[str], wanted: Sequence[str]) -> RankmedicError:
    found = f"its columns are {some(map(shown, names), 20)}"
    if len(names) < 2:
        found = "it has no line of column names separated by commas, semicolons, tabs or bars"
    elif not "".join(names).isprintable():
        found += ", with unprintable characters; a file that is not UTF-8 needs --encoding"
    if not wanted:
        return RankmedicError(f"say which rows failed, with --failed COLUMN=VALUE; {found}")
    return RankmedicError(f"--failed names {' and '.join(map(repr, dict.fromkeys(wanted)))}, but {found}")
