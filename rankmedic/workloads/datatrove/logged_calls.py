"""Inside a rank: answers the calls of stateless steps from the log, and logs those that it has to make."""

import hashlib
import io
import pickle
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.extractors.base import ExtractorSandbox

from rankmedic.runner.inside.call_log import StepLog
from rankmedic.runner.inside.patches import Patches
from rankmedic.workloads.datatrove.plain_values import NotPlain, decoded, encoded
from rankmedic.workloads.datatrove.steps import is_a

_WARM_UP = "warmup timeout"
"""This is in the error of an extractor that did not start in time, which says nothing about the document."""


@dataclass
class _Step:
    step: Any
    log: StepLog
    counts: Counter[tuple[tuple[str, ...], float, str | None]] | None = None
    """What the call that is being made has added to the step's stats."""

    def call(self, given: object, make: Callable[[], tuple[Any, Any]], replay: Callable[[Any], Any]) -> Any:
        """`make` returns the call's result and its entry, and `replay` turns an entry into that result again."""
        key = _key_of(given)
        found = self.log.find(key) if key else None
        if found is not None:
            entry, counts = found
            for labels, value, unit, times in counts:
                for _ in range(times):
                    self.step.stat_update(*labels, value=value, unit=unit)
            return replay(entry)
        began = time.perf_counter()
        self.counts = Counter()
        try:
            result, entry = make()
            counts = [[*each, times] for each, times in self.counts.items()]
        finally:
            self.counts = None
        if key and entry is not None and _are_plain(counts):
            self.log.add(key, [entry, counts], time.perf_counter() - began)
        return result


def log_calls(pipeline: Sequence[Any], logs: Mapping[int, StepLog], patches: Patches) -> None:
    """Classes are patched, and not the steps, so that a step can still be copied to another process."""
    steps = {id(pipeline[place]): _Step(pipeline[place], log) for place, log in logs.items()}

    def idle(step: object) -> _Step | None:
        """Return a logged step unless it is in a call. A nested call, as to its parent class, is not logged again."""
        found = steps.get(id(step))
        return found if found and found.counts is None else None

    def stat_update(original: Any, step: Any, *labels: str, value: float = 1, unit: str | None = None) -> None:
        found = steps.get(id(step))
        if found and found.counts is not None:
            found.counts[labels, value, unit] += 1
        original(step, *labels, value=value, unit=unit)

    def filter_batch(original: Any, step: Any, batch: list[Any]) -> Any:
        found = idle(step)
        if found is None:
            return original(step, batch)
        return _filter(found, batch, original)

    def format_text(original: Any, step: Any, text: str) -> Any:
        found = idle(step)
        if found is None:
            return original(step, text)
        return found.call(text, lambda: _with_entry(original(step, text), text), lambda entry: _text_in(entry, text))

    def process_document(original: Any, sandbox: Any, text: Any, extract: Any) -> Any:
        found = idle(getattr(extract, "__self__", None))
        if found is None:
            return original(sandbox, text, extract)
        return _extract(found, text, lambda: original(sandbox, text, extract))

    kinds = {type(each.step): each.step for each in steps.values()}
    for cls, step in kinds.items():
        if is_a(step, "BaseFilter"):
            patches.around(cls, "filter_batch")(filter_batch)
        elif is_a(step, "BaseFormatter"):
            patches.around(cls, "format")(format_text)
    if any(is_a(step, "BaseExtractor") for step in kinds.values()):
        patches.around(ExtractorSandbox, "process_document")(process_document)
    patches.around(PipelineStep, "stat_update")(stat_update)
    for each in steps.values():
        if is_a(each.step, "TokensCounter"):
            patches.callback(vars(each.step).pop, "tokenizer", None)
            vars(each.step)["tokenizer"] = _CountingTokenizer(each)


