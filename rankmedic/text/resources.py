"""Reads times and sizes as Slurm writes them."""

import math
import re


def parse_minutes(text: str) -> int | None:
    """sbatch(1): M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, rounded up. None for no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text.strip())
    if not match:
        return None
    days, first, second, third = (int(part or 0) for part in match.groups())
    seconds = (days * 24 + first) * 3600 + second * 60 + third if match[1] or match[4] else first * 60 + second
    return math.ceil(seconds / 60) or None


def parse_gigabytes(text: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)B?", text.strip().upper())
    return float(match[1]) * 1024.0 ** ("KMGT".index(match[2] or "M") - 2) or None if match else None
