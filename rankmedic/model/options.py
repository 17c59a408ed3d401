"""The options of a run, each declared once.

The command line, the flow, the task, the Airflow operator and the command that resumes a run are all made from
`RunOptions`. The budgets and time limits are in `model.policy`.
"""

from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any


class Section(Enum):
    """The groups of `--help`, in its order."""

    MOST_USED = "options"
    NIGHTS = "night after night"
    REPAIR = "repairing a night"
    OUTPUT = "checking the output"
    PODS = "Kubernetes"
    BLOCKS = "Prefect blocks, in place of variables and options"
    OTHER = "other options"


class Shape(Enum):
    FLAG = auto()
    TEXT = auto()
    LIST = auto()
    """It may be repeated, and `{scheduled_date}` is filled in."""


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    """The keyword. With dashes it is the flag too, unless the declaration gives another."""
    flag: str
    shape: Shape
    help: str
    section: Section
    metavar: str | None
    choices: tuple[str, ...]
    is_repeated_to_resume: bool


def _option(
    default: bool | tuple[()] | None,
    metavar: str | None,
    section: Section,
    help: str,
    *,
    flag: str | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """The default gives the shape: False for a flag, None for one value, and () for a list."""
    details = {"metavar": metavar, "section": section, "help": help, "flag": flag, "choices": choices}
    return field(default=default, metadata=details)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    history: str | None = _option(
        None, "ROOT", Section.MOST_USED, "a folder of earlier nights, to compare this one with"
    )
    only_new: str | None = _option(
        None, "STATE", Section.MOST_USED, "take only input files that no other night has claimed in this folder"
    )
    redo: tuple[str, ...] = _option(
        (), "RANKS", Section.MOST_USED, "run completed ranks again: 0-3,7 or all, or 2:all for the second stage"
    )

    wait_for: tuple[str, ...] = _option((), "GLOB", Section.NIGHTS, "wait until a file matches, and then start")
    rewritten: str | None = _option(
        None,
        None,
        Section.NIGHTS,
        "with --only-new, what to do if a file has changed since an earlier night took it (default alert)",
        choices=("alert", "take", "ignore"),
    )
    catch_up: bool = _option(
        False, None, Section.NIGHTS, "with --only-new, first run the nights that are out of date, in their order"
    )

    ranks: str | None = _option(
        None, "0-3,7", Section.REPAIR, "run only these ranks. Name a stage by its number or folder, as in 2:0-3"
    )
    drop_inputs: tuple[str, ...] = _option(
        (),
        "FILE",
        Section.REPAIR,
        "leave an input file out. With --redo all, withdraw its documents",
        flag="drop-input",
    )

    strict: bool = _option(
        False, None, Section.OUTPUT, "fail on any alert, even one that does not prove the output wrong"
    )
    output_dirs: tuple[str, ...] = _option(
        (), "URL", Section.OUTPUT, "a folder that your own code writes to, for the audit to list", flag="output-dir"
    )
    include: tuple[str, ...] = _option(
        (),
        "PATH",
        Section.OUTPUT,
        "a file or folder that the work needs, such as a blocklist. A change raises an alert, and no night claims it",
    )
    leftovers: str | None = _option(
        None,
        None,
        Section.OUTPUT,
        "for files that your own code wrote in a failed attempt: keep if a repeat is safe, set-aside if the step "
        "starts over (default alert)",
        choices=("alert", "keep", "set-aside"),
    )
    success_file: bool = _option(
        False, None, Section.OUTPUT, "write _SUCCESS into the output folder once the stage is verified"
    )

    engine: str | None = _option(
        None, None, Section.PODS, "run the ranks of a LocalPipelineExecutor as pods", choices=("local", "kubernetes")
    )
    image: str | None = _option(None, "IMAGE", Section.PODS, "the pods' image, which has Python and the libraries")
    namespace: str | None = _option(
        None, "NAME", Section.PODS, "the pods' namespace (default that of the context or the service account)"
    )
    pod_template: str | None = _option(
        None, "FILE", Section.PODS, "a Pod as YAML, with its service account, tolerations, volumes and so on"
    )

    slack_block: str | None = _option(None, "NAME", Section.BLOCKS, "a Slack block, in place of the SLACK_* variables")
    notify_block: str | None = _option(None, "NAME", Section.BLOCKS, "any of Prefect's notification blocks")
    storage_block: str | None = _option(None, "NAME", Section.BLOCKS, "an S3 block, in place of the AWS_* variables")
    policy_block: str | None = _option(None, "NAME", Section.BLOCKS, "a retry policy block")

    name: str | None = _option(None, "NAME", Section.OTHER, "what the report calls the pipeline")
    spec: str | None = _option(None, "FILE", Section.OTHER, "a YAML file with failure rules of your own, or `openpai`")
    env: tuple[str, ...] = _option(
        (), "NAME[=VALUE]", Section.OTHER, "a variable for the ranks. The logging folder stores only its name"
    )
    stateless: tuple[str, ...] = _option(
        (),
        "NAME",
        Section.OTHER,
        "with --checkpoint-every, a filter, formatter or extractor whose result depends only on the document",
    )


def _declared() -> dict[str, Option]:
    shapes = {bool: Shape.FLAG, type(None): Shape.TEXT, tuple: Shape.LIST}
    options = {}
    for each in fields(RunOptions):
        details = each.metadata
        options[each.name] = Option(
            name=each.name,
            flag="--" + (details["flag"] or each.name.replace("_", "-")),
            shape=shapes[type(each.default)],
            help=details["help"],
            section=details["section"],
            metavar=details["metavar"],
            choices=details["choices"],
            # A repair is in the journal once it has begun, and must not begin again.
            is_repeated_to_resume=details["section"] is not Section.REPAIR and each.name != "redo",
        )
    return options


OPTIONS = _declared()


def words_for(option: Option, value: Any) -> list[str]:
    """Return the words that give an option this value on the command line."""
    if value is None or value is False or value == "":
        return []
    if option.shape is Shape.FLAG:
        return [option.flag]
    if option.shape is Shape.TEXT:
        return [option.flag, str(value)]
    return [f"{option.flag}={each}" for each in (value if isinstance(value, list | tuple | set) else [value])]
