"""Defines the schema of a spec file."""

from __future__ import annotations

import errno
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rankmedic.errors import SpecError
from rankmedic.model.kinds import BEHAVIOR_OF, Behavior, ExitStage, ExitType, Need, Reaction
from rankmedic.verdicts.logs.spaces import plain_spaces

# Logs come from Linux machines, wherever they are read.
_LINUX_ERRNOS = {"EAGAIN": 11, "EADDRINUSE": 98, "ENETDOWN": 100, "ENETUNREACH": 101, "ECONNABORTED": 103}
_LINUX_ERRNOS |= {"ECONNRESET": 104, "ETIMEDOUT": 110, "ECONNREFUSED": 111, "EHOSTUNREACH": 113, "ESTALE": 116}
_LINUX_ERRNOS |= {"ENOLCK": 37, "ECOMM": 70, "EADDRNOTAVAIL": 99, "ENOTCONN": 107, "ESHUTDOWN": 108}
_LINUX_ERRNOS |= {"EREMOTEIO": 121, "EDQUOT": 122}
_CODE_POINT = re.compile(r"(?i)(?<![-\\])\\x(?:\{([\da-f]{1,4})\}|([\da-f]{2}))(?!-)")


@cache
def compiled(regex: str) -> Any:
    """Compiles a pattern with RE2, which cannot stall on a long line. `^` and `$` match at each line."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(f"(?m){regex}".encode(), options)


def _regex(text: str) -> str:
    """Checks a pattern. Logs are matched with plain spaces, so the pattern gets them too, however it spells them."""
    text = _CODE_POINT.sub(_plain_code_point, plain_spaces(text)).rstrip("\n")  # YAML's | and > end with a newline
    if not text:
        raise ValueError("an empty pattern would match every failure")
    try:
        compiled(text)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"not an RE2 pattern (which has no look-around or back-references): {reason}") from None
    return text


def _plain_code_point(escape: re.Match[str]) -> str:
    character = chr(int(escape[1] or escape[2], 16))
    return escape[0] if plain_spaces(character) == character else plain_spaces(character)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _spelled(case: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda v: case("_".join(v.replace("-", " ").split())) if isinstance(v, str) else v)


def _signal(value: object) -> object:
    if not isinstance(value, str) or value.isdigit():
        return value
    name = "SIG" + value.upper().removeprefix("SIG")
    if name not in signal.Signals.__members__:
        raise ValueError(f"{value!r} is no signal")
    return signal.Signals[name].value


def _errno(value: object) -> object:
    if not isinstance(value, str) or value.lstrip("-").isdigit():
        return value
    number = _LINUX_ERRNOS.get(value.upper(), getattr(errno, value.upper(), None))
    if number is None:
        raise ValueError(f"{value!r} is no errno name")
    return number


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_Many = BeforeValidator(_listed)
_Upper = _spelled(str.upper)
_Number = Annotated[int, BeforeValidator(_not_boolean)]
_Regexes = Annotated[tuple[Annotated[str, Field(min_length=1, max_length=4000), AfterValidator(_regex)], ...], _Many]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Pattern(_Strict):
    """Holds when each of its keys does. A key with a list of values holds when one of them does."""

    exit_code: Annotated[tuple[_Number, ...], _Many] = ()
    signal: Annotated[tuple[Annotated[_Number, BeforeValidator(_signal)], ...], _Many] = ()
    scheduler_state: Annotated[tuple[Annotated[str, _Upper], ...], _Many] = ()
    ran_for: float | None = None
    log: _Regexes = ()
    # These four must hold of one and the same exception.
    exception: Annotated[tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*$")], ...], _Many] = ()
    errno: Annotated[tuple[Annotated[_Number, BeforeValidator(_errno)], ...], _Many] = ()
    http_status: Annotated[tuple[Annotated[_Number, Field(ge=100, le=599)], ...], _Many] = ()
    message: _Regexes = ()
    all: Annotated[tuple[Pattern, ...], _Many] = ()
    any: Annotated[tuple[Pattern, ...], _Many] = ()
    none: Annotated[tuple[Pattern, ...], _Many] = ()

    @model_validator(mode="before")
    @classmethod
    def _has_no_blank(cls, data: object) -> object:
        for key, value in data.items() if isinstance(data, dict) else ():
            if value in (None, []):
                raise ValueError(f"{key} has no value, which would widen the pattern")
        return data

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not [value for value in vars(self).values() if value not in ((), None)]:
            raise ValueError("an empty pattern would match every failure")
        return self


class Entry(_Strict):
    code: _Number
    phrase: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,79}$")]
    issuer: str = "UNKNOWN"
    causer: str = "UNKNOWN"
    type: Annotated[ExitType, _Upper] = ExitType.UNKNOWN_FAILURE
    stage: Annotated[ExitStage, _Upper] = ExitStage.RUNNING
    behavior: Annotated[Behavior, _Upper] = Behavior.UNKNOWN
    reaction: Annotated[Reaction, _Upper] = Reaction.RETRY_TO_MAX
    needs: Annotated[Need | None, _spelled(str.lower)] = None
    reason: str = ""
    repro: str = ""
    solution: str = ""
    pattern: Annotated[tuple[Pattern, ...], _Many] = ()  # the entry matches when one of them holds

    @model_validator(mode="after")
    def _needs_are_permanent(self) -> Self:
        stated = self.model_fields_set
        if self.needs and "reaction" in stated and self.reaction is not Reaction.NEVER_RETRY:
            raise ValueError("reaction: must be NEVER_RETRY in an entry with `needs`")
        if self.needs and "behavior" in stated and self.behavior is not Behavior.NON_TRANSIENT:
            raise ValueError("behavior: must be NON_TRANSIENT in an entry with `needs`")
        return self

    def completed(self) -> Entry:
        """Returns this entry with `behavior` and `reaction` filled in from each other, or from `needs`."""
        stated, reaction = self.model_fields_set, self.reaction
        if self.needs:
            reaction = Reaction.NEVER_RETRY
        elif "reaction" not in stated:
            reaction = next(key for key, behavior in BEHAVIOR_OF.items() if behavior is self.behavior)
        behavior = self.behavior if "behavior" in stated else BEHAVIOR_OF[reaction]
        return self.model_copy(update={"behavior": behavior, "reaction": reaction})


class SpecFile(_Strict):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    issuers: tuple[str, ...] | None = None
    causers: tuple[str, ...] | None = None
    entries: Annotated[tuple[Entry, ...], Field(max_length=2000)]


@dataclass(frozen=True, eq=False)
class Spec:
    """Holds the entries in order of precedence."""

    entries: tuple[Entry, ...]
    unknown: Entry  # the verdict when nothing matches
    own: frozenset[str] = frozenset()  # the phrases that the user's file defines
    catch_all: tuple[Entry, Entry] | None = None  # the entries of undefined positive and negative exit codes

    def ok_exits(self) -> frozenset[int]:
        """Return the exit statuses that the user's entries call a success. The runner on a node reads no patterns."""
        own = (entry for entry in self.entries if entry.phrase in self.own and entry.type is ExitType.USER_SUCCESS)
        patterns = [(entry, pattern) for entry in own for pattern in entry.pattern]
        if other := next((entry for entry, pattern in patterns if pattern.model_fields_set != {"exit_code"}), None):
            raise SpecError(f"{other.phrase} has the type USER_SUCCESS, so its pattern may hold only exit_code")
        return frozenset(code for _, pattern in patterns for code in pattern.exit_code)

    def find(self, key: str | int) -> Entry | None:
        """Returns the entry with this code or phrase, if there is one."""
        text = str(key).strip()
        if not text.removeprefix("-").isdecimal():
            return next((entry for entry in self.entries if entry.phrase.upper() == text.upper()), None)
        code = int(text[:20])
        defined = next((entry for entry in self.entries if entry.code == code), None)
        if defined or not self.catch_all:
            return defined
        return self.catch_all[code < 0].model_copy(update={"code": code})
