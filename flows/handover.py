"""The command line refuses bad input before Prefect starts, and hands the flow a run that it has already entered."""

from contextvars import ContextVar

from rankmedic.app.request import Prepared

# Reached only through functions: `serve` pickles a flow together with the globals that it names.
_entered: ContextVar[Prepared | None] = ContextVar("entered", default=None)


def hand_over(prepared: Prepared) -> None:
    _entered.set(prepared)


def handed_over() -> Prepared | None:
    return _entered.get()
