"""Fills a page's template. Every value is escaped, and the page can run only its own script."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rankmedic.text.words import count, duration

_PACKAGE = "rankmedic.outputs.page"
_CODE = re.compile(r"`([^`\n]+)`|(?<![\w-])(--[a-z][a-z-]+(?: N\b)?)")


def fill(template: str, **values: object) -> str:
    script, style = (files(_PACKAGE).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    environment = Environment(
        loader=PackageLoader(_PACKAGE, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"prose": _prose, "moment": _moment, "duration": duration, "count": count}
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template(template).render(script=script, style=style, script_hash=script_hash, **values)
    return page.encode(errors="replace").decode()  # a file name need not be UTF-8


def _prose(text: str) -> Markup:
    """Set options, and what stands between backticks, as code."""
    pieces = _CODE.split(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(each) if place % 3 else each for place, each in enumerate(pieces) if each)


def _moment(timestamp: float) -> Markup:
    moment = datetime.fromtimestamp(timestamp, UTC)
    return Markup('<time datetime="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), f"{moment:%a %Y-%m-%d %H:%M} UTC"
    )
