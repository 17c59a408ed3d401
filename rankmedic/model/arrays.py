"""A Slurm array script, as it was read."""

import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(frozen=True, slots=True, kw_only=True)
class ArrayScript:
    path: str
    text: bytes = field(repr=False)
    interpreter: tuple[str, ...]
    header: tuple[str, ...] = field(repr=False)
    """The lines between its `#!` and its first command."""
    options: Mapping[str, str]
    """All that are in force, by their long names."""
    given: Mapping[str, str]
    """Those of them that go on sbatch's command line."""
    ids: tuple[int, ...]
    limit: int | None
    submitted_from: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def working_folder(self) -> str:
        return os.path.normpath(os.path.join(self.submitted_from, self.options.get("chdir", ".")))

    @property
    def appends(self) -> bool:
        return self.options.get("open-mode", "").lower().startswith("a")

    @property
    def cpus(self) -> int:
        cpus = self.options.get("cpus-per-task", "")
        return int(cpus) if cpus.isdecimal() else 1

    def whole_array(self) -> dict[str, str]:
        """Return the variables that tell a task of its array."""
        steps = {after - before for before, after in pairwise(self.ids)}
        facts = {
            "COUNT": len(self.ids),
            "MIN": self.ids[0],
            "MAX": self.ids[-1],
            "STEP": steps.pop() if len(steps) == 1 else 1,
        }
        return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}

    def pattern(self, stream: str) -> str:
        """Return the name of the file of `input`, `output` or `error`, with its fields yet to be filled in."""
        output = self.options.get("output", "slurm-%A_%a.out")
        return self.options.get(stream, os.devnull if stream == "input" else output)

    def file(self, stream: str, array: str, task: int, job: str, node: str) -> str:
        """Fill in that name, as "filename pattern" of sbatch(1) says."""
        pattern = self.pattern(stream)
        values = {"A": array, "a": str(task), "b": str(task % 10), "j": job, "J": job, "n": "0", "t": "0", "s": "batch"}
        values |= {"N": node, "u": pwd.getpwuid(os.getuid()).pw_name, "x": self.options["job-name"]}

        def filled(match: re.Match[str]) -> str:
            value = values.get(match[2], "%" if match[2] == "%" else match[0])
            return value.zfill(min(10, int(match[1] or 0))) if value.isdecimal() else value

        name = pattern.replace("\\", "") if "\\" in pattern else re.sub(r"%(\d*)(.)", filled, pattern)
        return os.path.join(self.working_folder, os.devnull if name.lower() == "none" else name)
