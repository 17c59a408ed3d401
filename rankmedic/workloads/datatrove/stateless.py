"""Which steps give the same result for the same document, whatever came before it."""

from typing import Any

from rankmedic.model.checkpoints import Logging, StepLogging
from rankmedic.workloads.code import is_own_file
from rankmedic.workloads.datatrove.steps import is_a, is_builtin

STOCK = {
    "C4BadWordsFilter": (),
    "C4ParagraphFilter": (),
    "C4QualityFilter": ("spacy", "nltk", "stanza"),
    "FTFYFormatter": ("ftfy",),
    "FastTextClassifierFilter": ("fasttext", "spacy", "nltk"),
    "FineWebQualityFilter": ("spacy", "nltk", "stanza"),
    "GopherQualityFilter": ("spacy", "nltk", "stanza"),
    "GopherRepetitionFilter": ("spacy", "nltk", "stanza"),
    "LanguageFilter": ("fasttext",),
    "NGramsDecontFilter": ("spacy", "nltk", "stanza", "xxhash", "regex"),
    "ReadabilityInscriptis": ("inscriptis", "readability"),
    "RegexFilter": (),
    "SymbolLinesFormatter": (),
    "TokensCounter": ("tokenizers",),
    "Trafilatura": ("trafilatura",),
    "URLFilter": ("tldextract", "ahocorasick"),
    "UnigramLogProbFilter": ("spacy", "nltk", "stanza"),
}
"""datatrove's stateless classes, with the libraries that they may use. A test holds them against datatrove's source."""
STATEFUL = {
    "PIIFormatter": "it rotates its replacements from one document to the next",
    "SamplerFilter": "it draws one random stream for the whole rank",
}
_KINDS = ("BaseFilter", "BaseFormatter", "BaseExtractor", "TokensCounter")
_REMEMBERS = "with deduplicate=True it remembers passages of earlier documents, which a resumed rank has forgotten"


def logging_of(step: Any) -> StepLogging:
    names = _names_of(step)
    if reason := _obstacle(step):
        return StepLogging(names=names, logging=Logging.NEVER, reason=reason)
    if is_a(step, "Trafilatura") and step.deduplicate:
        return StepLogging(names=names, logging=Logging.IF_DECLARED, reason=_REMEMBERS)
    return StepLogging(names=names, logging=Logging.STOCK if is_stock(step) else Logging.IF_DECLARED)


def is_stock(step: Any) -> bool:
    """A stock class may have been given an object of the user's, such as a word tokenizer, or have been patched."""
    if not (is_builtin(step) and type(step).__name__ in STOCK):
        return False
    held = (value for name, value in vars(step).items() if name != "exclusion_writer")
    return not any(map(_has_own_code, (step, *held)))


def _has_own_code(value: Any) -> bool:
    members = [value]
    for cls in type(value).__mro__:
        members += vars(cls).values()
    for member in filter(callable, members):
        code = getattr(member, "__code__", None)
        if code and is_own_file(code.co_filename) and not _is_library_code(code.co_filename):
            return True
    return False


def _is_library_code(path: str) -> bool:
    """These packages may be installed from a checkout, where their files look like the user's own."""
    return any(f"/{package}/" in path for package in ("datatrove/pipeline", "datatrove/utils", "rankmedic/runner"))


def _names_of(step: Any) -> tuple[str, ...]:
    function = step.filter_function if is_a(step, "LambdaFilter") else step
    function = getattr(function, "func", function)
    names = []
    for each in (function, step):
        named = each if hasattr(each, "__qualname__") else type(each)
        names += [named.__name__, named.__qualname__, f"{named.__module__}.{named.__name__}"]
    return tuple(dict.fromkeys(name for name in names if "<lambda>" not in name)) or ("a lambda",)


def _obstacle(step: Any) -> str | None:
    if not is_a(step, *_KINDS):
        return "only a filter, a formatter or an extractor handles each document in a call of its own"
    if not all(getattr(type(step), name).__module__.startswith("datatrove.") for name in ("run", "__call__")):
        return "it has a `run` of its own, so its calls are not known"
    if is_a(step, "C4BadWordsFilter") and step.keep_fraction:
        return "with keep_fraction it draws one random stream for the whole rank"
    return next((reason for name, reason in STATEFUL.items() if is_a(step, name)), None)
