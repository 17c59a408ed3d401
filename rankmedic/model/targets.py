"""How a user names a pipeline, and how an orchestrator names itself."""

REQUESTER = "RANKMEDIC_REQUESTER"
"""This variable is the same for all tries of one task, so that a retry resumes its `--redo`."""


def split_target(target: str) -> tuple[str, str | None]:
    """Split `FILE.py:NAME` or `package.module:NAME`. A script or a module that runs as `__main__` has no name."""
    where, _, name = target.rpartition(":")
    return (where, name) if where and name.isidentifier() else (target, None)
