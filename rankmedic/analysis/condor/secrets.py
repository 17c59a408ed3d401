"""Makes HTCondor's text fit to print."""

import re

from rankmedic.text.clean import printable
from rankmedic.text.redact import MASK, redact

# A claim id, <address>#birthday#number#[session]key, lets its holder run jobs on the slot. The shadow logs it whole
# when a reconnection fails. A transfer key opens the job's files.
_KEYS = re.compile(
    r"(#)\d{5,12}#\d+(?:#(?:\[[^\]\n]{0,1000}\]?)?[^\s)'\"]*)?|((?i:trans(?:fer)?key) ?= ?\"?)(?!\[)[^\s\"]+"
)


def safe(text: str, limit: int = 8000) -> str:
    """Redacts before it cuts, so that redaction never meets half a secret."""
    text = redact(_KEYS.sub(lambda match: (match[1] or match[2]) + MASK, printable(text)))
    return text if len(text) <= limit else f"{text[:limit]} …"


def safe_line(text: str) -> str:
    return " ".join(safe(text, 600).split())
