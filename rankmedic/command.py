"""`rankmedic.Command`."""

import sys
from typing import Any

from rankmedic.errors import StageFailed
from rankmedic.workloads.command.definition import CommandDefinition
from rankmedic.workloads.source import interceptor


class Command(CommandDefinition):
    """`rankmedic each` as an object: a stage that may depend on an executor or a command, and be depended on.

    `Command(["gzip", "-c", "{input}"], logging_dir="logs", inputs="raw/*", output="gz/{name}.gz", stdout=True)`
    """

    def run(self, **options: Any) -> None:
        """Run the stage to its end, and raise if it stays incomplete. In a supervised script it joins that run."""
        if launch := interceptor():
            launch(self)
            return
        from rankmedic import library
        from rankmedic.outputs.phrasing import headline

        if not (report := library.run(self, library.module_of(sys._getframe(1)), options, check=False)).ok:
            raise StageFailed(headline(report))
