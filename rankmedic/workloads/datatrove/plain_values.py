"""Puts a value into JSON so that it comes back with exactly its types, or refuses it."""

from typing import Any

import numpy


class NotPlain(Exception):
    pass


def encoded(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float) or (kind is str and _is_whole(value)):
        return value
    if kind is list:
        return list(map(encoded, value))
    if kind is tuple:
        return {"tuple": list(map(encoded, value))}
    if kind is dict:
        return {"dict": [[encoded(key), encoded(each)] for key, each in value.items()]}
    if kind is str:
        return {"text": value.encode(errors="surrogatepass").hex()}
    if (kind is numpy.ndarray or isinstance(value, numpy.generic)) and value.dtype.kind in "biuf":
        shape = value.shape if kind is numpy.ndarray else None
        return {"numpy": [value.dtype.str, shape, value.tobytes().hex()]}
    raise NotPlain


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decoded, value))
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tuple":
        return tuple(map(decoded, content))
    if kind == "dict":
        return {decoded(key): decoded(each) for key, each in content}
    if kind == "text":
        return bytes.fromhex(content).decode(errors="surrogatepass")
    dtype, shape, data = content
    array = numpy.frombuffer(bytes.fromhex(data), dtype)
    return array[0] if shape is None else array.reshape(shape).copy()


def _is_whole(text: str) -> bool:
    """JSON would join two lone surrogates into one character."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
