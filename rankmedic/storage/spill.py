"""A mapping that moves to a temporary file once it is large, so that memory does not follow a run's size."""

import marshal
import sqlite3
from collections.abc import ItemsView, Iterable, Iterator, MutableMapping, ValuesView
from contextlib import suppress
from typing import Any, TypeVar

from rankmedic.errors import StorageError
from rankmedic.storage.packing import pack, unpack

IN_MEMORY = 20_000
"""So many entries are kept as they are."""

K = TypeVar("K", bound=int | str | tuple[int, int])
V = TypeVar("V")


class SpillMap(MutableMapping[K, V]):
    """Values may be copies, so none may be changed in place. The order is that of insertion."""

    def __init__(self, items: Iterable[tuple[K, V]] = ()) -> None:
        self._near: dict[K, V] = {}
        self._database: sqlite3.Connection | None = None
        self._latest: dict[K, V] = {}
        """What was stored last, which is mostly what is asked for next."""
        for key, value in items:
            self[key] = value

    def __getitem__(self, key: K) -> V:
        if key in self._near or self._database is None:
            return self._near[key]
        if key in self._latest:
            return self._latest[key]
        for (data,) in self._query("select value from map where key = ?", key):
            value: V = unpack(data)
            return value
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        return key in self._near or any(self._query("select 1 from map where key = ?", key))

    def __setitem__(self, key: K, value: V) -> None:
        if key in self._near or (self._database is None and len(self._near) < IN_MEMORY):
            self._near[key] = value
            return
        if self._database is None:
            # SQLite makes a database without a name in the temporary folder, and unlinks it at once.
            self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            self._database.executescript("pragma journal_mode = off; create table map (key primary key, value); begin")
        upsert = "insert into map values (?, ?) on conflict do update set value = excluded.value"
        self._query(upsert, key, pack(value))
        self._latest = {key: value}

    def __delitem__(self, key: K) -> None:
        if key not in self:
            raise KeyError(key)
        self._near.pop(key, None)
        self._latest = {}
        self._query("delete from map where key = ?", key)

    def __iter__(self) -> Iterator[K]:
        yield from self._near
        yield from (marshal.loads(key) for (key,) in self._query("select key from map order by rowid"))

    def __len__(self) -> int:
        return len(self._near) + sum(rows for (rows,) in self._query("select count(*) from map"))

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def __del__(self) -> None:
        if self._database:
            with suppress(sqlite3.Error):
                self._database.close()

    def items(self) -> ItemsView[K, V]:
        return _Items(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def scan(self) -> Iterator[tuple[K, V]]:
        """Yield all entries with one query, where a plain mapping's views would make one for each."""
        yield from self._near.items()
        for key, value in self._query("select key, value from map order by rowid"):
            yield marshal.loads(key), unpack(value)

    def _query(self, sql: str, *values: Any) -> Iterable[Any]:
        if self._database is None:
            return ()
        try:
            # Later versions of marshal write equal keys in different ways.
            return self._database.execute(sql, (marshal.dumps(values[0], 2), *values[1:]) if values else ())
        except sqlite3.OperationalError as error:
            raise StorageError(f"cannot keep the records of a large run in the temporary folder: {error}") from None


class _Items(ItemsView[Any, Any]):
    _mapping: SpillMap[Any, Any]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._mapping.scan()


class _Values(ValuesView[Any]):
    _mapping: SpillMap[Any, Any]

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._mapping.scan())
