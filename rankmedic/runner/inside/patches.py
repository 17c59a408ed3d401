"""Wraps functions and methods of other packages. `docs/architecture.md` lists every patch, with its reason."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

_ABSENT = object()


class Patches(ExitStack[bool | None]):
    """Closing it puts the originals back, since a script may go on in the process that ran the attempt."""

    def set(self, owner: Any, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.callback(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def around(self, owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
        """Replace a function or method with the decorated one, which gets the original as its first argument."""

        def install(wrapper: Callable[..., Any]) -> None:
            original = getattr(owner, name)

            def call(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            async def call_async(*args: Any, **kwargs: Any) -> Any:
                return await wrapper(original, *args, **kwargs)

            self.set(owner, name, wraps(original)(call_async if inspect.iscoroutinefunction(wrapper) else call))

        return install


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """As `Patches.around`, for the rest of the process's life."""
    return Patches().around(owner, name)
