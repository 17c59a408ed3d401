"""Gives DuckDB a table to read, and fetches the rows of a query."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rankmedic.errors import RankmedicError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_RECORD = 16 << 20


@contextmanager
def open_database(chunks: Iterable[str]) -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """Copies text to a temporary file, and opens a database that can reach no other file, extension or host."""
    import duckdb  # Commands that read no table do not wait for it.

    # One thread keeps the rows in order.
    settings = {"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with TemporaryDirectory() as folder, duckdb.connect(config={**settings, "temp_directory": folder}) as database:
        path = Path(folder, "table")
        try:
            with path.open("w", encoding="utf-8") as file:
                file.writelines(chunk.replace("\0", "").replace("\ufeff", "") for chunk in chunks)
            database.execute("SET allowed_paths = [?]", [str(path)])
            database.execute("SET enable_external_access = false; SET enable_progress_bar = false")
            yield database, path
        except (OSError, duckdb.Error) as error:
            raise RankmedicError(f"cannot read it through a copy in {path.parent.parent}: {error}") from None


def fetch(result: "DuckDBPyConnection") -> Iterator[str]:
    """Yields the values of a result with one column, without holding them all."""
    while rows := result.fetchmany(2048):
        yield from chain.from_iterable(rows)
