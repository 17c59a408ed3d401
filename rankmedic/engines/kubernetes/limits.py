"""Reads amounts of memory and CPU, and the limits that a namespace names when it refuses a pod. Pure."""

import re

from rankmedic.errors import PipelineError

_QUANTITY = r"\d*\.?\d+(?:[eE][+-]?\d+|[KMGTPE]i|[numkMGTPE])?"
_DECIMAL = {"n": -3, "u": -2, "m": -1, "": 0, "k": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def parse_quantity(text: str) -> float:
    """Return `512Mi` in bytes, or `250m` in CPUs."""
    if not re.fullmatch(_QUANTITY, text):
        raise PipelineError(f"the pod template has the amount {text!r}. Write one such as 500m, 2 or 512Mi")
    number = text.rstrip("KMGTPEinumk")
    suffix = text[len(number) :]
    scale = 1024 ** ("KMGTPE".index(suffix[0]) + 1) if suffix.endswith("i") else 1000.0 ** _DECIMAL[suffix]
    return float(float(number) * scale)


def excess_in(refusal: str, resource: str) -> float:
    """Return by how much a pod is over what a LimitRange or a whole quota allows. A quota that is only full gives 0."""
    of_range = rf"maximum {resource} usage per \w+ is ({_QUANTITY}), but (?:limit|request) is ({_QUANTITY})"
    pairs = re.findall(of_range, refusal)
    if of_quota := re.search(r"requested: (\S+), used: \S*, limited: (\S+)", refusal):
        amount = rf"((?:\w+\.)?{resource})=({_QUANTITY})"
        requested, limited = (dict(re.findall(amount, part)) for part in of_quota.groups())
        pairs += [(limited[name], asked) for name, asked in requested.items() if name in limited]
    return max([0.0, *(parse_quantity(asked) - parse_quantity(allowed) for allowed, asked in pairs)])
