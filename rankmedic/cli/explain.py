"""Runs `rankmedic explain`, which says what failed jobs have in common."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields

from rankmedic.analysis.explain import wording
from rankmedic.analysis.explain.analysis import analyse
from rankmedic.analysis.explain.options import Options
from rankmedic.analysis.explain.records import Explanation
from rankmedic.analysis.explain.sources import read_source
from rankmedic.cli.output import print_json
from rankmedic.cli.prefect import storage_options
from rankmedic.errors import RankmedicError


def explain(arguments: Namespace) -> int:
    if arguments.limit < 1:
        raise RankmedicError(f"--limit must be 1 or more, not {arguments.limit}")
    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    source = read_source(arguments.sources, options, storage_options(arguments.storage_block))
    explanation = analyse(source, options, arguments.limit)
    if arguments.json:
        print_json(wording.as_json(explanation))
    else:
        from rankmedic.outputs.terminal import line, show

        show([line(text, style) for text, style in _styled(explanation)])
    return 0


def _styled(explanation: Explanation) -> Iterator[tuple[str, str]]:
    yield wording.headline(explanation), "bold"
    for number, finding in enumerate(explanation.findings, 1):
        yield f"\n{number}. {wording.rule_line(finding)}", "bold red"
        yield from ((f"   {text}", "") for text in wording.detail_lines(finding, explanation.noun))
    yield f"\n{wording.CAVEAT if explanation.findings else wording.no_finding(explanation)}", ""
    for lines, style in ((wording.retry_lines(explanation), "yellow"), (wording.note_lines(explanation), "dim")):
        if text := "\n".join(lines):
            yield f"\n{text}", style
