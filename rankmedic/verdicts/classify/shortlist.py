"""Narrows a spec to the entries that an attempt might match. Trying them all would be the dearest part of a verdict."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

import re2

from rankmedic.verdicts.spec.model import Entry, Pattern, Spec, compiled

Feature = tuple[str, Hashable]  # a key of a pattern, and one of its values
_ALWAYS: Feature = ("always", None)
_EXACT_KEYS = ("errno", "http_status", "exit_code", "signal", "scheduler_state")


class Shortlist:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._places: dict[Feature, set[int]] = defaultdict(set)
        for place, entry in enumerate(entries):
            for feature in _required_features(entry.pattern):
                self._places[feature].add(place)
        self._regexes = [str(value) for key, value in self._places if key == "regex"]
        self._filter = _filter_of(self._regexes)
        self._possible_in = lru_cache(maxsize=128)(self._filtered)  # many ranks fail with the same message

    def entries(self, features: Iterable[Feature], texts: Iterable[bytes]) -> list[Entry]:
        """Returns the entries that may match, in order of precedence."""
        found = {_ALWAYS, *features}
        found.update(("regex", regex) for text in texts for regex in self._possible_in(text))
        return [
            self._entries[place] for place in sorted({p for feature in found for p in self._places.get(feature, ())})
        ]

    def _filtered(self, text: bytes) -> list[str]:
        if self._filter is None:
            return self._regexes
        return [self._regexes[hit] for hit in self._filter.Match(text, potential=True) or ()]


@lru_cache(maxsize=8)
def shortlist_of(spec: Spec) -> Shortlist:
    return Shortlist(spec.entries)


def _filter_of(regexes: Sequence[str]) -> re2.Filter | None:
    """Builds a filter on the words that each regex needs. A `re2.Set` of the whole regexes is far slower."""
    if not regexes:
        return None
    words = re2.Filter()
    try:
        for regex in map(compiled, regexes):
            words.Add(regex.pattern, regex.options)
        words.Compile()
    except re2.error:  # too many words
        return None
    return words


def _required_features(patterns: Iterable[Pattern]) -> Iterator[Feature]:
    """Yields features of which evidence must have at least one to match any of the patterns."""
    for pattern in patterns:
        if regexes := pattern.message or pattern.log:
            yield from (("regex", regex) for regex in regexes)
        elif pattern.exception:
            yield from (("exception", name.lower()) for name in pattern.exception)
        elif key := next((key for key in _EXACT_KEYS if getattr(pattern, key)), None):
            yield from ((key, value) for value in getattr(pattern, key))
        elif inner := pattern.any or pattern.all[:1]:
            yield from _required_features(inner)
        else:
            yield _ALWAYS
