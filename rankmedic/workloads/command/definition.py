"""What a user says about a sharded command."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any

Location = str | PathLike[str]


@dataclass(eq=False)
class CommandDefinition:
    command: Sequence[Location] | str = ()
    """Its words, with fields such as `{input}`. One string is split as a shell would, and is run by none."""
    _: KW_ONLY
    logging_dir: Location
    inputs: Location | Sequence[Location] | None = None
    """A glob, or the inputs themselves."""
    more_inputs: Sequence[str] = ()
    """Further globs."""
    inputs_table: Location | None = None
    """A CSV or TSV file with a header. Each column is a field."""
    inputs_from: Location | None = None
    """A file with one input on each line, or `-` for standard input."""
    tasks: int | None = None
    sbatch: Location | None = None
    """An array script. `command` is then its arguments."""
    array: str | None = None
    """A value for sbatch's `--array`, which replaces the script's own."""
    output: Location | Sequence[Location] | Mapping[str, Location] | None = None
    """A template, or several that have names: `{"bam": ...}` or `["bam=...", ...]`, for the field `{output.bam}`."""
    ok_exit: str | int | Sequence[int] = ()
    """The exit statuses that count as a success, beside 0."""
    allow_failures: int = 0
    """How many inputs may fail for good."""
    stdout: bool = False
    """The command's standard output is its output."""
    batch: int = 1
    fetch: bool = False
    workers: int | None = None
    engine: str | None = None
    cpus: float | None = None
    gpus: int | None = None
    mem_per_cpu_gb: float | None = None
    time: str | float | None = None
    """In minutes, or in any of Slurm's forms."""
    partition: str | None = None
    sbatch_args: Mapping[str, object] = field(default_factory=dict)
    setup: str | None = None
    """Shell text that a Slurm job runs first, such as `module load`."""
    ranks_per_job: int = 1
    image: str | None = None
    namespace: str | None = None
    pod_template: Location | None = None
    include: Location | Sequence[Location] = ()
    """Files and folders that the command needs, and that its words do not name."""
    depends: Any = None
    piped_text: str | None = field(default=None, repr=False)
    """The list or the table, if it came from a pipe."""

    @property
    def is_for_pods(self) -> bool:
        return (self.engine or "").lower() == "kubernetes"

    @property
    def counts_its_inputs(self) -> bool:
        """Say whether its number of ranks follows from a listing."""
        if self.tasks is not None:
            return False
        return bool(self.inputs_from or self.inputs_table) or isinstance(self.inputs, str | PathLike)