def _filter(step: _Step, batch: list[Any], original: Callable[..., Any]) -> Any:
    """A filter may also change the documents, as the language filter and C4's do."""
    before = [(each.id, each.text, _bytes_of(each.metadata), _bytes_of(each.media)) for each in batch]

    def make() -> tuple[Any, Any]:
        results = list(original(step.step, batch))
        try:
            verdicts = [
                [bool(each[0]), encoded(each[1])] if isinstance(each, tuple) else bool(each) for each in results
            ]
            changes = [_changes(document, *state) for document, state in zip(batch, before, strict=True)]
            return results, [verdicts, changes]
        except (NotPlain, IndexError, ValueError):
            return results, None

    def replay(entry: Any) -> Any:
        verdicts, changes = entry
        for document, change in zip(batch, changes, strict=True):
            _apply(change, document)
        return [(each[0], decoded(each[1])) if isinstance(each, list) else each for each in verdicts]

    is_known = all(metadata and media for _, _, metadata, media in before)
    return step.call(before if is_known else None, make, replay)


def _changes(document: Any, id_before: Any, text: Any, metadata: bytes | None, media: bytes | None) -> dict[str, Any]:
    if metadata is None or _bytes_of(document.media) != media:
        raise NotPlain
    changes = {}
    if document.id is not id_before:
        changes["id"] = encoded(document.id)
    if document.text is not text and document.text != text:
        changes["text"] = encoded(document.text)
    if _bytes_of(document.metadata) != metadata:
        old = pickle.loads(metadata)  # which this process has just made
        is_same = {key: key in old and _bytes_of(old[key]) == _bytes_of(new) for key, new in document.metadata.items()}
        changes["keys"] = encoded(list(document.metadata))
        changes["values"] = encoded({key: new for key, new in document.metadata.items() if not is_same[key]})
    return changes


def _apply(changes: Mapping[str, Any], document: Any) -> None:
    if "id" in changes:
        document.id = decoded(changes["id"])
    if "text" in changes:
        document.text = decoded(changes["text"])
    if "keys" in changes:
        values = {**document.metadata, **decoded(changes["values"])}
        document.metadata = {key: values[key] for key in decoded(changes["keys"])}


def _extract(step: _Step, text: Any, process: Callable[[], Any]) -> Any:
    """A time-out is logged. The death of the sandbox is not, since the signal that ends the rank may be its cause."""

    def make() -> tuple[Any, Any]:
        try:
            return _with_entry(process(), text)
        except TimeoutError as error:
            entry = None if _WARM_UP in str(error) else {"timeout": True}
            return error, entry

    def replay(entry: Any) -> Any:
        return TimeoutError() if "timeout" in entry else _text_in(entry, text)

    result = step.call(text, make, replay)
    if isinstance(result, TimeoutError):
        raise result
    return result


def _with_entry(result: Any, given: Any) -> tuple[Any, Any]:
    if type(result) is type(given) and result == given:
        return result, {}
    try:
        return result, {"text": encoded(result)}
    except NotPlain:
        return result, None


def _text_in(entry: Mapping[str, Any], given: Any) -> Any:
    return decoded(entry["text"]) if "text" in entry else given


class _CountingTokenizer:
    """Stands in for the tokenizer of a `TokensCounter`, which asks only how many ids each text has."""

    def __init__(self, step: _Step) -> None:
        self._step = step
        self._tokenizer = vars(step.step).get("tokenizer")

    def encode_batch(self, texts: list[str]) -> Any:
        def make() -> tuple[Any, Any]:
            self._tokenizer = self._tokenizer or type(self._step.step).tokenizer.func(self._step.step)
            encodings = self._tokenizer.encode_batch(texts)
            return encodings, [len(each.ids) for each in encodings]

        return self._step.call(texts, make, lambda sizes: [SimpleNamespace(ids=range(size)) for size in sizes])


def _are_plain(counts: Sequence[Sequence[Any]]) -> bool:
    for labels, value, *_ in counts:
        if type(value) not in (int, float) or any(type(label) is not str for label in labels):
            return False
    return True


def _key_of(given: object) -> str | None:
    data = None if given is None else _bytes_of(given)
    return hashlib.sha256(data).hexdigest()[:32] if data else None


def _bytes_of(value: object) -> bytes | None:
    """Return bytes that differ for different values, or None for a value that has none. They are never stored."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol=5)
    pickler.fast = True  # or equal values would differ by which of their parts are the same object
    try:
        pickler.dump(value)
    except Exception:
        return None
    return file.getvalue()
