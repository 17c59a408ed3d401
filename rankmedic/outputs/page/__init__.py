"""The report as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from rankmedic.diagnosis import steps
from rankmedic.diagnosis.view import StageView
from rankmedic.model.report import Report
from rankmedic.outputs import phrasing
from rankmedic.outputs.page.data import GLYPHS, stage_data

MAX_CAUSES = 200


def render(report: Report, views: Sequence[StageView]) -> str:
    template, script, style = (
        files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html.j2", "page.js", "page.css")
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        report=report,
        data=list(map(stage_data, views)),
        phrasing=phrasing,
        steps=steps,
        glyphs=GLYPHS,
        max_causes=MAX_CAUSES,
        script=script,
        style=style,
        # The browser runs this one script and fetches nothing, whatever a log may hold.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
