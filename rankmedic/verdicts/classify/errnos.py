"""Finds the error numbers that a message gives by name or by text. Logs come from Linux, wherever they are read."""

import re

ERRNOS = {
    1: ("EPERM", "Operation not permitted"),
    2: ("ENOENT", "No such file or directory"),
    5: ("EIO", "Input/output error"),
    12: ("ENOMEM", "Cannot allocate memory"),
    13: ("EACCES", "Permission denied"),
    23: ("ENFILE", "Too many open files in system"),
    24: ("EMFILE", "Too many open files"),
    27: ("EFBIG", "File too large"),
    28: ("ENOSPC", "No space left on device"),
    30: ("EROFS", "Read-only file system"),
    37: ("ENOLCK", "No locks available"),
    98: ("EADDRINUSE", "Address already in use"),
    99: ("EADDRNOTAVAIL", "Cannot assign requested address"),
    100: ("ENETDOWN", "Network is down"),
    101: ("ENETUNREACH", "Network is unreachable"),
    103: ("ECONNABORTED", "Software caused connection abort"),
    104: ("ECONNRESET", "Connection reset by peer"),
    107: ("ENOTCONN", "Transport endpoint is not connected"),
    110: ("ETIMEDOUT", "Connection timed out"),
    111: ("ECONNREFUSED", "Connection refused"),
    113: ("EHOSTUNREACH", "No route to host"),
    116: ("ESTALE", "Stale file handle"),
    122: ("EDQUOT", "Disk quota exceeded"),
}
_NUMBERS = {words.lower(): number for number, both in ERRNOS.items() for words in both}
_ANY = re.compile(rf"\b(?:{'|'.join(_NUMBERS)})\b")


def errnos_named_in(text: str) -> frozenset[int]:
    return frozenset(_NUMBERS[words] for words in _ANY.findall(text.lower()))
