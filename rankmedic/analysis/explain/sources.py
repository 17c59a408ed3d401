"""Opens a source and tells from its content what it is."""

import codecs
import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import IO, Any, NoReturn

from rankmedic.analysis.condor.table import is_condor_log
from rankmedic.analysis.explain.classads import history_source, is_job_ad
from rankmedic.analysis.explain.delimited import HEAD_LINES, find_header, likely_header, read_delimited
from rankmedic.analysis.explain.generic import overridden, table_source
from rankmedic.analysis.explain.objects import ATTRIBUTE, MAX_RECORD, json_records, long_records
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.outcome import Test
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.runs import logs_source
from rankmedic.analysis.explain.sheet import Sheet, Source
from rankmedic.analysis.explain.slurm import slurm_source
from rankmedic.errors import RankmedicError, StorageError, describe
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import check_reachable
from rankmedic.text.words import some

MAX_BYTES = 8 << 30
_CHUNK = 1 << 20
_HEAD = 1 << 16


def read_source(urls: Sequence[str], options: Options, storage_options: Mapping[str, Any] | None = None) -> Source:
    url = urls[0]
    with _opened(url, storage_options) as stream:
        if stream is not None and _is_condor_file(stream):
            return overridden(logs_source(urls), options)
        if len(urls) > 1:
            raise RankmedicError("give one SOURCE; only HTCondor logs can be read several at once")
        if stream is not None:
            return _from_stream(stream, "standard input" if url == "-" else url, options)
    if options.failed or options.job or options.host or options.seconds:
        raise RankmedicError(f"--failed, --job, --host and --seconds are for tables, and {url} is a folder")
    from rankmedic.analysis.explain.folders import folder_source

    return folder_source(url, storage_options)


@contextmanager
def _opened(url: str, storage_options: Mapping[str, Any] | None) -> Iterator[IO[bytes] | None]:
    """None for a folder or a glob."""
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
        return
    if (info.get("size") or 0) > MAX_BYTES:
        raise RankmedicError(f"{url} is larger than {MAX_BYTES >> 30} GB; give a part of it")
    with ExitStack() as stack:
        if folder.is_local and not os.path.isfile(folder.root):
            yield stack.enter_context(open(folder.root, "rb"))  # a pipe, in which fsspec would seek
        else:
            yield stack.enter_context(
                folder.patiently(f"read {url}", lambda: folder.fs.open(folder.root, "rb", compression="infer"))
            )


def _is_condor_file(stream: IO[bytes]) -> bool:
    if stream is sys.stdin.buffer or not stream.seekable():
        return False
    with suppress(Exception):  # reading it as a table meets the same error, and reports it
        try:
            return is_condor_log(stream.read(_HEAD))
        finally:
            stream.seek(0)
    return False


def _from_stream(stream: IO[bytes], name: str, options: Options) -> Source:
    try:
        codecs.lookup(options.encoding)
        text = io.TextIOWrapper(stream, options.encoding)
    except LookupError:
        raise RankmedicError(f"--encoding: {options.encoding} is no known text encoding") from None
    try:
        source = _from_text(_checked(text), options)
    except RankmedicError as error:
        raise RankmedicError(f"{name}: {error}") from None
    finally:
        text.detach()
    if not source.sheet.rows:
        raise RankmedicError(f"{name} has a header and no rows of jobs")
    return source


def _checked(text: IO[str]) -> Iterator[str]:
    """The text in chunks."""
    size = 0
    try:
        for chunk in iter(partial(text.read, _CHUNK), ""):
            if not size and "\0" in chunk[:8]:
                raise UnicodeError
            if (size := size + len(chunk)) > MAX_BYTES:
                raise RankmedicError(f"it is larger than {MAX_BYTES >> 30} GB; give a part of it")
            yield chunk
    except UnicodeError:
        raise RankmedicError(
            "it is not text in the expected encoding; save it as UTF-8 CSV, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except RankmedicError:
        raise
    except Exception as error:  # each store and each decompressor has errors of its own
        raise RankmedicError(f"cannot read it: {describe(error)}") from None


def _lines(chunks: Iterator[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        whole, ending, rest = (rest + chunk).rpartition("\n")
        if len(rest) > MAX_RECORD:
            raise RankmedicError(f"it has a line longer than {MAX_RECORD >> 20} MB")
        yield from io.StringIO(whole + ending)
    yield rest


def _from_text(chunks: Iterator[str], options: Options) -> Source:
    start = next(chunks, "")
    chunks, head = chain([start], chunks), start.split("\n", HEAD_LINES)[:HEAD_LINES]
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        raise RankmedicError("it is empty")
    if start.lstrip("[] \t\n")[:1] in ("{", "") or any(line == "{" or line.startswith('{"') for line in filled[:3]):
        return _from_records(json_records(chunks), options)
    if sum(bool(ATTRIBUTE.fullmatch(line)) for line in filled) > 0.7 * len(filled):
        return _from_records(long_records(_lines(chunks)), options)
    if is_condor_log(start[:_HEAD].encode()):
        raise RankmedicError("an HTCondor log cannot come through a pipe; name its file")
    header = find_header(head, {"JobID", "State"}) or find_header(head, {"JobIDRaw", "State"})
    # Any table may have a job id and a state. sacct's has bars or its own spelling, and its own states.
    is_slurms = bool(header and (header.separator == "|" or {"JobID", "JobIDRaw"} & set(header.names)))
    if header and is_slurms and ("COMPLETED" in start or not options.failed):
        sheet, broken = read_delimited(_lines(chunks), header, raw=header.separator == "|")
        return overridden(slurm_source(sheet, broken), options)
    header = find_header(head, {Test.parse(text).column for text in options.failed}) if options.failed else None
    if header is None:
        if len(filled) > 1 and filled[0].startswith("JobID ") and filled[1].startswith("---"):
            raise RankmedicError("this is sacct's fixed-width output; run sacct with --parsable2")
        likely = likely_header(head)
        _ask_for_outcome([name for name in likely.names if name] if likely else [], options)
    # Where semicolons separate the fields, the comma is often the decimal mark.
    return table_source(read_delimited(_lines(chunks), header)[0], options, None if header.separator == ";" else ".")


def _from_records(records: Iterator[dict[str, Any]], options: Options) -> Source:
    first = next(records, None)
    if first is None:
        raise RankmedicError("it holds no jobs")
    if is_job_ad(first):
        return overridden(history_source(chain([first], records), options), options)
    for name, value in first.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            if (second := next(records, None)) is None:
                raise RankmedicError(f"it is one JSON object; give its list of jobs alone, as `jq .{name}` does")
            records = chain([second], records)
            break
    if not options.failed:
        _ask_for_outcome(list(first), options)
    return table_source(Sheet.of(chain([first], records)), options)


def _ask_for_outcome(names: Sequence[str], options: Options) -> NoReturn:
    found = f"its columns are {some(map(shown, names), 20)}"
    if len(names) < 2:
        found = "it has no line of column names separated by commas, semicolons, tabs or bars"
    if not options.failed:
        raise RankmedicError(f"say which rows failed, with --failed COLUMN=VALUE; {found}")
    wanted = " and ".join(dict.fromkeys(repr(Test.parse(text).column) for text in options.failed))
    raise RankmedicError(f"--failed names {wanted}, but {found}")
