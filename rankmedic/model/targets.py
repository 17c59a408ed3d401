"""How a user names a pipeline."""


def split_target(target: str) -> tuple[str, str | None]:
    """Split `FILE.py:NAME` or `package.module:NAME`. A script or a module that runs as `__main__` has no name."""
    where, _, name = target.rpartition(":")
    return (where, name) if where and name.isidentifier() else (target, None)
